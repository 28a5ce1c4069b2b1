"""Inference of the calibration mode from the keys given to a command or an API call."""

from collections.abc import Callable, Mapping, Sequence

from dptui.mechanisms.base import Mechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.registry import MECHANISMS
from dptui.planning.calibrator.inputs import CALIBRATOR_FIELDS, SAMPLE_KEYS
from dptui.planning.calibrator.request import (
    NOISE_AND_EPSILON,
    THRESHOLD_KEYS,
    get_noise_input_key,
    has_margin,
    list_calibrator_keys,
)
from dptui.planning.calibrator.sensitivity import QUERY_KEYS
from dptui.values.errors import InputError, Problem
from dptui.values.fields import parse_fields_or_raise

_MODE_KEYS = ("mechanism", "given", "solve_for", "keys", "sampled")
CALIBRATOR_VALUE_FIELDS = {
    key: field for key, field in CALIBRATOR_FIELDS.items() if key not in _MODE_KEYS
}
type KeyFormatter = Callable[[str], str]
"""Formats a key for an error message, as a keyword or as a flag."""


def infer_calibrator_inputs(
    mechanism: str, given: Mapping[str, str], takes_remaining: bool, format_key: KeyFormatter = str
) -> dict[str, str]:
    """Return `given` plus the mode keys it implies. Raise `InputError` for an unused key."""
    if not (
        name := parse_fields_or_raise({"mechanism": mechanism}, CALIBRATOR_FIELDS).get("mechanism")
    ):
        raise InputError.for_key("mechanism", "missing")
    mechanism_type, keys = MECHANISMS[name], dict(given)
    parse_fields_or_raise(keys, CALIBRATOR_VALUE_FIELDS)
    if has_margin(mechanism_type):
        choices = {"given": _infer_given(mechanism_type, keys, takes_remaining, format_key)}
        for sampling_method, required_keys in SAMPLE_KEYS.items():
            choices |= (
                {"sampled": sampling_method} if required_keys and required_keys[0] in keys else {}
            )
    else:
        if "sigma" in keys and mechanism_type.noise_key not in keys:
            keys[mechanism_type.noise_key] = keys.pop("sigma")
        choices = {"solve_for": _infer_unknown(mechanism_type, keys, takes_remaining, format_key)}
    if not keys.keys().isdisjoint(THRESHOLD_KEYS):
        choices |= {"query": "histogram", "keys": "private"}
    inputs = {"mechanism": name, **choices, **keys}
    relevant = [*list_calibrator_keys(inputs), "records"]
    if unused_keys := [key for key in keys if key not in relevant]:
        raise InputError(
            *(
                Problem(key, _describe_unused_key(key, name, relevant, format_key))
                for key in unused_keys
            )
        )
    return inputs


def _describe_unused_key(
    key: str, mechanism: str, relevant: Sequence[str], format_key: KeyFormatter
) -> str:
    key = "keys" if key in THRESHOLD_KEYS else key
    queries = [query for query, keys in QUERY_KEYS.items() if key in keys]
    if queries and "query" in relevant:
        implied = "; a threshold implies a histogram" * ("threshold" in relevant)
        return f"is only for {format_key('query')} {' or '.join(queries)}{implied}"
    return f"does not apply to {mechanism}"


def _infer_given(
    mechanism_type: type[Mechanism],
    keys: Mapping[str, str],
    takes_remaining: bool,
    format_key: KeyFormatter,
) -> str:
    noise = get_noise_input_key(mechanism_type)
    given_by_key = {"epsilon": "privacy", "rho": "privacy", noise: "noise", "margin": "margin"}
    present = [key for key in given_by_key if key in keys] + ["remaining"] * takes_remaining
    if (
        present == ["epsilon", noise]
        and "delta" not in keys
        and issubclass(mechanism_type, GaussianMechanism)
    ):
        return NOISE_AND_EPSILON
    if len(present) > 1:
        *others, last = map(format_key, present)
        raise InputError.for_key(present[-1], f"give only one of {', '.join(others)} and {last}")
    if not present and keys.keys().isdisjoint(map(get_noise_input_key, MECHANISMS.values())):
        raise InputError.for_key(
            "epsilon", f"missing; give it, {format_key(noise)} or {format_key('margin')}"
        )
    return given_by_key.get(present[0], "privacy") if present else "noise"


def _infer_unknown(
    mechanism_type: type[Mechanism],
    keys: Mapping[str, str],
    takes_remaining: bool,
    format_key: KeyFormatter,
) -> str:
    if takes_remaining and "epsilon" in keys:
        raise InputError.for_key("remaining", f"give only one of {format_key('epsilon')} and this")
    has_steps = "steps" in mechanism_type.fields
    is_known = {
        "epsilon": "epsilon" in keys or takes_remaining,
        "noise": mechanism_type.noise_key in keys,
        "steps": "steps" in keys or "epochs" in keys or not has_steps,
    }
    unknown = [variable for variable, known in is_known.items() if not known]
    if not unknown and "delta" not in keys and not takes_remaining:
        return "delta"
    if len(unknown) == 1:
        return unknown[0]
    first, noise = (
        format_key("remaining" if takes_remaining else "epsilon"),
        format_key(mechanism_type.noise_key),
    )
    alternatives = (
        f"exactly two of {first}, {noise} and {format_key('steps')} (or {format_key('epochs')})"
    )
    raise InputError.for_key(
        mechanism_type.noise_key if unknown in ([], ["noise"]) else unknown[-1],
        f"give {alternatives if has_steps else f'one of {first} and {noise}'}",
    )
