"""Calibration from keyword inputs, and a high-precision Gaussian privacy profile."""

import mpmath
from hypothesis import strategies as st

from dptui.model.dataset import Dataset
from dptui.planning.calibrator.request import parse_calibration_request
from dptui.planning.calibrator.solve import solve_calibration
from dptui.values.fields import format_value


def format_inputs(**inputs):
    return {key: format_value(value) for key, value in inputs.items()}


def calibrate_inputs(mechanism, adjacency="add-remove", **inputs):
    request = parse_calibration_request(
        format_inputs(mechanism=mechanism, **inputs), Dataset(adjacency=adjacency)
    )
    return solve_calibration(request)


def make_decimal_strategy(min_exponent, max_exponent):
    """Return a strategy for strings such as "3.17e-2", with uniformly distributed exponents."""
    return st.builds(
        lambda digits, power: f"{digits / 100}e{power}",
        st.integers(100, 999),
        st.integers(min_exponent, max_exponent),
    )


def convert_to_mpf(fraction):
    return mpmath.mpf(fraction.numerator) / fraction.denominator


def compute_gaussian_delta(epsilon, mu_squared):
    """Balle and Wang 2018, Theorem 8."""
    with mpmath.workdps(60):
        e, mu = convert_to_mpf(epsilon), mpmath.sqrt(convert_to_mpf(mu_squared))
        return mpmath.ncdf(mu / 2 - e / mu) - mpmath.exp(e) * mpmath.ncdf(-mu / 2 - e / mu)
