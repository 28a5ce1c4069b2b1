"""Private partition selection: only cells whose noisy count reaches a threshold are published."""

import math
from collections.abc import Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

from dptui.losses.bounds import DpGuarantee
from dptui.losses.tree import PrivacyLoss
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE_ADJACENCIES
from dptui.mechanisms.base import ONE, Mechanism, MechanismWrapper, add_failure_probability
from dptui.mechanisms.noise import NoiseDistribution
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.numbers import format_exact
from dptui.values.rounding import Real, round_up, to_float_down

THRESHOLD_FIELD = Field(
    "threshold",
    "Threshold",
    fields.parse_positive,
    "Private partition selection: a cell is published if its noisy count is at least this.",
    is_advanced=True,
)
CELLS_FIELD = Field(
    "cells",
    "Max cells (L0)",
    fields.make_integer_parser(),
    "Max partitions contributed: the number of cells that one record can be in.",
    "1",
    is_advanced=True,
)
CONTRIBUTIONS_FIELD = Field(
    "contributions",
    "Max per cell (L∞)",
    fields.make_integer_parser(),
    "Max contributions per partition (total or cell) by one record. Appearances apply as well.",
    "1",
    is_advanced=True,
)
_ROUND_OFF_FACTOR = 1 + 1e-9


@dataclass(frozen=True)
class ThresholdedMechanism(MechanismWrapper):
    """Adds a δ to `inner`: the probability of publishing a cell that only one record is in."""

    inner: AdditiveNoiseMechanism
    threshold: Fraction | None = None
    cells: int = 1
    contributions: int = 1

    fields = index_fields(THRESHOLD_FIELD, CELLS_FIELD, CONTRIBUTIONS_FIELD)

    @classmethod
    def can_wrap(cls, mechanism_type: type[Mechanism]) -> bool:
        return issubclass(mechanism_type, AdditiveNoiseMechanism)

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], records: int | None, is_partitioned: bool
    ) -> Self:
        bounds = {values[key] for key in values.keys() & {"cells", "contributions"}}
        if bounds == {1} and not values["inner"].has_sensitivity:
            # Bounds of 1 are not written to the file, so the sensitivity records them.
            return cls(**{**values, "inner": values["inner"].replace_sensitivity(ONE)})
        return cls(**values)

    def validate(self) -> Iterator[Problem]:
        if self.threshold is None:
            reason = "cells and contributions need one; for public keys, give the sensitivity"
            yield Problem("threshold", f"missing; {reason}")
        elif self.inner.sensitivity > self._compute_sensitivity(ADD_REMOVE):
            remedy = "omit it and give cells and contributions, which also set the threshold's δ"
            yield Problem("sensitivity", f"exceeds what cells and contributions allow; {remedy}")
        elif self.inner.noise_key not in self._pinned_inner.values():
            yield Problem(self.inner.noise_key, "missing; the threshold's δ depends on it")
        elif self.threshold_delta >= 1:
            yield Problem("threshold", "is so low that its δ reaches 1; raise it")

    def _compute_sensitivity(self, adjacency: str) -> Fraction:
        """Return the sensitivity. A replaced record leaves `cells` cells and enters as many."""
        cells = self.cells * (2 if adjacency in REPLACE_ADJACENCIES else 1)
        return self.inner.compute_sensitivity(cells, Fraction(self.contributions))

    def _apply_sensitivity(
        self, inner: AdditiveNoiseMechanism, adjacency: str
    ) -> AdditiveNoiseMechanism:
        sensitivity = self._compute_sensitivity(adjacency)
        return inner if sensitivity == inner.sensitivity else inner.replace_sensitivity(sensitivity)

    @cached_property
    def _pinned_inner(self) -> AdditiveNoiseMechanism:
        return self._apply_sensitivity(self.inner, ADD_REMOVE).pin_noise()

    def pin_noise(self) -> ThresholdedMechanism:
        return replace(self, inner=self._pinned_inner)

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        return add_failure_probability(
            self._apply_sensitivity(self._pinned_inner, adjacency).get_loss(adjacency),
            self.threshold_delta,
        )

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        epsilon, delta = self._apply_sensitivity(self._pinned_inner, adjacency).get_guarantee(
            adjacency, default_delta
        )
        return DpGuarantee(epsilon, delta + self.threshold_delta)

    @cached_property
    def threshold_delta(self) -> Fraction:
        """The δ of partition selection: 1 − (1 − P[noise ≥ τ − l∞])^l0."""
        cell_probability = _compute_tail_probability(
            (self.threshold or ONE) - self.contributions, self.noise_distribution
        )
        total_probability = (
            -math.expm1(self.cells * math.log1p(-cell_probability)) if cell_probability < 1 else 1.0
        )
        return max(round_up(total_probability * _ROUND_OFF_FACTOR), Fraction(1, 10**100))

    def calibrate_threshold(self, delta: Fraction) -> ThresholdedMechanism:
        """Return a copy with the lowest threshold whose `threshold_delta` is at most `delta`."""
        noise = self.noise_distribution
        cell_delta = -math.expm1(math.log1p(-to_float_down(delta)) / self.cells)
        quantile = Fraction(noise.get_absolute_quantile(min(2 * cell_delta, 1.0)))
        step = ONE if noise.is_discrete else max(quantile, Fraction(noise.scale)) / 10**7
        threshold = self.contributions + quantile + step
        while True:
            candidate = replace(
                self, threshold=threshold if noise.is_discrete else round_up(threshold)
            )
            if candidate.threshold_delta <= max(delta, Fraction(1, 10**100)):
                return candidate
            threshold, step = threshold + step, step * 2

    def compute_drop_probability(self, true_count: int) -> float:
        """Return the probability that a cell with `true_count` is below the threshold."""
        threshold = self.threshold or ONE
        if self.noise_distribution.is_discrete:
            return _compute_tail_probability(
                Fraction(true_count - math.ceil(threshold) + 1), self.noise_distribution
            )
        return _compute_tail_probability(true_count - threshold, self.noise_distribution)

    @property
    def noise_distribution(self) -> NoiseDistribution:
        return self._pinned_inner.noise_distribution

    @property
    def noise_level(self) -> Fraction:
        return self._pinned_inner.noise_level

    def _replace_inner(self, inner: Mechanism) -> ThresholdedMechanism:
        """Replace `inner` and recalibrate the threshold, because more noise raises its δ."""
        assert isinstance(inner, AdditiveNoiseMechanism)
        stated = inner.pin_noise()
        if inner.noise_key not in stated.values():
            stated = stated.set_explicit_noise()
        return replace(self, inner=self._apply_sensitivity(stated, ADD_REMOVE)).calibrate_threshold(
            self.threshold_delta
        )

    def replace_noise(self, level: Fraction) -> ThresholdedMechanism:
        return self._replace_inner(self._pinned_inner.replace_noise(level))

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> ThresholdedMechanism:
        return self._replace_inner(
            self._apply_sensitivity(self.inner, adjacency).calibrate_to_epsilon(epsilon, adjacency)
        )

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> ThresholdedMechanism:
        return self._replace_inner(
            self._apply_sensitivity(self.inner, adjacency).calibrate_to_rho(rho, adjacency)
        )

    def calibrate_to_mu(self, mu: float, adjacency: str) -> Mechanism:
        return Mechanism.calibrate_to_mu(self, mu, adjacency)

    def get_required_noise(self) -> Real | None:
        return self._pinned_inner.get_required_noise()

    def describe_noise(self) -> str:
        """Describe the noise exactly, because rounding it up would raise `threshold_delta`."""
        noise = f"{self.inner.distribution_type.symbol} {format_exact(self.noise_level)}"
        return f"{noise}, cells released at {format_exact(self.threshold or ONE)} or more"


def _compute_tail_probability(amount: Fraction, noise: NoiseDistribution) -> float:
    """Return P(noise ≥ `amount`)."""
    if amount <= 0:
        return 1 - noise.sf(float(-amount))
    return noise.sf(math.ceil(amount) - 1 if noise.is_discrete else to_float_down(amount))
