"""Privacy amplification by shuffling (Feldman, McMillan and Talwar 2021, arXiv 2012.12803)."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.bounds import DpGuarantee
from dptui.losses.kinds.shuffled import ShuffledLoss
from dptui.losses.tree import PrivacyLoss
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT, require_adjacency
from dptui.mechanisms.base import Mechanism, MechanismWrapper, convert_to_guarantee
from dptui.mechanisms.common_fields import AT_DELTA_FIELD
from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.pure import PureDpMechanism
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields

SHUFFLED_AMONG_FIELD = Field(
    "shuffled_among",
    "Shuffled among",
    fields.make_integer_parser(),
    "Each person adds the noise to their own report, and a shuffler hides who sent which. Count "
    "only the reports that are known to be honest. A declared ε must hold between any two inputs.",
    is_advanced=True,
)


@dataclass(frozen=True)
class ShuffledMechanism(MechanismWrapper):
    shuffled_among: int | None = None
    at_delta: Fraction | None = None

    fields = index_fields(SHUFFLED_AMONG_FIELD, AT_DELTA_FIELD)
    is_numerical = True

    @classmethod
    def can_wrap(cls, mechanism_type: type[Mechanism]) -> bool:
        return issubclass(mechanism_type, PureDpMechanism | DeclaredMechanism)

    def validate(self) -> Iterator[Problem]:
        if self.shuffled_among is None:
            yield Problem("at_delta", "is only for a declared rho or mu, or for shuffled_among")
        elif not self.inner.values().keys().isdisjoint(("rho", "mu", "threshold")):
            yield Problem("shuffled_among", "needs a local guarantee that is a pure epsilon")
        elif self.inner.conversion_delta:
            yield Problem("delta", "shuffling needs a pure ε; for a conversion δ, give at_delta")

    def validate_record_count(self, record_count: int | None) -> Iterator[Problem]:
        if record_count and (self.shuffled_among or 1) > record_count:
            yield Problem(
                "shuffled_among",
                f"{self.shuffled_among:,} is more than the {record_count:,} records that the "
                "release reads; give the number of honest reports, or correct records",
            )

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        """The clone reduction requires the local ε between any two inputs.

        Under zero-out, two inputs are each a neighbour of the blank record, so that is at most 2ε.
        """
        reason = "the number of reports reveals participation"
        require_adjacency(adjacency, (REPLACE, ZERO_OUT), "shuffled_among", reason)
        epsilon, report_count = (
            self.inner.get_guarantee(adjacency).epsilon,
            self.shuffled_among or 1,
        )
        if adjacency == ZERO_OUT and not self.innermost.has_local_epsilon:
            return ShuffledLoss(2 * epsilon, report_count, unshuffled_epsilon=epsilon)
        return ShuffledLoss(epsilon, report_count)

    @property
    def conversion_delta(self) -> Fraction | None:
        return self.at_delta

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        """Return the guarantee at `at_delta` or `default_delta`; without a δ, the unshuffled ε."""
        if delta := self.at_delta or default_delta:
            return convert_to_guarantee(self.get_loss(adjacency), delta)
        return super().get_guarantee(adjacency)

    @property
    def noise_distribution(self) -> None:
        """Every report is noised, so one draw's distribution is not the error of their total."""
        return None

    def describe_margin(self, records: int | None) -> str:
        """The number of reports is only known to be at least `shuffled_among`.

        That bounds the error of an estimated share. It does not bound the error of a total, which
        grows with the number of reports.
        """
        if self.inner.noise_distribution:
            return ""
        return self.inner.describe_margin(records and min(records, self.shuffled_among or 1))

    def _describe_wrapper(self) -> str:
        return f"shuffled among {self.shuffled_among:,} reports"
