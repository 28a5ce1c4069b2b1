"""Privacy amplification by subsampling (Balle, Barthe and Gaboardi 2018)."""

import math
from collections.abc import Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from dptui.losses import tree
from dptui.losses.bounds import DpGuarantee
from dptui.losses.kinds.fixed_size import FixedSizeSampleLoss
from dptui.mechanisms.adjacency import (
    ADD_REMOVE,
    REPLACE,
    REPLACE_ACROSS_PARTITIONS,
    require_adjacency,
)
from dptui.mechanisms.base import CALIBRATION_DIGITS, ONE, Mechanism, MechanismWrapper
from dptui.mechanisms.common_fields import RECORDS_FIELD, SAMPLING_RATE_FIELD, STEPS_FIELD
from dptui.numerics.sampling import compute_inclusion_probability
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields, normalize_name
from dptui.values.formatting import format_percent
from dptui.values.rounding import round_down, round_up, to_float_up

FRESH_SAMPLE = "fresh"


def _parse_sample_name(value: object) -> str:
    name = fields.parse_text(value)
    return FRESH_SAMPLE if normalize_name(name) == FRESH_SAMPLE else name


SAMPLE_FIELD = Field(
    "sample",
    "Sample",
    _parse_sample_name,
    '"fresh" for a new sample each time, else the name of a sample that releases share.',
    "fresh, or a name",
    is_advanced=True,
)
SAMPLE_SIZE_FIELD = Field(
    "sample_size",
    "Sample size",
    fields.make_integer_parser(),
    "A sample of exactly this many records, instead of a rate. It needs replace adjacency.",
    alternative_keys=("sampling_rate",),
    is_advanced=True,
)


def compute_bounded_rate(rate: Fraction, excess_records: int) -> Fraction:
    """Return a per-record rate that covers a contribution bound applied after sampling.

    A person has a + `excess_records` records, and at most a of the sampled ones are kept. Their
    number is stochastically dominated by Bin(a, 1 − (1 − rate)^(excess_records + 1)), with equality
    for a = 1. docs/theory/bounds.md has the proof.
    """
    if excess_records <= 0:
        return rate
    return min(
        round_up(compute_inclusion_probability(to_float_up(rate), excess_records + 1), 13), ONE
    )


@dataclass(frozen=True)
class SubsampledMechanism(MechanismWrapper):
    """Runs `inner` on a random sample. The accountant amplifies a shared sample as a whole."""

    sampling_rate: Fraction | None = None
    sample: str | None = None
    sample_size: int | None = None
    records: int | None = None

    fields = index_fields(
        SAMPLING_RATE_FIELD._replace(is_advanced=True),
        SAMPLE_FIELD,
        SAMPLE_SIZE_FIELD,
        RECORDS_FIELD._replace(is_advanced=True),
    )

    @classmethod
    def can_wrap(cls, mechanism_type: type[Mechanism]) -> bool:
        return STEPS_FIELD.key not in mechanism_type.fields  # training samples its own batches

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], records: int | None, is_partitioned: bool
    ) -> Self:
        if "sample_size" in values and not is_partitioned:
            return cls(**{"records": records, **values})
        return cls(**values)

    def validate(self) -> Iterator[Problem]:
        if self.records and not self.sample_size:
            yield Problem("records", "is only for a sample_size, or for dp-sgd")
        elif self.sampling_rate and self.sample_size:
            yield Problem("sample_size", "give only one of sampling_rate and sample_size")
        elif self.sample is None:
            yield Problem("sample", 'missing; give "fresh", or name the sample that releases share')
        elif not (self.sampling_rate or self.sample_size):
            yield Problem("sampling_rate", "missing; a sample needs its rate or its size")
        elif self.sample_size and not self.records:
            yield Problem("records", "missing; a sample size needs the records it is drawn from")
        elif self.rate > 1:
            yield Problem("sample_size", f"is more than the {self.records:,} records")

    @property
    def rate(self) -> Fraction:
        return self.sampling_rate or Fraction(self.sample_size or 1, self.records or 1)

    def validate_record_count(self, record_count: int | None) -> Iterator[Problem]:
        """The inner mechanism reads the sample, so its limit is the sample size."""
        if "shuffled_among" in self.inner.values() and not self.sample_size and self.rate < 1:
            message = "a Poisson sample guarantees no number of reports; use sample_size"
            return iter([Problem("shuffled_among", message)])
        return self.inner.validate_record_count(self.sample_size or record_count)

    @property
    def amplification_rate(self) -> Fraction:
        """Poisson amplification requires an inner mechanism that is DP under add-remove."""
        return self.rate if self.sample_size or self.innermost.hides_record_count else ONE

    def apply_contribution_bound(
        self, max_records: int, person_records: int
    ) -> SubsampledMechanism:
        """Return the mechanism to charge if `max_records` of `person_records` are kept."""
        rate = self.rate
        if self.sample_size and self.records:
            # Without replacement, each record that is not drawn raises the next one's probability.
            rate = Fraction(
                self.sample_size, max(self.records - person_records + 1, self.sample_size)
            )
        return replace(self, sampling_rate=compute_bounded_rate(rate, person_records - max_records))

    def _get_effective_rate(self, adjacency: str) -> Fraction:
        """Return the rate that amplifies this query by itself, or 1 if none does.

        A Poisson sample amplifies under add-remove adjacency, and a fixed-size sample under
        replace.
        """
        if self.sample_size:
            reason = "an added record would displace another from the sample"
            require_adjacency(
                REPLACE if adjacency == REPLACE_ACROSS_PARTITIONS else adjacency,
                [REPLACE],
                "sample_size",
                reason,
            )
        is_amplified = self.sample_size or adjacency == ADD_REMOVE
        return self.amplification_rate if is_amplified and self.sample == FRESH_SAMPLE else ONE

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        rate, loss = self._get_effective_rate(adjacency), self.inner.get_loss(adjacency)
        return (
            loss
            if rate == 1
            else (FixedSizeSampleLoss if self.sample_size else tree.PoissonSampledLoss)(loss, rate)
        )

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        rate, guarantee = (
            self._get_effective_rate(adjacency),
            self.inner.get_guarantee(adjacency, default_delta),
        )
        return guarantee if rate == 1 else guarantee.amplify_by_sampling(rate)

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> Mechanism:
        if (rate := self._get_effective_rate(adjacency)) < 1 and epsilon <= 400:
            inner_epsilon = math.log1p(math.expm1(float(epsilon)) / float(rate))
            epsilon = max(epsilon, round_down(inner_epsilon * (1 - 1e-9), CALIBRATION_DIGITS))
        return self._replace_inner(self.inner.calibrate_to_epsilon(epsilon, adjacency))

    def describe_margin(self, records: int | None) -> str:
        return self.inner.describe_margin(None)

    def describe_sample(self, adjacency: str) -> str:
        sample_text = (
            "a fresh sample"
            if self.sample == FRESH_SAMPLE
            else f'the shared sample "{self.sample}"'
        )
        if self.sample_size:
            caveat = "" if self.sample == FRESH_SAMPLE else ", with no amplification"
            return f"{sample_text} of {self.sample_size:,} out of {self.records:,} records{caveat}"
        caveat = f", with no amplification under {adjacency} adjacency" * (adjacency != ADD_REMOVE)
        if not (caveat or self.innermost.hides_record_count):
            caveat = f", with no amplification for {self.innermost.label}"
        return f"{sample_text} of {format_percent(self.rate)}{caveat}"
