"""Several identical queries that are published and charged as one release."""

from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.bounds import DpGuarantee
from dptui.losses.tree import PrivacyLoss, SequentialComposition
from dptui.mechanisms.base import Mechanism, MechanismWrapper
from dptui.values import fields
from dptui.values.fields import Field, index_fields

TOGETHER_FIELD = Field(
    "together",
    "Queries together",
    fields.make_integer_parser(),
    "The number of such queries published as one release. The other keys apply to each query.",
    "1",
    is_advanced=True,
)


@dataclass(frozen=True)
class RepeatedMechanism(MechanismWrapper):
    together: int = 1

    fields = index_fields(TOGETHER_FIELD)

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        return SequentialComposition(((self.inner.get_loss(adjacency), self.together),))

    @property
    def _uses_basic_composition(self) -> bool:
        """If false, the queries' privacy profiles are composed and evaluated at one δ."""
        return "epsilon" in self.inner.values() or not self.conversion_delta

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        if "epsilon" not in self.inner.values():
            return super().get_guarantee(adjacency, default_delta)
        epsilon, delta = self.inner.get_guarantee(adjacency, default_delta)
        return DpGuarantee(epsilon * self.together, delta * self.together)

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> Mechanism:
        if self._uses_basic_composition:
            return self._replace_inner(
                self.inner.calibrate_to_epsilon(epsilon / self.together, adjacency)
            )
        return super().calibrate_to_epsilon(epsilon, adjacency)

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> Mechanism:
        return super().calibrate_to_rho(rho / self.together, adjacency)

    def calibrate_to_mu(self, mu: float, adjacency: str) -> Mechanism:
        return super().calibrate_to_mu(mu / self.together**0.5, adjacency)

    def _describe_wrapper(self) -> str:
        return f"for each of {self.together:,} {self.innermost.result_noun}s"

    def describe_parameter(self, is_maximum: bool = False) -> str:
        return f"{self.together:,} × {self.inner.describe_parameter(is_maximum)}"
