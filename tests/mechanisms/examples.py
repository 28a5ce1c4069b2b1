"""Valid values for every key, and minimal examples of each registered mechanism."""

from contextlib import suppress
from itertools import combinations

from dptui.mechanisms.privacy_parameters import get_mechanism_keys, parse_privacy_parameters
from dptui.mechanisms.registry import MECHANISMS
from dptui.values.errors import InputError

# For each key, a default value and an alternative that should change the privacy loss.
EXAMPLE_VALUES = {
    "epsilon": ("0.5", "0.7"),
    "delta": ("1e-7", "1e-9"),
    "rho": ("0.02", "0.9"),
    "mu": ("0.2", "0.3"),
    "at_delta": ("1e-8", "1e-10"),
    "scale": ("1.5", "1.1"),
    "sigma": ("4", "2.5"),
    "sensitivity": ("2", "3"),
    "categories": ("3", "9"),
    "noise_multiplier": ("3", "2"),
    "batches": ("poisson", "shuffled"),
    "sampling_rate": ("0.02", "0.04"),
    "steps": ("60", "700"),
    "participations": ("2", "3"),
    "batch_size": ("20", "50"),
    "epochs": ("2", "5"),
    "records": ("1000", "400"),
    "records_at_most": ("1000", "400"),
    "max_batch_size": ("22", "90"),
    "bands": ("2", "4"),
    "schedule": ("3 0.02 40; 2 0.02 20", "3 0.02 40; 1 0.02 20"),
    "threshold": ("30", "20"),
    "cells": ("3", "6"),
    "contributions": ("3", "4"),
    "together": ("2", "3"),
    "shuffled_among": ("3000", "500"),
    "trials": ("4", "30"),
    "trials_drawn": ("logarithmic", "geometric"),
    "sample": ("fresh", "panel"),
    "sample_size": ("50", "90"),
}
NON_MECHANISM_KEYS = {"noise", "part", "disjoint", "appearances"}


def try_parse(keys):
    with suppress(InputError):
        return parse_privacy_parameters(keys)
    return None


def build_examples(name):
    """Map each key of mechanism `name` to a minimal valid set of values that includes it."""
    keys = [key for key in get_mechanism_keys(name) if key not in NON_MECHANISM_KEYS]
    by_key = {}
    for size in range(1, 7):
        for subset in combinations(keys, size):
            if not by_key.keys() >= set(subset):
                raw = {"mechanism": name} | {key: EXAMPLE_VALUES[key][0] for key in subset}
                if try_parse(raw):
                    by_key = dict.fromkeys(subset, raw) | by_key
        if len(by_key) == len(keys):
            return by_key
    raise AssertionError(f"{name} accepts none of {set(keys) - by_key.keys()}")


EXAMPLES = [(key, raw) for name in MECHANISMS for key, raw in build_examples(name).items()]
DISTINCT_EXAMPLES = list({str(raw): raw for _, raw in EXAMPLES}.values())


def format_test_id(raw):
    return "-".join([raw["mechanism"], *list(raw)[1:]])
