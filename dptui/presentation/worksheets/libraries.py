"""Converts a calibration to the parameters of other libraries, rounded towards more noise.

Each call is printed as Python that the library accepts unchanged. `make interop` runs them.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE, ZERO_OUT
from dptui.mechanisms.batches import BALLS_IN_BINS, FIXED_SIZE, POISSON, SHUFFLED
from dptui.mechanisms.dp_sgd import DpSgdMechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.planning.calibrator.inputs import AMPLIFIER_KEYS
from dptui.planning.calibrator.result import Calibration
from dptui.presentation.blocks import Block, Heading, KeyValueList, Note
from dptui.values.formatting import pluralize
from dptui.values.numbers import format_exact
from dptui.values.rounding import round_down, round_up

type LibraryCall = tuple[str, dict[str, str]]
"""A library's function or class, and its arguments. "in a …" wraps the call before it."""

_SIGNIFICANT_DIGITS = 7
_TRAINING_WRAPPER_KEYS = ("trials",)
_NEIGHBORING_RELATIONS = {
    ADD_REMOVE: "ADD_OR_REMOVE_ONE",
    ZERO_OUT: "REPLACE_SPECIAL",
    REPLACE: "REPLACE_ONE",
}


def _format_upper_bound(number: Fraction) -> str:
    return format_exact(round_up(number, _SIGNIFICANT_DIGITS))


def _format_lower_bound(number: Fraction) -> str:
    return format_exact(round_down(number, _SIGNIFICANT_DIGITS))


def _get_noise_scale(calibration: Calibration) -> Fraction:
    assert calibration.width is not None
    return calibration.width


def _build_opendp_call(noise: str, scale: str, calibration: Calibration) -> LibraryCall:
    domain = ", integers" if calibration.noise and calibration.noise.is_discrete else ""
    if calibration.threshold is None:
        return f"OpenDP make_{noise}{domain}", {"scale": scale}
    return f"OpenDP make_{noise}_threshold{domain}", {
        "scale": scale,
        **_build_threshold_argument(calibration),
    }


def _build_threshold_argument(calibration: Calibration) -> dict[str, str]:
    assert calibration.threshold and calibration.threshold.threshold and calibration.noise
    threshold = calibration.threshold.threshold
    return {
        "threshold": str(math.ceil(threshold))
        if calibration.noise.is_discrete
        else format_exact(threshold)
    }


def _format_noise_scale(calibration: Calibration) -> str:
    """Format the noise scale: exact with a threshold, where more noise releases more keys."""
    return (format_exact if calibration.threshold else _format_upper_bound)(
        _get_noise_scale(calibration)
    )


def _get_adjacency(calibration: Calibration) -> str:
    return calibration.request.dataset.adjacency


def _get_norm_bound(calibration: Calibration) -> Fraction:
    """Return the per-record norm bound that dp-accounting and Opacus take.

    Under replace adjacency the sensitivity is twice this bound.
    """
    return calibration.sensitivity / (2 if _get_adjacency(calibration) == REPLACE else 1)


def _build_accountant_call(accountant_type: str, adjacency: str) -> LibraryCall:
    relation = f"NeighboringRelation.{_NEIGHBORING_RELATIONS[adjacency]}"
    return f"for its {accountant_type}Accountant", {"neighboring_relation": relation}


def _build_laplace_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    adjacency, multiplier = (
        _get_adjacency(calibration),
        _get_noise_scale(calibration) / _get_norm_bound(calibration),
    )
    yield _build_opendp_call("laplace", _format_noise_scale(calibration), calibration)
    yield "Tumult AddLaplaceNoise", {"scale": _format_noise_scale(calibration)}
    yield "dp-accounting LaplaceDpEvent", {"noise_multiplier": _format_upper_bound(multiplier)}
    yield _build_accountant_call("Rdp" if adjacency == REPLACE else "PLD", adjacency)


