"""Upper bounds on the cumulant generating function (CGF) K(λ) = ln E[e^λL] of a privacy loss L."""

import math

from dptui.numerics.cancellation import raise_if_cancelled

_MAX_POINTS = 4000
_TRUNCATION_RADIUS = 9.5  # standard deviations, which leave out less than e^−45 of the integral


def compute_randomized_response_cgf(epsilon: float, categories: float, tilt: float) -> float:
    """Return K(`tilt`). With `categories` = 2, it is the maximum over all ε-DP mechanisms."""
    normalizer = 1 + (categories - 1) * math.exp(-epsilon)
    if tilt * epsilon > 600:
        return tilt * epsilon
    excess = math.expm1(tilt * epsilon) * -math.expm1(-(1 + tilt) * epsilon)
    return math.log1p(excess / normalizer)


def compute_exp_remainder(x: float) -> float:
    """Return e^x − 1 − x, without cancellation near zero."""
    if abs(x) > 0.002:
        return math.expm1(x) - x
    return x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120)))


def compute_sampled_gaussian_cgf(
    mu: float, rate: float, tilt: float, is_replaced: bool = False
) -> float:
    """Return K(`tilt`), or infinity if the integral needs more than `_MAX_POINTS` points.

    Removal is the worse direction (Mironov, Talwar and Zhang 2019). The integrand is analytic in a
    strip, so the trapezoid rule has a relative error below e^−40 (Trefethen and Weideman 2014).
    """
    if tilt == 1 and not is_replaced and mu < 26:
        return math.log1p(rate * rate * math.expm1(mu * mu)) * (1 + 1e-12)
    raise_if_cancelled()
    denominator_power = tilt if is_replaced else 0.0
    end = (1 + tilt + denominator_power) * mu + _TRUNCATION_RADIUS
    if end > _MAX_POINTS or rate >= 1:
        return math.inf
    strip = min(9.0, 3 / mu / math.sqrt(1 + denominator_power / 16))
    growth = strip * strip / 2 - denominator_power * math.log(math.cos(mu * strip / 2))
    step = 2 * math.pi * strip / (41 + growth)
    if end + _TRUNCATION_RADIUS > _MAX_POINTS * step:
        return math.inf

    def compute_log_ratio(x: float) -> float:
        loss = mu * (x - mu / 2)
        if loss < 700:
            return math.log1p(rate * math.expm1(loss))
        return loss + math.log(rate)

    points = [
        step * n for n in range(-math.ceil(_TRUNCATION_RADIUS / step), math.ceil(end / step) + 1)
    ]
    logs = [(1 + tilt) * compute_log_ratio(x) - x * x / 2 for x in points]
    if is_replaced:
        logs = [log - tilt * compute_log_ratio(-x) for log, x in zip(logs, points, strict=True)]
    peak = max(logs)
    area = math.fsum(math.exp(log - peak) for log in logs) * step / math.sqrt(2 * math.pi)
    peak_point = points[logs.index(peak)]
    return peak + math.log(area) + 4e-15 * (2 + abs(peak) + peak_point * peak_point)
