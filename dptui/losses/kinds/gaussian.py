"""Gaussian noise, and guarantees of Gaussian DP."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from dptui.losses.base.factor import EpsilonBound
from dptui.losses.base.leaf import AdditiveLoss
from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.bounds import Cumulant, to_exact_fraction
from dptui.numerics import gaussian
from dptui.values.rounding import Real, sqrt_float_up
lazy from dptui.losses.pld.gaussian import compute_gaussian_deltas
lazy from dptui.losses.pld.profiles import PrivacyProfile, build_symmetric_profile

GAUSSIAN_METHOD = "exact Gaussian curve"


@dataclass(frozen=True)
class GaussianLoss(AdditiveLoss):
    """μ-Gaussian DP; μ is the L2 sensitivity over σ."""

    mu_squared: Real

    sort_key = 100
    has_exact_profile = True

    @property
    def parameter(self) -> Real:
        return self.mu_squared

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self.get_mu_squared(group_size) / 2

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        mu_squared = to_exact_fraction(self.mu_squared)
        return mu_squared if group_size == 1 else mu_squared * (group_size * group_size)

    def is_worst_case_for(self, other: PrivacyLoss) -> bool:
        return other.get_mu_squared() <= self.mu_squared and not other.get_failure_delta()

    def build_cumulant(self) -> Cumulant:
        rho = self.float_parameter / 2
        return lambda tilt: rho * tilt * (1 + tilt)

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        mu = math.sqrt(self.float_parameter)
        max_epsilon = mu * (mu / 2 + math.sqrt(-2 * math.log(tail_mass)))
        return build_symmetric_profile(
            partial(compute_gaussian_deltas, mu), max_epsilon, is_smooth=True
        )

    def compute_closed_form(self, delta: float) -> EpsilonBound:
        return EpsilonBound(
            gaussian.convert_mu_to_epsilon(sqrt_float_up(self.float_parameter), delta),
            GAUSSIAN_METHOD,
        )
