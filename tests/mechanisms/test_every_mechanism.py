"""Properties of every registered mechanism, with every wrapper that it supports."""

from contextlib import suppress
from fractions import Fraction

import pytest

from dptui.losses.composition.tight import compute_epsilon_bound
from dptui.mechanisms.adjacency import ADJACENCIES
from dptui.mechanisms.privacy_parameters import (
    PARAMETER_FIELDS,
    get_mechanism_keys,
    parse_privacy_parameters,
)
from dptui.model.dataset import Dataset
from dptui.values.errors import InputError
from dptui.values.fields import format_value
from tests.mechanisms.examples import (
    DISTINCT_EXAMPLES,
    EXAMPLE_VALUES,
    EXAMPLES,
    build_examples,
    format_test_id,
    try_parse,
)

DELTA = Fraction(1, 10**6)


def compute_costs(parameters):
    by_adjacency = {}
    for adjacency in ADJACENCIES:
        with suppress(InputError):
            by_adjacency[adjacency] = (
                parameters.get_loss(adjacency),
                parameters.get_guarantee(adjacency, DELTA),
            )
    return by_adjacency


@pytest.mark.parametrize(
    ("key", "raw"), EXAMPLES, ids=lambda x: x if isinstance(x, str) else format_test_id(x)
)
def test_no_accepted_key_is_ignored(key, raw):
    if key.startswith("records") and raw["mechanism"] == "dp-sgd":  # needs a batch_size
        raw = {
            k: x for k, x in build_examples("dp-sgd")["batch_size"].items() if "records" not in k
        }
        raw = {k: x for k, x in raw.items() if k != "steps"} | {"epochs": "2"}
    if key in ("sample", "sampling_rate") and raw["mechanism"] == "randomized-response":
        pytest.skip("a Poisson sample does not amplify randomized response")
    before, after = (parse_privacy_parameters(raw | {key: value}) for value in EXAMPLE_VALUES[key])
    if compute_costs(before) == compute_costs(
        after
    ):  # at a fixed ε, higher sensitivity means more noise
        assert key in ("sensitivity", "cells", "contributions")
        assert after.mechanism.noise_level > before.mechanism.noise_level


@pytest.mark.parametrize("raw", DISTINCT_EXAMPLES, ids=format_test_id)
def test_key_of_another_mechanism_is_rejected(raw):
    unsupported_keys = EXAMPLE_VALUES.keys() - set(get_mechanism_keys(raw["mechanism"]))
    assert unsupported_keys
    assert [key for key in unsupported_keys if try_parse(raw | {key: EXAMPLE_VALUES[key][0]})] == []


def test_every_key_has_example_values():
    assert PARAMETER_FIELDS.keys() - EXAMPLE_VALUES.keys() == {
        *("mechanism", "noise", "part", "disjoint", "appearances", "dataset_appearances")
    }


@pytest.mark.parametrize("raw", DISTINCT_EXAMPLES, ids=format_test_id)
def test_parameters_round_trip_and_pinning_preserves_cost(raw):
    parameters = parse_privacy_parameters(raw)
    pinned = parameters.pin_for_spend(Dataset())
    for variant in (parameters, pinned):
        assert (
            parse_privacy_parameters({key: format_value(x) for key, x in variant.values().items()})
            == variant
        )
    assert compute_costs(pinned) == compute_costs(parameters) != {}
    assert pinned.mechanism.describe_noise() == parameters.mechanism.describe_noise()


@pytest.mark.parametrize("raw", DISTINCT_EXAMPLES, ids=format_test_id)
def test_guarantee_is_not_below_privacy_profile(raw):
    for loss, (epsilon, delta) in compute_costs(parse_privacy_parameters(raw)).values():
        assert compute_epsilon_bound(loss, delta).epsilon <= epsilon * (1 + Fraction(1, 500))


@pytest.mark.parametrize("raw", DISTINCT_EXAMPLES, ids=format_test_id)
def test_every_mechanism_calibrates_to_epsilon(raw):
    parameters = parse_privacy_parameters(raw)
    adjacency = next(iter(compute_costs(parameters)))
    if not try_parse(with_delta := raw | {"delta": "1e-7"}) or "shuffled_among" in raw:
        with_delta = raw
    calibrated = parse_privacy_parameters(with_delta).mechanism.calibrate_to_epsilon(
        Fraction(1, 4), adjacency
    )
    assert 0.249 < calibrated.get_guarantee(adjacency).epsilon <= 0.25
