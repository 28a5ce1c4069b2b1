"""A minimal mechanism, which test_new_mechanism.py registers in a copy of the package."""

from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.tree import LaplaceLoss
from dptui.mechanisms.base import Mechanism
from dptui.values import fields


@dataclass(frozen=True)
class Jitter(Mechanism):
    spread: Fraction | None = None

    name, label, help = "jitter", "jitter", "Laplace noise at sensitivity 2."
    fields = fields.index_fields(
        fields.Field("spread", "Spread", fields.parse_positive, "The noise scale.")
    )
    noise_key = "spread"

    def get_loss(self, adjacency):
        return LaplaceLoss(2 / self.spread)
