"""The Gaussian mechanism, calibrated on its exact privacy profile (Balle and Wang 2018)."""

import math
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from dptui.losses import tree
from dptui.losses.bounds import DpGuarantee
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.base import ZERO
from dptui.mechanisms.common_fields import DELTA_FIELD, EPSILON_FIELD, RHO_FIELD, SENSITIVITY_FIELD
from dptui.mechanisms.noise import GaussianNoise, NoiseDistribution
from dptui.numerics import gaussian
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.rounding import Real, round_up, sqrt_decimal_up, to_float_down, to_float_up

SIGMA_FIELD = Field(
    "sigma", "Noise σ", fields.parse_positive, "The standard deviation of the Gaussian noise."
)


@dataclass(frozen=True)
class GaussianMechanism(AdditiveNoiseMechanism):
    epsilon: Fraction | None = None
    delta: Fraction | None = None
    sigma: Fraction | None = None
    rho: Fraction | None = None

    name, label = "gaussian", "Gaussian"
    help = "Noise for many counts or sums at once. It needs a δ, and composes well."
    fields = index_fields(EPSILON_FIELD, DELTA_FIELD, SIGMA_FIELD, RHO_FIELD, SENSITIVITY_FIELD)
    noise_key, norm = "sigma", "L2"
    distribution_type: ClassVar[type[NoiseDistribution]] = GaussianNoise

    def validate(self) -> Iterator[Problem]:
        if self.epsilon is not None and not self.delta:
            yield Problem("delta", "Gaussian noise needs a delta above zero with its epsilon")
        elif self.epsilon is not None and self.rho is not None:
            yield Problem("rho", "give only one of epsilon and rho")
        elif self.epsilon is None and self.sigma is None and not self.rho:
            yield Problem("epsilon", "missing; give epsilon and delta, sigma, or a rho above zero")

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        return tree.GaussianLoss(self._mu_squared)

    @property
    def _mu_squared(self) -> Fraction:
        """The μ² to charge. If both ρ and σ are given, the larger loss applies."""
        if self.rho and self.sigma is None:
            return 2 * self.rho
        from_sigma = (self.sensitivity / self.noise_level) ** 2
        return max(2 * self.rho, from_sigma) if self.rho else from_sigma

    @property
    def _is_charged_as_stated(self) -> bool:
        """With (ε, δ), the profile of σ is charged, so σ must be the one that they imply."""
        if self.epsilon is not None:
            return self.sigma == self.calibrate_sigma(self.epsilon, self.delta or ZERO)
        return self.rho is not None and 2 * self.rho == self._mu_squared

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        if self.epsilon is not None and self.delta and self._is_epsilon_satisfied:
            return DpGuarantee(self.epsilon, self.delta)
        epsilon, delta = super().get_guarantee(adjacency, default_delta)
        return DpGuarantee(max(epsilon, self.epsilon or ZERO), delta)

    @property
    def _is_epsilon_satisfied(self) -> bool:
        if self.epsilon is None or self.sigma is None:
            return True
        return self._satisfies_guarantee(self.epsilon, self.delta or ZERO, self.sigma)

    def _satisfies_guarantee(self, epsilon: Fraction, delta: Fraction, sigma: Fraction) -> bool:
        """Return whether `sigma` meets (`epsilon`, `delta`). Only a borderline σ needs a search."""
        log_delta = gaussian.compute_log_delta(
            to_float_down(epsilon), to_float_up(self.sensitivity / sigma)
        )
        return log_delta <= math.log(to_float_down(delta)) or sigma >= self.calibrate_sigma(
            epsilon, delta
        )

    def calibrate_sigma(self, epsilon: Fraction, delta: Fraction) -> Fraction:
        """Return the minimum σ that satisfies (`epsilon`, `delta`), rounded up."""
        mu = gaussian.find_max_mu(to_float_down(epsilon), to_float_down(delta))
        return round_up(self.sensitivity / Fraction(mu))

    def compute_epsilon(self, sigma: Fraction, delta: Fraction) -> float:
        """Return an ε at `delta` for which `calibrate_sigma`, after rounding, is ≤ `sigma`."""
        return gaussian.convert_mu_to_epsilon(
            self._compute_mu_upper_bound(sigma), to_float_down(delta)
        )

    def _compute_mu_upper_bound(self, sigma: Fraction) -> float:
        return to_float_up(self.sensitivity / sigma) * (1 + 3e-8)

    @staticmethod
    def compute_sensitivity(coordinate_count: int, max_change: Fraction) -> Fraction:
        return (
            max_change
            if coordinate_count == 1
            else sqrt_decimal_up(max_change * max_change * coordinate_count)
        )

    @property
    def noise_level(self) -> Fraction:
        if self.sigma is not None:
            return self.sigma
        if self.rho:
            return sqrt_decimal_up(self.sensitivity**2 / (2 * self.rho))
        return self.calibrate_sigma(self.epsilon or ZERO, self.delta or ZERO)

    def replace_noise(self, level: Fraction) -> GaussianMechanism:
        rho = self.rho and round_up((self.sensitivity / level) ** 2 / 2)
        return replace(self, sigma=level, epsilon=None, rho=rho)

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> GaussianMechanism:
        return replace(self, epsilon=epsilon, sigma=None, rho=None)

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> GaussianMechanism:
        return replace(self, rho=rho, epsilon=None, sigma=None)

    def get_required_noise(self) -> Real | None:
        if self.sigma is None:
            return None
        violates_rho = self.rho is not None and 2 * self.rho * self.sigma**2 < self.sensitivity**2
        if self._is_epsilon_satisfied and not violates_rho:
            return None
        return math.inf if self.rho == 0 else replace(self, sigma=None).noise_level