def _build_discrete_laplace_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    alpha, adjacency = _format_noise_scale(calibration), _get_adjacency(calibration)
    yield _build_opendp_call("laplace", alpha, calibration)
    # Above sensitivity 1, Tumult's partition selection derives a far larger δ by group privacy.
    if calibration.threshold and calibration.sensitivity == 1:
        yield (
            "Tumult GeometricPartitionSelection",
            {"alpha": alpha, **_build_threshold_argument(calibration)},
        )
    else:
        yield "Tumult AddGeometricNoise", {"alpha": alpha}
    if adjacency != REPLACE:  # no dp-accounting accountant supports this event under replace
        decay, shift = (
            _format_lower_bound(1 / _get_noise_scale(calibration)),
            str(math.ceil(calibration.sensitivity)),
        )
        yield (
            "dp-accounting DiscreteLaplaceDpEvent",
            {"noise_parameter": decay, "sensitivity": shift},
        )
        yield _build_accountant_call("PLD", adjacency)


def _build_gaussian_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    sigma, norm = _get_noise_scale(calibration), _get_norm_bound(calibration)
    yield _build_opendp_call("gaussian", _format_noise_scale(calibration), calibration)
    variance = (format_exact if calibration.threshold else _format_upper_bound)(sigma * sigma)
    yield "Tumult AddGaussianNoise", {"sigma_squared": variance}
    noise = {"noise_multiplier": _format_upper_bound(sigma / norm)}
    yield "dp-accounting GaussianDpEvent", noise
    yield _build_accountant_call("PLD", _get_adjacency(calibration))
    yield "Opacus make_private", {**noise, "max_grad_norm": _format_upper_bound(norm)}


def _build_discrete_gaussian_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    sigma, sensitivity = _get_noise_scale(calibration), calibration.sensitivity
    # Exact, since this privacy profile is not monotone in σ.
    yield _build_opendp_call("gaussian", format_exact(sigma), calibration)
    yield "Tumult AddDiscreteGaussianNoise", {"sigma_squared": format_exact(sigma * sigma)}
    arguments = {"sigma": format_exact(sigma), "sensitivity": _format_upper_bound(sensitivity)}
    yield "dp-accounting DiscreteGaussianDpEvent", arguments
    yield _build_accountant_call("Rdp", _get_adjacency(calibration))


def _build_exponential_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    # Under MaxDivergence OpenDP runs permute-and-flip, which costs more in ρ.
    yield (
        "OpenDP make_noisy_max, under zCDP",
        {"scale": _format_upper_bound(_get_noise_scale(calibration))},
    )
    yield from _build_pure_dp_calls("ExponentialMechanismDpEvent", calibration)


def _build_permute_and_flip_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    yield (
        "OpenDP make_noisy_max, under pure DP",
        {"scale": _format_upper_bound(_get_noise_scale(calibration))},
    )
    # PermuteAndFlipDpEvent assumes the Laplace privacy profile, for which no proof is known.
    yield from _build_pure_dp_calls("EpsilonDeltaDpEvent", calibration, delta="0")


def _build_pure_dp_calls(
    event: str, calibration: Calibration, **extra_arguments: str
) -> Iterator[LibraryCall]:
    epsilon = calibration.query_mechanism.innermost.get_guarantee(REPLACE).epsilon
    yield f"dp-accounting {event}", {"epsilon": _format_upper_bound(epsilon), **extra_arguments}
    yield _build_accountant_call("PLD", _get_adjacency(calibration))


def _build_randomized_response_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    assert calibration.randomized_response
    rate, categories = _get_noise_scale(calibration), calibration.randomized_response.categories
    truth_probability = max(
        round_down(1 - rate + rate / categories, _SIGNIFICANT_DIGITS), Fraction(1, categories)
    )
    yield "OpenDP make_randomized_response", {"prob": format_exact(truth_probability)}
    arguments = {"noise_parameter": _format_upper_bound(rate), "num_buckets": str(categories)}
    yield "dp-accounting RandomizedResponseDpEvent", arguments
    yield _build_accountant_call("PLD", REPLACE)


