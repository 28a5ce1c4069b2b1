"""The exponential mechanism."""

import math
from fractions import Fraction

lazy import numpy as np

from dptui.losses.base.factor import ROUND_OFF_MARGIN, FactorProduct, make_singleton_product
from dptui.losses.base.leaf import BoundedLoss
from dptui.losses.bounds import Cumulant, to_exact_fraction
from dptui.numerics.cumulants import compute_randomized_response_cgf
lazy from dptui.losses.pld.profiles import FloatArray


class BoundedRangeLoss(BoundedLoss):
    """A privacy loss that lies in an interval of width ε."""

    sort_key = 30
    has_exact_profile = False
    has_transfer_property = True

    def get_rho(self, group_size: int = 1) -> Fraction:
        """Return ε²/8 (Cesar and Rogers 2021), or ε where that is smaller."""
        epsilon = to_exact_fraction(self.epsilon) * group_size
        return epsilon * epsilon / 8 if epsilon < 8 else epsilon

    def build_cumulant(self) -> Cumulant:
        epsilon = self.float_epsilon
        return lambda tilt: min(
            _compute_cumulant(epsilon, tilt), compute_randomized_response_cgf(epsilon, 2, tilt)
        )

    def compute_deltas(self, gaps: FloatArray, epsilons: FloatArray) -> FloatArray:
        """Return δ at the worst-case offset of the range for each ε."""
        return np.asarray(np.expm1(gaps / 2) ** 2 / -np.expm1(-epsilons))

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        return make_singleton_product(
            BoundedRangeLoss(self.float_epsilon * (group_size * ROUND_OFF_MARGIN))
        )


def _compute_cumulant(epsilon: float, tilt: float) -> float:
    """Use the worst-case offset, or ρ = ε²/8 (Cesar and Rogers 2021) where that cancels."""
    order = 1 + tilt
    by_rho = epsilon * epsilon / 8 * tilt * order
    if not 1e-100 < tilt * epsilon < 1e100:
        return by_rho

    def log_mean(width: float) -> float:  # of e^x over a centred interval
        return width / 2 + math.log(-math.expm1(-width) / width)

    exact = order * log_mean(order * epsilon) - tilt * log_mean(tilt * epsilon) - log_mean(epsilon)
    return min(by_rho, exact + 1e-14 * order * (1 + order * epsilon))
