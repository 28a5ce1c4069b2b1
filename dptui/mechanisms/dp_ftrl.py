"""DP-FTRL by tree aggregation (Kairouz and others 2021, arXiv 2103.00039)."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.tree import GaussianLoss, PrivacyLoss
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT, require_adjacency
from dptui.mechanisms.base import Mechanism
from dptui.mechanisms.common_fields import DELTA_FIELD, NOISE_MULTIPLIER_FIELD, STEPS_FIELD
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.formatting import format_rounded_up, pluralize

PARTICIPATIONS_FIELD = Field(
    "participations",
    "Participations",
    fields.make_integer_parser(),
    "The maximum number of steps of one tree that use the same record: the epochs per tree.",
)


@dataclass(frozen=True)
class DpFtrlMechanism(Mechanism):
    noise_multiplier: Fraction | None = None
    steps: int | None = None
    delta: Fraction | None = None
    participations: int | None = None

    name, label = "dp-ftrl", "DP-FTRL"
    help = (
        "Training in a fixed order, with noise on a tree of partial sums. Each restart of the tree "
        "adds one to the count. It needs zero-out or replace adjacency."
    )
    fields = index_fields(
        NOISE_MULTIPLIER_FIELD,
        STEPS_FIELD._replace(help="The steps in one tree."),
        PARTICIPATIONS_FIELD,
        DELTA_FIELD,
    )
    result_noun = "tree"

    def validate(self) -> Iterator[Problem]:
        optional_keys = ("delta", "participations")
        yield from (problem for problem in super().validate() if problem.key not in optional_keys)
        if self.steps and (self.participations or 1) > self.steps:
            yield Problem("participations", f"is more than the {pluralize(self.steps, 'step')}")

    def validate_new_spend(self, adjacency: str) -> Iterator[Problem]:
        if self.participations is None:
            yield Problem(
                "participations",
                "missing; give the maximum number of steps of one tree that use the same record "
                "(1 if the tree restarts at each epoch); count is the number of trees",
            )

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        """A step contributes to one node in each of the tree's ⌈log₂(T + 1)⌉ levels.

        By group privacy, k participations multiply the sensitivity by at most k.
        """
        reason = "in a fixed order, an added record shifts every later record"
        require_adjacency(adjacency, (ZERO_OUT, REPLACE), "mechanism", reason)
        sensitivity = (2 if adjacency == REPLACE else 1) * (self.participations or 1)
        return GaussianLoss((self.steps or 1).bit_length() * (sensitivity / self.noise_level) ** 2)

    def describe_noise(self) -> str:
        steps = pluralize(self.steps or 1, "step")
        text = f"multiplier {format_rounded_up(self.noise_level)}, a tree of {steps}"
        if self.participations:
            text += f", at most {pluralize(self.participations, 'participation')} per record"
        return text