def _build_dp_ftrl_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    is_single_epoch = calibration.query_mechanism.innermost.values().get("participations", 1) == 1
    if is_single_epoch and _get_adjacency(calibration) == ZERO_OUT:
        noise, steps = (
            _format_upper_bound(calibration.query_mechanism.noise_level),
            str(calibration.steps),
        )
        arguments = {"noise_multiplier": noise, "step_counts": steps}
        yield "dp-accounting SingleEpochTreeAggregationDpEvent", arguments
        yield _build_accountant_call("Rdp", ZERO_OUT)


def _build_dp_sgd_calls(calibration: Calibration) -> Iterator[LibraryCall]:
    run, adjacency = calibration.training_run, _get_adjacency(calibration)
    assert run
    if _is_supported_by_opacus(run):
        if batch_size := _get_batch_size(run, calibration):
            arguments = {"batch_size": str(batch_size), "shuffle": "True", "drop_last": "False"}
            yield "PyTorch DataLoader", arguments
        elif run.batches == SHUFFLED:
            yield "PyTorch DataLoader", {"shuffle": "True"}
        sampling = {"poisson_sampling": str(run.batches == POISSON)}
        yield (
            "Opacus make_private",
            {"noise_multiplier": _format_upper_bound(run.noise_level), **sampling},
        )
    if events := list(_build_dp_sgd_events(run, adjacency)):
        yield from events
        yield _build_accountant_call("PLD", adjacency)


