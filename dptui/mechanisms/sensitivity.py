"""Checks that a release states the sensitivity on which its privacy loss depends."""

from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.values.errors import Problem
from dptui.values.memoization import memoize_on_instance
from dptui.values.numbers import format_exact

CONTRIBUTION_BOUND_KEYS = frozenset({"sensitivity", "participations"})
"""A new spend must state the one that its cost depends on. A stored spend may assume 1."""


def is_sensitivity_assumed(parameters: PrivacyParameters) -> bool:
    mechanism = parameters.mechanism.pin_noise().innermost
    return isinstance(mechanism, AdditiveNoiseMechanism) and not mechanism.has_sensitivity


@memoize_on_instance
def find_sensitivity_problems(parameters: PrivacyParameters) -> tuple[Problem, ...]:
    """Return a problem if `parameters` give a noise level without the sensitivity it needs."""
    mechanism = parameters.mechanism.pin_noise().innermost
    if not (isinstance(mechanism, AdditiveNoiseMechanism) and mechanism.needs_sensitivity):
        return ()
    message = (
        f"missing; the cost of {mechanism.noise_key} {format_exact(mechanism.noise_level)} "
        f"depends on the maximum change in the result from one record ({mechanism.norm}), "
        "which is 1 for a count"
    )
    return (Problem("sensitivity", message),)
