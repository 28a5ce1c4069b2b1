"""Discrete Gaussian noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

lazy import numpy as np

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    EpsilonBound,
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    make_singleton_product,
)
from dptui.losses.base.leaf import MIN_FACTOR_PARAMETER, LeafLoss
from dptui.losses.base.loss import LossFlattener
from dptui.losses.bounds import Cumulant, to_exact_fraction
from dptui.losses.kinds.concentrated import ZcdpLoss
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.numerics import discrete_gaussian
from dptui.values.rounding import Real, to_float_down, to_float_up
lazy from dptui.losses.pld.profiles import (
    PrivacyProfile,
    ProfileTable,
    build_symmetric_profile,
    convert_masses_to_deltas,
)

SMOOTHING_RELAXATION = "smoothed discrete noise"
_MAX_SMOOTHED_RHO = 0.25  # above this ρ per coordinate, zCDP is the tighter relaxation
_MAX_SUMMED_SIGMA = 150.0


@dataclass(frozen=True)
class DiscreteGaussianLoss(LeafLoss):
    """Discrete Gaussian noise with σ² = Δ²/2ρ, where Δ is the L2 `sensitivity`.

    The loss is not known to be monotone in σ, so each instance is its own family.
    """

    rho: Real
    sensitivity: Fraction | int = 1

    sort_key = 70
    is_symmetric = has_exact_profile = True

    def get_rho(self, group_size: int = 1) -> Fraction:
        return to_exact_fraction(self.rho) * (group_size * group_size)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if not self.rho:
            return ()
        noise = DiscreteGaussianLoss(max(to_float_up(self.rho), MIN_FACTOR_PARAMETER**2))
        if flattener.group_size == 1 and self.sensitivity <= 1:
            return make_singleton_product(noise)
        flattener.record_relaxation(flattener.relaxation or SMOOTHING_RELAXATION)
        return make_singleton_product(noise.relax_to_continuous(to_float_down(self.sensitivity)))

    def relax_to_continuous(self, sensitivity: float = 1.0) -> GaussianLoss | ZcdpLoss:
        """Return an additive loss that dominates this one.

        Adjacent steps of the CDF are at most w apart in normal quantiles, where w²(1 − w²/12) =
        1/σ². A shift v is therefore w‖v‖-Gaussian DP (docs/theory/pld-accounting.md).
        """
        rho = to_float_up(self.rho)
        rho_per_coordinate = rho / sensitivity / sensitivity
        if rho_per_coordinate > _MAX_SMOOTHED_RHO:
            return ZcdpLoss(rho)
        return GaussianLoss(
            4 * rho / (1 + math.sqrt(1 - rho_per_coordinate / 1.5)) * ROUND_OFF_MARGIN
        )

    def get_max_loss(self) -> float:
        return math.inf

    def estimate_variance(self) -> float:
        return to_float_up(self.rho)

    def build_cumulant(self) -> Cumulant:
        return ZcdpLoss(self.rho).build_cumulant()

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        """A noise value n has loss ρ(2n + 1) (Canonne, Kamath and Steinke 2020, Theorem 7)."""
        rho = to_float_up(self.rho)
        if 2 * rho * _MAX_SUMMED_SIGMA**2 < 1:
            return self.relax_to_continuous().build_profile(tail_mass)
        max_value = math.ceil(39 / math.sqrt(2 * rho))
        masses = np.exp(-rho * np.arange(-max_value, max_value + 1.0) ** 2)
        table = ProfileTable(
            -rho, 2 * rho, convert_masses_to_deltas(masses[max_value - 1 :] / masses.sum(), 2 * rho)
        )
        return build_symmetric_profile(
            table.interpolate, rho + 2 * math.sqrt(-rho * math.log(tail_mass))
        )

    def compute_closed_form(self, delta: float) -> EpsilonBound | None:
        if self.rho >= 1e200:
            return None
        epsilon = discrete_gaussian.convert_sigma_to_epsilon(math.sqrt(0.5 / self.rho), delta) * (
            1 + 1e-13
        )
        return EpsilonBound(epsilon, "exact discrete Gaussian curve")

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        return self.relax_to_continuous().apply_group_privacy(group_size)

    def relax_for_comparison(self) -> Factor:
        return self.relax_to_continuous()

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        """Relax instead of rounding ρ: more discrete noise is not a post-processing of less."""
        return self if rounding.is_only_factor else self.relax_to_continuous()
