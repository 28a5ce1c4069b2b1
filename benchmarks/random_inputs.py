"""Generates random sessions and calibrations for every mechanism, accountant and adjacency."""

import math
import random
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import tomli_w

import dptui
from dptui.accounting.balance import Balance
from dptui.accounting.rules import RULES
from dptui.mechanisms.privacy_parameters import get_mechanism_fields
from dptui.mechanisms.registry import MECHANISMS
from dptui.model.dataset import DATASET_FIELDS, Dataset
from dptui.model.session import Session
from dptui.planning.calibrator.inputs import CALIBRATOR_FIELDS
from dptui.planning.calibrator.request import list_calibrator_keys, parse_calibration_request
from dptui.values.errors import InputError
from dptui.values.fields import Fields

KeyValues = dict[str, object]

# Sampled log-uniformly. Integer bounds give integer values.
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("epsilon", "mu"), (0.01, 2.0)),
    **dict.fromkeys(("delta", "at_delta", "threshold_delta"), (1e-14, 1e-10)),
    **dict.fromkeys(("scale", "sigma", "margin"), (1.0, 200.0)),
    **dict.fromkeys(("sensitivity", "cells", "contributions", "bands", "together"), (1, 5)),
    **dict.fromkeys(("batch_size", "sample_size"), (50, 2000)),
    **dict.fromkeys(("records", "records_at_most", "shuffled_among"), (10_000, 1_000_000)),
    "rho": (1e-4, 0.2),
    "noise_multiplier": (0.7, 10.0),
    "sampling_rate": (1e-4, 0.2),
    "steps": (10, 50_000),
    "epochs": (1, 50),
    "categories": (2, 50),
    "threshold": (2000, 10_000),
    "max_batch_size": (2000, 3000),
    "trials": (2, 100),
    "appearances": (1, 8),
    "count": (1, 400),
}
_EXTREME_RANGES: dict[str, tuple[float, float]] = {
    "epsilon": (1e-5, 500.0),
    "delta": (1e-18, 0.1),
    "noise_multiplier": (0.2, 1000.0),
    "sampling_rate": (1e-12, 1.0),
    "steps": (1, 10**9),
    "count": (1, 10**6),
}
# Each value is multiplied by the session's noise level raised to this exponent.
_NOISE_EXPONENTS = {"epsilon": -1, "mu": -1, "rho": -2, "noise_multiplier": 0.3}
_NOISE_EXPONENTS |= dict.fromkeys(("scale", "sigma", "threshold"), 1)
_OPTIONAL_KEY_PROBABILITY = 0.08
_MAX_ATTEMPTS = 200


def _sample_value(rng: random.Random, key: str, fields: Fields, is_extreme: bool = False) -> object:
    """Sample a value for `key`, or return None if `key` does not affect the privacy loss."""
    if fields[key].choices:
        return rng.choice(fields[key].choices)
    if key == "sample":
        return rng.choice(("fresh", "fresh", "panel"))
    if key == "schedule":
        start, phases = rng.uniform(1, 3), rng.choice((3, 40, 500))
        return "; ".join(f"{start * (1 - 0.3 * n / phases):.5g} 0.004 20" for n in range(phases))
    if key not in _RANGES:
        return None
    low, high = (_RANGES | _EXTREME_RANGES if is_extreme else _RANGES)[key]
    sample = math.exp(rng.uniform(math.log(low), math.log(high)))
    return round(sample) if isinstance(low, int) else float(f"{sample:.3g}")


def _generate_valid_row(
    rng: random.Random,
    required_keys: KeyValues,
    fields: Fields,
    validate: Callable[[KeyValues], object],
    noise: float,
) -> KeyValues | None:
    """Return `required_keys` extended to a row that `validate` accepts, or None after 8 attempts.

    Each key named in a validation error is added if absent and removed if present.
    """
    keys_to_toggle: Collection[str] = [
        key for key in fields if rng.random() < _OPTIONAL_KEY_PROBABILITY
    ]
    keys = dict(required_keys)
    for _ in range(8):
        for key in keys_to_toggle:
            if key in fields and key not in required_keys and keys.pop(key, None) is None:
                value = _sample_value(rng, key, fields)
                if key in _NOISE_EXPONENTS and isinstance(value, int | float):
                    value = float(f"{value * noise ** _NOISE_EXPONENTS[key]:.3g}")
                keys[key] = value
        keys = {key: value for key, value in keys.items() if value is not None}
        try:
            validate(keys)
        except InputError as error:
            keys_to_toggle = {problem.key for problem in error.problems}
        else:
            return keys
    return None


