import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from dptui.mechanisms.noise import (
    DiscreteGaussianNoise,
    DiscreteLaplaceNoise,
    GaussianNoise,
    LaplaceNoise,
)

WEIGHTS = {
    DiscreteLaplaceNoise: lambda n, scale: np.exp(-abs(n) / scale),
    DiscreteGaussianNoise: lambda n, scale: np.exp(-((n / scale) ** 2) / 2),
}


@pytest.mark.parametrize("noise_type", WEIGHTS)
@pytest.mark.parametrize("scale", [0.2, 1.0, 2.0, 2.1, 7.3, 50.0, 50.1, 400.0])
def test_discrete_noise_matches_summed_pmf(noise_type, scale):
    n = np.arange(-60 * math.ceil(scale), 60 * math.ceil(scale) + 1)
    mass = WEIGHTS[noise_type](n, scale)
    mass /= mass.sum()
    noise = noise_type(scale)
    assert noise.pdf(1) == pytest.approx(mass[n == 1][0], rel=1e-9)
    assert noise.mean_error == pytest.approx(mass @ abs(n), rel=1e-8)
    assert noise.standard_deviation == pytest.approx(math.sqrt(mass @ n**2), rel=1e-9)
    for percent in (50, 90, 95, 99):
        margin = noise.get_margin(Fraction(percent, 100))
        assert margin == int(margin)
        assert mass[abs(n) < margin].sum() < percent / 100 <= mass[abs(n) <= margin].sum()


@pytest.mark.parametrize("sigma", [3.0, 50.1, 120.0])
@pytest.mark.parametrize("deviations", [0, 1, 4, 7, 20])
def test_discrete_gaussian_tail_is_upper_bound(sigma, deviations):
    threshold = int(deviations * sigma)
    mass = [math.exp(-((n / sigma) ** 2) / 2) for n in range(int(35 * sigma))]
    exact = math.fsum(mass[threshold + 1 :]) / (2 * math.fsum(mass) - 1)
    assert exact * (1 - 1e-12) <= DiscreteGaussianNoise(sigma).sf(threshold) <= exact * (1 + 1e-6)


@pytest.mark.parametrize("tail_probability", ["0.5", "0.05", "1e-9", "1e-40"])
def test_continuous_margins_are_tight_upper_bounds(tail_probability):
    with mpmath.workdps(80):
        exact = {
            LaplaceNoise: -3 * mpmath.log(mpmath.mpf(tail_probability)),
            GaussianNoise: 3 * mpmath.sqrt(2) * mpmath.erfinv(1 - mpmath.mpf(tail_probability)),
        }
        for noise_type, margin in exact.items():
            assert (
                margin
                <= noise_type(3.0).get_margin(1 - Fraction(tail_probability))
                <= margin * (1 + 1e-12)
            )