def _build_dp_sgd_events(run: DpSgdMechanism, adjacency: str) -> Iterator[LibraryCall]:
    noise, rate = run.noise_level, {"sampling_probability": format_exact(run.group_sampling_rate)}
    count = -(-run.total_steps // run.bands)
    if max_batch_size := run.values().get("max_batch_size"):
        sizes = {"dataset_size": str(run.records), "truncated_batch_size": str(max_batch_size)}
        arguments = {"noise_multiplier": _format_upper_bound(noise), **rate, **sizes}
        yield "dp-accounting TruncatedSubsampledGaussianDpEvent", arguments
    elif run.batches == POISSON or (run.batches == FIXED_SIZE and adjacency == ADD_REMOVE):
        # In a batch of fixed size a record displaces another, which doubles its effect.
        multiplier = _format_upper_bound(noise if run.batches == POISSON else noise / 2)
        yield "dp-accounting GaussianDpEvent", {"noise_multiplier": multiplier}
        yield "in a PoissonSampledDpEvent", rate
    elif run.batches == BALLS_IN_BINS and adjacency != REPLACE:
        bin_count, count = str(run.phases[0].steps_per_epoch), run.started_epoch_count
        yield "dp-accounting GaussianDpEvent", {"noise_multiplier": _format_upper_bound(noise)}
        yield "in a RandomAllocationDpEvent", {"num_selected": "1", "num_steps": bin_count}
    else:
        return
    yield "in a SelfComposedDpEvent", {"count": str(count)}


def _is_supported_by_opacus(run: DpSgdMechanism) -> bool:
    has_basic_options = not run.values().keys() & {"bands", "max_batch_size"}
    return has_basic_options and run.batches in (POISSON, SHUFFLED)


def _get_record_count(run: DpSgdMechanism, calibration: Calibration) -> int:
    return run.records or calibration.request.records or 0


def _get_batch_size(run: DpSgdMechanism, calibration: Calibration) -> int:
    return math.floor(run.rate * _get_record_count(run, calibration))


def _format_opacus_notes(run: DpSgdMechanism, calibration: Calibration) -> Iterator[str]:
    """Yield notes on how Opacus samples the batches of `run`.

    Opacus derives its sampling rate from the length of the data loader, not from the batch size.
    """
    if not _is_supported_by_opacus(run):
        yield "Opacus cannot draw batches this way."
        return
    if run.batches == SHUFFLED:
        epoch_text = pluralize(run.started_epoch_count, "epoch")
        yield f"Stop after {epoch_text}, counting any that is cut short."
        yield "Opacus reports ε as if batches were Poisson-sampled; keep the one here."
        return
    record_count, batch_size = (
        _get_record_count(run, calibration),
        _get_batch_size(run, calibration),
    )
    batch_count = math.ceil(Fraction(record_count, batch_size) if batch_size else 1 / run.rate)
    steps_per_epoch = int(1 / (1 / batch_count))  # Opacus's float arithmetic, which can lose a step
    prefix = (
        f"With {batch_count:,} batches in the data loader,"
        if batch_size
        else f"Give the data loader {batch_count:,} batches:"
    )
    step_text = pluralize(steps_per_epoch, "step")
    yield f"{prefix} Opacus samples at 1/{batch_count} and takes {step_text} an epoch."
    epochs, extra_steps = divmod(run.total_steps, steps_per_epoch)
    duration_parts = [
        pluralize(n, unit) for n, unit in ((epochs, "epoch"), (extra_steps, "step")) if n
    ]
    yield f"Stop after step {run.total_steps:,}, which is {' and '.join(duration_parts)}."
    if batch_size and record_count % batch_size:
        full_batch_count = record_count // batch_size
        yield f"drop_last=True would raise the rate to 1/{full_batch_count}, and ε with it."


_CALL_BUILDERS: dict[str, Callable[[Calibration], Iterator[LibraryCall]]] = {
    "laplace": _build_laplace_calls,
    "discrete-laplace": _build_discrete_laplace_calls,
    "gaussian": _build_gaussian_calls,
    "discrete-gaussian": _build_discrete_gaussian_calls,
    "exponential": _build_exponential_calls,
    "permute-and-flip": _build_permute_and_flip_calls,
    "randomized-response": _build_randomized_response_calls,
    "dp-sgd": _build_dp_sgd_calls,
    "dp-ftrl": _build_dp_ftrl_calls,
}


def build_library_calls(calibration: Calibration) -> list[LibraryCall]:
    """Return the equivalent library calls for one query or one training run."""
    build_calls = _CALL_BUILDERS.get(calibration.request.kind.name)
    return list(build_calls(calibration)) if build_calls else []


def build_library_view(calibration: Calibration) -> Iterator[Block]:
    if not (calls := build_library_calls(calibration)):
        return
    result_noun = calibration.query_mechanism.innermost.result_noun
    yield Heading(f"In other libraries, for each {result_noun}")
    lines = []
    for name, arguments in calls:
        lines += [name, *(_format_argument(name, key, value) for key, value in arguments.items())]
    yield KeyValueList([(line, "") for line in lines])
    if caveats := " ".join(_format_caveats(calibration)):
        yield Note(caveats, "muted")


def _format_argument(call: str, key: str, value: str) -> str:
    is_quoted = call.startswith("Tumult") and key != "threshold"  # Tumult rejects floats
    return f'  {key}="{value}"' if is_quoted else f"  {key}={value}"


def _format_caveats(calibration: Calibration) -> Iterator[str]:
    request, run = calibration.request, calibration.training_run
    if calibration.threshold:
        yield "Where a call takes no threshold, apply it yourself, and add its δ."
        if calibration.threshold.noise_distribution.is_discrete:
            yield "OpenDP drops a cell at exactly the threshold, and so reports a smaller δ."
    elif issubclass(request.kind, GaussianMechanism):
        yield "OpenDP and Tumult account in ρ, which may convert to a larger ε."
    if run:
        yield from _format_opacus_notes(run, calibration)
    if _get_adjacency(calibration) == REPLACE and (
        _is_supported_by_opacus(run) if run else request.kind is GaussianMechanism
    ):
        yield "Opacus assumes add-remove adjacency, and so reports a smaller ε."
    if not request.parameters.keys().isdisjoint(_TRAINING_WRAPPER_KEYS if run else AMPLIFIER_KEYS):
        yield "These leave out any sample, trials or shuffling around it."