def write_random_session(rng: random.Random, path: Path, max_rows: int = 100) -> str:
    """Write a valid session whose budget exceeds its PLD ε to `path`, and return a summary."""
    accountant = rng.choice((*RULES, "fixed-plan", "fixed-plan"))
    adjacency = rng.choice(DATASET_FIELDS["adjacency"].choices)
    budget: KeyValues = {
        "epsilon": 1,
        "delta": 10.0 ** -rng.randint(5, 8),
        "accounting": accountant,
    }
    dataset = {"records": 100_000, "adjacency": adjacency, "appearances": rng.choice((1, 1, 1, 3))}
    names = rng.sample(list(MECHANISMS), rng.randint(1, len(MECHANISMS)))
    partitions, depth = rng.choice((0, 1, 3, 12)), rng.randint(1, 3)

    def write_and_load(rows: list[KeyValues]) -> Session:
        tables = {"budget": budget, "dataset": dataset, "release": rows}
        path.write_text(tomli_w.dumps(tables))
        return dptui.load(path)

    rows: list[KeyValues] = []
    noise = 10 ** rng.uniform(0, 2.5)
    row_count = rng.randint(1, max_rows)
    for number in range(_MAX_ATTEMPTS):
        name = rng.choice(names)
        row: KeyValues = {"name": f"Release {number}", "status": "planned", "mechanism": name}
        row["count"] = rng.choice((1, 1, 1, 4, 12, 52, rng.randint(1, 400)))
        if partitions and rng.random() < 0.85:
            levels = [rng.randrange(partitions), *range(partitions, partitions + depth - 1)]
            steps = (f"by-{level}/{rng.randrange(3)}" for level in levels[: rng.randint(1, depth)])
            row["part"] = "/".join(steps)
        if valid_row := _generate_valid_row(
            rng, row, get_mechanism_fields(name), lambda x: Balance(write_and_load([x])), noise
        ):
            is_on_panel = valid_row.get("sample") == "panel" and "sampling_rate" in valid_row
            rows.append(valid_row | {"sampling_rate": 0.05} if is_on_panel else valid_row)
        if len(rows) == row_count:
            break
    while True:
        with suppress(InputError):  # rows can conflict, e.g. on the rate of a shared sample
            epsilon = dptui.tight_epsilon(write_and_load(rows))
            break
        rows.remove(next((row for row in rows if row.get("sample") == "panel"), rows[-1]))
    budget["epsilon"] = float(f"{min(epsilon * rng.uniform(1.05, 3) or 1, 1e6):.3g}")
    write_and_load(rows)
    return f"{len(rows)} rows, {accountant}, {adjacency}, {partitions} partitions"


def generate_calibration_arguments(rng: random.Random) -> list[str]:
    """Return arguments for `dptui calibrate`, from `_EXTREME_RANGES` with probability 1/2."""
    while True:
        mechanisms = CALIBRATOR_FIELDS["mechanism"].choices
        numerical_mechanisms = [name for name in mechanisms if MECHANISMS[name].is_numerical]
        inputs = {"mechanism": rng.choice((*mechanisms, *numerical_mechanisms * 4))}
        is_extreme = rng.random() < 0.5
        for key in ("given", "solve_for", "batches"):
            inputs[key] = str(_sample_value(rng, key, CALIBRATOR_FIELDS))
        common_keys = ("epsilon", "delta", "noise_multiplier", "steps", "scale", "sigma", "margin")
        is_training = "batches" in list_calibrator_keys(inputs)
        for key in list_calibrator_keys(inputs):
            is_common = key in common_keys or (is_training and key == "sampling_rate")
            if key not in inputs and (is_common or rng.random() < _OPTIONAL_KEY_PROBABILITY):
                inputs[key] = str(_sample_value(rng, key, CALIBRATOR_FIELDS, is_extreme) or "")
        if "trials" in inputs or "trials_drawn" in inputs:
            for key in ("trials", "trials_drawn"):
                inputs[key] = str(_sample_value(rng, key, CALIBRATOR_FIELDS))
        relevant_inputs = {
            key: inputs[key] for key in list_calibrator_keys(inputs) if inputs.get(key)
        }
        with suppress(InputError):
            parse_calibration_request(relevant_inputs, Dataset())
            flag_keys = [
                key for key in relevant_inputs if key not in ("mechanism", "given", "solve_for")
            ]
            flags = (f"--{key.replace('_', '-')}={relevant_inputs[key]}" for key in flag_keys)
            return [relevant_inputs["mechanism"], *flags]
