"""Laplace noise."""

import math
from fractions import Fraction
from functools import partial

lazy import numpy as np

from dptui.losses.base.factor import ROUND_OFF_MARGIN, FactorProduct, make_singleton_product
from dptui.losses.base.leaf import BoundedLoss
from dptui.losses.bounds import Cumulant, convert_pure_dp_to_rho, to_exact_fraction
from dptui.numerics.cumulants import compute_exp_remainder
from dptui.values.rounding import to_float_up
lazy from dptui.losses.pld.profiles import FloatArray


class LaplaceLoss(BoundedLoss):
    """ε is the L1 sensitivity over the scale."""

    sort_key = 110
    is_laplace_like = has_transfer_property = True

    def get_rho(self, group_size: int = 1) -> Fraction:
        """ε + e^−ε − 1 (arXiv 2510.25746)."""
        epsilon = to_exact_fraction(self.epsilon) * group_size
        float_epsilon = to_float_up(epsilon)
        if not 1e-12 < float_epsilon < 1e12:
            return convert_pure_dp_to_rho(epsilon)
        return Fraction(compute_exp_remainder(-float_epsilon) * (1 + 1e-12))

    def build_cumulant(self) -> Cumulant:
        return partial(_compute_cumulant, self.float_epsilon)

    def compute_deltas(self, gaps: FloatArray, epsilons: FloatArray) -> FloatArray:
        return -np.expm1(gaps / 2)

    def get_top_atom(self) -> tuple[float, float, bool]:
        return 1.0, 2 * self.float_epsilon, True

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        return make_singleton_product(
            LaplaceLoss(self.float_epsilon * (group_size * ROUND_OFF_MARGIN))
        )


def _compute_cumulant(epsilon: float, tilt: float) -> float:
    """Return the cumulant of Mironov 2017, rearranged to avoid cancellation."""
    order = 1 + tilt
    if tilt * epsilon > 600:
        return tilt * epsilon + math.log((order + tilt * math.exp(-600)) / (order + tilt))
    excess = order * compute_exp_remainder(tilt * epsilon) + tilt * compute_exp_remainder(
        -order * epsilon
    )
    return math.log1p(excess / (order + tilt))
