"""Converts a dp-accounting `DpEvent` to the keys of releases.

Events are dispatched by class name, so this module works with any version of the library.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE
from dptui.model.dataset import Dataset
from dptui.values.errors import InputError
from dptui.values.numbers import parse_number
from dptui.values.rounding import round_up, sqrt_decimal_down

type ReleaseKeys = dict[str, Any]

NOT_PRIVATE: ReleaseKeys = {"mechanism": "no noise", "count": 0}
"""The sentinel for an event with no finite ε. Its count is 0, so merging copies preserves it."""

_MAX_EVENT_RELEASES = 10_000
_TRIAL_DISTRIBUTION_BY_SHAPE = {0: "logarithmic", 1: "geometric", math.inf: "poisson"}
_PLAIN_GAUSSIAN_KEYS = {"mechanism", "sigma", "sensitivity", "count"}
_NON_AMPLIFIABLE_KEYS = {"sample", "batches", "steps", "trials"}


class EventContext:
    """The dataset of a conversion, and a generator of names from `label`, unique to the spend."""

    def __init__(self, dataset: Dataset, label: str) -> None:
        self.dataset, self.adjacency = dataset, dataset.adjacency
        self._unique_labels = (f"{label}-{number}" for number in itertools.count(1))

    def generate_name(self, prefix: str) -> str:
        """Return a unique name. Samples or partitions with the same name would share their cost."""
        return f"{prefix} {next(self._unique_labels)}"


def convert_event(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    """Convert `count` repetitions of `event`.

    Returns:
        The keys of each release: its privacy parameters, a `count` and an optional `note`. The list
            contains `NOT_PRIVATE` if a part of `event` has no finite ε.

    Raises:
        InputError: `event` is unsupported or expands to too many releases, or `count` is not a
            non-negative integer.
    """
    class_name = type(event).__name__
    if class_name not in _CONVERTERS:
        raise InputError.for_key("event", f"dptui has no bound for {class_name}")
    if count < 0 or count % 1:
        raise _build_event_error(event, f"its count must be a non-negative integer, not {count}")
    releases = list(_CONVERTERS[class_name](event, int(count), context)) if count else []
    _check_release_count(event, len(releases))
    return releases


def _check_release_count(event: Any, release_count: int) -> None:
    if release_count > _MAX_EVENT_RELEASES:
        raise _build_event_error(
            event, f"it expands to more than {_MAX_EVENT_RELEASES:,} distinct releases"
        )


def _build_event_error(event: Any, reason: str) -> InputError:
    return InputError.for_key("event", f"cannot charge this {type(event).__name__}: {reason}")


# Single mechanisms


def _get_sensitivity(context: EventContext) -> int:
    """These events bound each value's norm by 1, so replacing a value changes the sum by 2."""
    return 2 if context.adjacency == REPLACE else 1


def _build_noise_releases(
    mechanism: str, key: str, noise: Any, count: int, **keys: object
) -> list[ReleaseKeys]:
    if noise == math.inf or keys.get("sensitivity") == 0:
        return []
    return [{"mechanism": mechanism, key: noise, **keys, "count": count} if noise else NOT_PRIVATE]


def _build_guarantee_releases(
    mechanism: str, key: str, amount: float | Fraction, count: int
) -> list[ReleaseKeys]:
    if amount == math.inf:
        return [NOT_PRIVATE]
    return [{"mechanism": mechanism, key: amount, "count": count}] if amount else []


