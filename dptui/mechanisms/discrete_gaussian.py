"""The discrete Gaussian of Canonne, Kamath and Steinke 2020."""

import math
from fractions import Fraction
from functools import lru_cache

from dptui.losses import tree
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.base import ZERO
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.noise import DiscreteGaussianNoise
from dptui.numerics import concentrated, discrete_gaussian, gaussian
from dptui.numerics.search import find_min_feasible
from dptui.values.numbers import format_exact
from dptui.values.rounding import round_up, sqrt_decimal_up, to_float_down


class DiscreteGaussianMechanism(GaussianMechanism):
    """Calibrated exactly for sensitivity 1, otherwise by ρ, as several cells may change."""

    name, label = "discrete-gaussian", "discrete Gaussian"
    help = "Gaussian noise for integers. Give its σ or ρ: an (ε, δ) alone costs more."
    distribution_type, is_numerical = DiscreteGaussianNoise, True

    @property
    def _is_noise_unspecified(self) -> bool:
        """No σ is inferred from (ε, δ): a σ below that of `calibrate_sigma` can also meet it."""
        return self.sigma is None and self.rho is None

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        if self._is_noise_unspecified:
            return tree.ApproximateDpLoss(self.epsilon or ZERO, self.delta or ZERO)
        # ρ alone does not determine how many cells one record changes.
        if self.rho is not None or self.sensitivity < 1:
            return tree.ZcdpLoss(self._mu_squared / 2)
        return tree.DiscreteGaussianLoss(self._mu_squared / 2, self.sensitivity)

    def pin_noise(self) -> AdditiveNoiseMechanism:
        return self if self._is_noise_unspecified else super().pin_noise()

    def calibrate_sigma(self, epsilon: Fraction, delta: Fraction) -> Fraction:
        if self.sensitivity == 1:
            return _find_unit_sigma(to_float_down(epsilon), to_float_down(delta))
        rho = concentrated.find_max_rho(to_float_down(epsilon), to_float_down(delta))
        return sqrt_decimal_up(self.sensitivity**2 / (2 * Fraction(rho)))

    def compute_epsilon(self, sigma: Fraction, delta: Fraction) -> float:
        if self.sensitivity == 1:
            return discrete_gaussian.convert_sigma_to_epsilon(
                float(sigma), to_float_down(delta)
            ) * (1 + 3e-8)
        return concentrated.convert_rho_to_epsilon(
            self._compute_mu_upper_bound(sigma) ** 2 / 2, to_float_down(delta)
        )

    def _satisfies_guarantee(self, epsilon: Fraction, delta: Fraction, sigma: Fraction) -> bool:
        if self.sensitivity != 1:
            return sigma >= self.calibrate_sigma(epsilon, delta)
        # The profile is not monotone in σ, so a σ above the calibrated one proves nothing.
        return _compute_log_delta_excess(sigma, to_float_down(epsilon), to_float_down(delta)) <= 0

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> GaussianMechanism:
        if self.rho is not None:
            return super().calibrate_to_rho(rho, adjacency)
        # Set σ rather than ρ, to keep the exact privacy profile.
        return self.replace_noise(sqrt_decimal_up(self.sensitivity**2 / (2 * rho)))

    def describe_noise(self) -> str:
        """Describe σ exactly, because the privacy profile is not monotone in σ."""
        return super().describe_noise() if self.rho else f"σ {format_exact(self.noise_level)}"


def _compute_log_delta_excess(sigma: Fraction, epsilon: float, delta: float) -> float:
    return discrete_gaussian.compute_discrete_log_delta(epsilon, float(sigma)) - math.log(delta)


@lru_cache(maxsize=1024)
def _find_unit_sigma(epsilon: float, delta: float) -> Fraction:
    initial_guess = 1 / gaussian.find_max_mu(epsilon, delta)
    return round_up(
        find_min_feasible(
            lambda x: _compute_log_delta_excess(round_up(x), epsilon, delta), initial_guess, 1e-8
        )
    )
