"""Rescaling of a release's noise to a target cost or margin.

An `amount` is the cost of one query to one record: ε if the accountant sums ε, otherwise ρ.
"""

import math
from copy import replace
from fractions import Fraction
from typing import Any

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.accountants.base import Accountant
from dptui.losses.inversion import find_min_noise_within_epsilon
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.base import CALIBRATION_DIGITS, ONE, Mechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.noise import DEFAULT_CONFIDENCE
from dptui.mechanisms.privacy_parameters import PrivacyParameters, make_declared_parameters
from dptui.planning.calibrator.additive_noise import find_max_noise_width
from dptui.planning.calibrator.amounts import check_storable_amount
from dptui.values.rounding import round_up, sqrt_decimal_up, to_float_up

_AMOUNT_KEYS = ("epsilon", "rho", "mu", "scale", "sigma", "noise_multiplier")
_MIN_COST_RATIO = 1 - Fraction(1, 10**5)


def normalize_noise(parameters: PrivacyParameters) -> PrivacyParameters:
    """Return a canonical form that is equal for parameters that differ only in noise level."""
    mechanism = parameters.mechanism
    if (
        "threshold" in parameters.values()
    ):  # the threshold's δ is preserved and depends on the noise
        return parameters
    inner_mechanism = mechanism.innermost
    unit_values = {key: ONE for key in _AMOUNT_KEYS if key in inner_mechanism.values()}
    return parameters.replace_mechanism(
        mechanism.replace_innermost(replace(inner_mechanism, **unit_values))
    )


def check_parameter_ranges(parameters: PrivacyParameters, key: str) -> PrivacyParameters:
    """Return `parameters`, or raise `InputError` for `key` if a value is not storable."""
    for name, amount in parameters.values().items():
        if isinstance(amount, Fraction) and (amount or name in _AMOUNT_KEYS):
            check_storable_amount(amount, f"a release's {name}", key)
    return parameters


def calibrate_to_amount(
    parameters: PrivacyParameters, amount: Fraction, accountant: Accountant
) -> PrivacyParameters:
    mechanism, adjacency = (
        parameters.mechanism,
        parameters.get_effective_adjacency(accountant.dataset.adjacency),
    )
    if accountant.adds_epsilons:
        return parameters.replace_mechanism(mechanism.calibrate_to_epsilon(amount, adjacency))
    if not isinstance(accountant, AdditiveAccountant):  # ρ is then only a heuristic
        is_gaussian = isinstance(mechanism.innermost, GaussianMechanism)
        mu = math.sqrt(2 * amount)
        guess = (
            mechanism.calibrate_to_rho(amount, adjacency)
            if is_gaussian
            else mechanism.calibrate_to_mu(mu, adjacency)
        )
        return parameters.replace_mechanism(guess)

    def compute_cost(candidate: Mechanism) -> Fraction:
        return accountant.get_cost(parameters.replace_mechanism(candidate))[0]

    # The target is the cost of Gaussian noise with ρ = `amount`, in the accountant's unit.
    target = compute_cost(GaussianMechanism(rho=amount))
    guess = mechanism.calibrate_to_rho(amount, adjacency)
    if target * _MIN_COST_RATIO <= compute_cost(guess) <= target:
        return parameters.replace_mechanism(guess)

    def build_mechanism(level: float) -> Mechanism:
        return mechanism.replace_noise(Fraction(str(level)))

    level = find_min_noise_within_epsilon(
        lambda x: compute_cost(build_mechanism(x)), target, to_float_up(guess.noise_level)
    )
    return parameters.replace_mechanism(build_mechanism(min(level, 1e101)))


def build_cost_equivalent(
    parameters: PrivacyParameters, amount: Fraction, accountant: Accountant
) -> PrivacyParameters:
    """Return parameters with the cost of `calibrate_to_amount`, without its slow noise search."""
    if parameters.mechanism.is_numerical and accountant.adds_epsilons and not parameters.sample:
        delta = parameters.mechanism.conversion_delta
        return parameters.replace_mechanism(make_declared_parameters(amount, delta).mechanism)
    return calibrate_to_amount(parameters, amount, accountant)


def calibrate_to_margin(parameters: PrivacyParameters, margin: Fraction) -> PrivacyParameters:
    """Return `parameters` with the maximum noise whose 95% margin is at most `margin`."""
    noise = parameters.mechanism.noise_distribution
    assert noise is not None
    width = find_max_noise_width(type(noise), margin, DEFAULT_CONFIDENCE)
    return _drop_derived_guarantee(
        parameters.replace_mechanism(parameters.mechanism.replace_noise(width))
    )


def replace_noise_width(parameters: PrivacyParameters, width: Fraction) -> PrivacyParameters:
    """Return `parameters` with the scale or σ set to `width` and all other values unchanged."""
    mechanism = parameters.mechanism.pin_noise()
    changed = mechanism.replace_innermost(mechanism.innermost.replace_noise(width))
    return _drop_derived_guarantee(parameters.replace_mechanism(changed))


def _drop_derived_guarantee(parameters: PrivacyParameters) -> PrivacyParameters:
    """Remove an ε or ρ derived from a default sensitivity, so it is not treated as declared."""
    inner_mechanism = parameters.mechanism.innermost
    if not isinstance(inner_mechanism, AdditiveNoiseMechanism) or inner_mechanism.has_sensitivity:
        return parameters
    derived: dict[str, Any] = dict.fromkeys(inner_mechanism.values().keys() & {"epsilon", "rho"})
    return parameters.replace_mechanism(
        parameters.mechanism.replace_innermost(replace(inner_mechanism, **derived))
    )


def get_cost_per_amount(parameters: PrivacyParameters, accountant: AdditiveAccountant) -> Fraction:
    """Return the cost to one privacy unit of `parameters` at an amount of 1."""
    if accountant.adds_epsilons:
        return Fraction(parameters.get_group_size(accountant.dataset))
    return accountant.get_cost(parameters.replace_mechanism(GaussianMechanism(rho=ONE)))[0]


def get_query_amount(parameters: PrivacyParameters, accountant: Accountant) -> Fraction:
    if accountant.adds_epsilons:
        return parameters.get_guarantee(accountant.dataset.adjacency).epsilon
    if isinstance(accountant, AdditiveAccountant):
        return accountant.get_cost(parameters)[0] / get_cost_per_amount(parameters, accountant)
    return parameters.get_loss(accountant.dataset.adjacency).get_rho()


def rescale_to_amount(
    parameters: PrivacyParameters, amount: Fraction, accountant: Accountant
) -> PrivacyParameters:
    """Rescale `parameters`, which must have a nonzero cost, to `amount`.

    For a non-additive accountant, the noise variance is scaled by the inverse ratio of the amounts.
    """
    factor, mechanism = amount / get_query_amount(parameters, accountant), parameters.mechanism
    if factor == 1:
        return parameters
    if accountant.adds_epsilons or isinstance(accountant, AdditiveAccountant):
        return calibrate_to_amount(parameters, amount, accountant)
    if rho := mechanism.innermost.values().get("rho"):
        inner_mechanism = mechanism.innermost.calibrate_to_rho(
            rho * factor, accountant.dataset.adjacency
        )
        return parameters.replace_mechanism(mechanism.replace_innermost(inner_mechanism))
    level = sqrt_decimal_up(mechanism.noise_level**2 / factor)
    return parameters.replace_mechanism(
        mechanism.replace_noise(round_up(level, CALIBRATION_DIGITS))
    )
