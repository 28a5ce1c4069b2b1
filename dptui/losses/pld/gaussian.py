"""The privacy profile of Gaussian noise, in forms that preserve relative accuracy."""

import math

import numpy as np
lazy from scipy.special import erfcx

from dptui.losses.pld.profiles import FloatArray

_SQRT_TWO = math.sqrt(2)
_MAX_SCALAR_EVALUATIONS = 6000


def compute_gaussian_deltas(mu: float, epsilons: FloatArray) -> FloatArray:
    """Return δ for `epsilons` ≥ 0 by Mills ratios (Balle and Wang 2018, Theorem 8)."""
    lower = np.minimum(epsilons / mu * (1 - 1e-15) - mu / 2, 40.0) / _SQRT_TWO
    upper = lower + mu / _SQRT_TWO
    density = 0.5 * np.exp(-lower * lower)
    can_use_math_erfc = (
        mu > 0.01 and len(upper) < _MAX_SCALAR_EVALUATIONS and upper.max(initial=0.0) < 25
    )
    erfcx = _compute_erfcx if can_use_math_erfc else _compute_erfcx_with_scipy
    if mu < 1e-4:  # the ratio's slope is convex, so the trapezoid lies above its integral
        slopes = 2 / math.sqrt(math.pi) - lower * erfcx(lower) - upper * erfcx(upper)
        return np.asarray(density * slopes * (mu / _SQRT_TWO))
    ratio, upper_ratio = erfcx(np.abs(lower)), erfcx(upper)
    return np.where(
        lower >= 0, density * (ratio - upper_ratio), 1 - density * (ratio + upper_ratio)
    )


def _compute_erfcx(x: FloatArray) -> FloatArray:
    """Return e^(x²)·erfc(x). The error is about x² ulps, and erfc underflows beyond 26."""
    return np.exp(x * x) * np.fromiter(map(math.erfc, x.tolist()), np.float64, len(x))


def _compute_erfcx_with_scipy(x: FloatArray) -> FloatArray:
    return np.asarray(erfcx(x))


def compute_signed_gaussian_deltas(mu: float, epsilons: FloatArray) -> FloatArray:
    """Return δ for `epsilons` of either sign."""
    negative = np.minimum(epsilons, 0.0)
    return np.asarray(
        -np.expm1(negative) + np.exp(negative) * compute_gaussian_deltas(mu, np.abs(epsilons))
    )