def _convert_gaussian(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    sigma = event.noise_multiplier
    return _build_noise_releases(
        "gaussian", "sigma", sigma, count, sensitivity=_get_sensitivity(context)
    )


def _convert_laplace(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    scale = event.noise_multiplier
    return _build_noise_releases(
        "laplace", "scale", scale, count, sensitivity=_get_sensitivity(context)
    )


def _convert_discrete_laplace(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    decay, sensitivity = event.noise_parameter, event.sensitivity * _get_sensitivity(context)
    if not decay:  # the scale is infinite, but dp-accounting reads this as no noise
        return [NOT_PRIVATE]
    scale = 0 if decay == math.inf else 1 / parse_number(decay)
    return _build_noise_releases("discrete-laplace", "scale", scale, count, sensitivity=sensitivity)


def _convert_discrete_gaussian(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    return _build_noise_releases(
        "discrete-gaussian", "sigma", event.sigma, count, sensitivity=event.sensitivity
    )


def _convert_epsilon_delta(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    if event.epsilon == math.inf or event.delta == 1:
        return [NOT_PRIVATE]
    return [{"epsilon": event.epsilon, "delta": event.delta, "count": count}]


def _convert_zcdp(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    """A Rényi divergence of ξ + ρα is at most (ξ + ρ)α. If ρ is 0, the event is pure ξ-DP."""
    if not event.rho:
        return _build_guarantee_releases("declared", "epsilon", event.xi, count)
    rho = math.nextafter(event.rho + event.xi, math.inf) if event.xi else event.rho
    return _build_guarantee_releases("declared", "rho", rho, count)


def _convert_randomized_response(
    event: Any, count: int, context: EventContext
) -> list[ReleaseKeys]:
    probability, categories = event.noise_parameter, event.num_buckets
    if categories == 1 or probability == 1:
        # The reports are independent of the data, but their number still reveals membership.
        return [NOT_PRIVATE] if context.adjacency == ADD_REMOVE else []
    if not probability:
        return [NOT_PRIVATE]
    epsilon = round_up(math.log1p(categories * (1 - probability) / probability) * (1 + 1e-12))
    keys = {"mechanism": "randomized-response", "epsilon": epsilon, "categories": categories}
    return [keys | {"count": count}]


def _convert_gaussian_mixture(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    """Convert a binomial mixture to a Poisson sample of several records.

    Any other mixture is charged as one record that, if sampled, has the maximum sensitivity.
    """
    if context.adjacency == REPLACE:
        raise _build_event_error(
            event, "it describes a record that is added or removed, not replaced"
        )
    pairs = zip(map(float, event.sensitivities), map(float, event.sampling_probs), strict=True)
    components = sorted(
        (shift, probability) for shift, probability in pairs if shift and probability
    )
    if not components or event.standard_deviation == math.inf:
        return []
    sigma, record_sensitivity = (
        parse_number(event.standard_deviation),
        parse_number(components[-1][0]),
    )
    keys: ReleaseKeys = {
        "sampling_rate": min(math.fsum(probability for _, probability in components), 1)
    }
    if len(components) > 1 and (rate := _fit_binomial_rate(components)):
        record_sensitivity /= len(components)
        keys = {"sampling_rate": rate, "appearances": len(components) * context.dataset.appearances}
    elif len(components) > 1:
        keys["note"] = "A mixture, charged at its largest sensitivity."
    return _build_dp_sgd_releases(sigma / record_sensitivity, "poisson", steps=count, **keys)


def _fit_binomial_rate(components: list[tuple[float, float]]) -> float | None:
    """Return the rate if the (sensitivity, probability) `components` are binomial, else None.

    The rate is increased by more than the tolerance of the comparison.
    """
    record_count, max_sensitivity = len(components), components[-1][0]
    rate = math.fsum(shift * probability for shift, probability in components) / max_sensitivity
    is_binomial = record_count <= 1000 and all(
        math.isclose(shift * record_count, max_sensitivity * n, rel_tol=1e-15)
        and math.isclose(
            probability, math.comb(record_count, n) * rate**n * (1 - rate) ** (record_count - n)
        )
        for n, (shift, probability) in enumerate(components, 1)
    )
    return min(rate * (1 + 1e-7), 1) if is_binomial else None


# Training


def _build_dp_sgd_releases(noise: Any, batches: str, **keys: object) -> list[ReleaseKeys]:
    return _build_noise_releases("dp-sgd", "noise_multiplier", noise, 1, batches=batches, **keys)


def _merge_gaussian_noise(releases: list[ReleaseKeys]) -> Any | None:
    """Return the noise multiplier of `releases` composed, or None unless all are Gaussian."""
    signatures = {(keys.get("mechanism"), keys.keys() == _PLAIN_GAUSSIAN_KEYS) for keys in releases}
    if signatures != {("gaussian", True)}:
        return None
    if len(releases) == 1 and releases[0]["count"] == 1:
        return releases[0]["sigma"]
    precision = sum(keys["count"] / parse_number(keys["sigma"]) ** 2 for keys in releases)
    return sqrt_decimal_down(1 / Fraction(precision), 12)


def _convert_batched_gaussian(
    event: Any, context: EventContext, batches: str, **keys: object
) -> list[ReleaseKeys]:
    inner_releases = convert_event(event.event, 1, context)
    if not inner_releases or NOT_PRIVATE in inner_releases:
        return inner_releases
    if (noise := _merge_gaussian_noise(inner_releases)) is None:
        raise _build_event_error(event, "its inner event must be Gaussian")
    return _build_dp_sgd_releases(noise, batches, **keys)


def _convert_sampled_without_replacement(
    event: Any, count: int, context: EventContext
) -> list[ReleaseKeys]:
    if not event.sample_size:
        return []
    batch_keys = {"batch_size": event.sample_size, "records": event.source_dataset_size}
    return _convert_batched_gaussian(event, context, "fixed-size", steps=count, **batch_keys)


def _convert_truncated_gaussian(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    batch_keys = {
        "sampling_rate": event.sampling_probability,
        "records": event.dataset_size,
        "max_batch_size": event.truncated_batch_size,
    }
    if not all(batch_keys.values()):
        return []
    return _build_dp_sgd_releases(event.noise_multiplier, "poisson", steps=count, **batch_keys)


def _convert_random_allocation(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    """k of t steps cost at most k epochs of ⌊t/k⌋ steps (Feldman and Shenfeld 2026)."""
    if not (epochs := event.num_selected):
        return []
    rate = Fraction(1, event.num_steps // epochs)
    return _convert_batched_gaussian(
        event, context, "balls-in-bins", sampling_rate=rate, epochs=epochs * count
    )


def _convert_tree_aggregation(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    """A record is in only one of the trees, so the tree with the most steps bounds the cost."""
    step_counts = event.step_counts
    steps = max(step_counts) if hasattr(step_counts, "__iter__") else step_counts
    noise, keys = event.noise_multiplier, {"steps": steps, "participations": 1}
    return (
        _build_noise_releases("dp-ftrl", "noise_multiplier", noise, count, **keys) if steps else []
    )


# Composite events


def _convert_composed(event: Any, count: int, context: EventContext) -> Iterator[ReleaseKeys]:
    """Merge identical training steps into one run, and identical releases into one count."""
    totals: Counter[tuple[str, tuple[tuple[str, Any], ...]]] = Counter()
    for child in event.events:
        for keys in convert_event(child, count, context):
            is_training_run = keys.get("batches") and "steps" in keys and "trials" not in keys
            additive_key = "steps" if is_training_run and keys["count"] == 1 else "count"
            totals[
                additive_key, tuple(item for item in keys.items() if item[0] != additive_key)
            ] += keys[additive_key]
    for (additive_key, other_items), total in totals.items():
        yield {**dict(other_items), additive_key: total}


def _convert_parallel_composed(
    event: Any, count: int, context: EventContext
) -> Iterator[ReleaseKeys]:
    """Give each repetition its own partition, because it may divide the records differently."""
    branches = [convert_event(branch, 1, context) for branch in event.events]
    if any(NOT_PRIVATE in branch for branch in branches):
        yield NOT_PRIVATE
    elif context.adjacency != REPLACE and all(branch == branches[0] for branch in branches):
        for branch in event.events[:1]:
            yield from convert_event(branch, count, context)
    else:
        _check_release_count(event, count * sum(map(len, branches)))
        for _ in range(count):
            partition = context.generate_name("parallel")
            for branch_number, branch in enumerate(event.events, 1):
                for keys in convert_event(branch, 1, context):
                    yield nest_in_part(f"{partition}/{branch_number}", keys)


def nest_in_part(part: str, keys: ReleaseKeys) -> ReleaseKeys:
    """Return `keys` with `part` prefixed to its own part, if it has one."""
    return keys | {"part": f"{part}/{keys['part']}" if "part" in keys else part}


def _group_queries(keys: ReleaseKeys, count: int) -> ReleaseKeys:
    """Return `keys` with its queries grouped into one release, which is repeated `count` times."""
    return keys | ({"together": keys["count"]} if keys["count"] > 1 else {}) | {"count": count}


def _convert_poisson_sampled(
    event: Any, count: int, context: EventContext
) -> Iterator[ReleaseKeys]:
    rate, inner_event = parse_number(event.sampling_probability), event.event
    while type(inner_event) is type(event):
        rate, inner_event = rate * parse_number(inner_event.sampling_probability), inner_event.event
    releases = convert_event(inner_event, 1, context) if rate else []
    if not releases or NOT_PRIVATE in releases:
        yield from releases
    elif (noise := _merge_gaussian_noise(releases)) is not None:
        yield from _build_dp_sgd_releases(noise, "poisson", sampling_rate=rate, steps=count)
    elif any(_NON_AMPLIFIABLE_KEYS & keys.keys() for keys in releases):
        note = {"note": "Charged with no discount for the Poisson sample around it."}
        yield from (keys | note for keys in convert_event(inner_event, count, context))
    elif len(releases) == 1:
        yield _group_queries(releases[0], count) | {"sampling_rate": rate, "sample": "fresh"}
    else:
        _check_release_count(event, count * len(releases))
        for _ in range(count):
            sample = {"sampling_rate": rate, "sample": context.generate_name("sample")}
            yield from (keys | sample for keys in convert_event(inner_event, 1, context))


def _convert_repeat_and_select(event: Any, count: int, context: EventContext) -> list[ReleaseKeys]:
    if event.shape not in _TRIAL_DISTRIBUTION_BY_SHAPE:
        raise _build_event_error(event, f"its shape must be 0, 1 or infinity, not {event.shape}")
    trial_releases = convert_event(event.event, 1, context)
    if not trial_releases or NOT_PRIVATE in trial_releases:
        return trial_releases
    if len(trial_releases) > 1 and (noise := _merge_gaussian_noise(trial_releases)) is not None:
        trial_releases = [trial_releases[0] | {"sigma": noise, "count": 1}]
    keys, *other_releases = trial_releases
    if other_releases or keys.keys() & {
        "trials",
        "sample",
    }:  # all trials would share one sample
        raise _build_event_error(
            event, "each trial must be one training run, or one release with no sample"
        )
    trial_keys = {"trials": event.mean, "trials_drawn": _TRIAL_DISTRIBUTION_BY_SHAPE[event.shape]}
    return [_group_queries(keys, count) | trial_keys]


_CONVERTERS: dict[
    str, Callable[[Any, int, EventContext], list[ReleaseKeys] | Iterator[ReleaseKeys]]
] = {
    "NoOpDpEvent": lambda *_: [],
    "NonPrivateDpEvent": lambda *_: [NOT_PRIVATE],
    "EpsilonDeltaDpEvent": _convert_epsilon_delta,
    "ZCDpEvent": _convert_zcdp,
    "GaussianDpEvent": _convert_gaussian,
    "LaplaceDpEvent": _convert_laplace,
    "DiscreteGaussianDpEvent": _convert_discrete_gaussian,
    "DiscreteLaplaceDpEvent": _convert_discrete_laplace,
    "ExponentialMechanismDpEvent": lambda event, count, _: _build_guarantee_releases(
        "exponential", "epsilon", event.epsilon, count
    ),
    "PermuteAndFlipDpEvent": lambda event, count, _: _build_guarantee_releases(
        "permute-and-flip", "epsilon", event.epsilon, count
    ),
    "RandomizedResponseDpEvent": _convert_randomized_response,
    "MixtureOfGaussiansDpEvent": _convert_gaussian_mixture,
    "SampledWithoutReplacementDpEvent": _convert_sampled_without_replacement,
    "TruncatedSubsampledGaussianDpEvent": _convert_truncated_gaussian,
    "RandomAllocationDpEvent": _convert_random_allocation,
    "SingleEpochTreeAggregationDpEvent": _convert_tree_aggregation,
    "SelfComposedDpEvent": lambda event, count, context: convert_event(
        event.event, count * event.count, context
    ),
    "ComposedDpEvent": _convert_composed,
    "ParallelComposedDpEvent": _convert_parallel_composed,
    "PoissonSampledDpEvent": _convert_poisson_sampled,
    "RepeatAndSelectDpEvent": _convert_repeat_and_select,
}
