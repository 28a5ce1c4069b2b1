"""Converts an OpenDP measurement to the keys of a release by evaluating its privacy map."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import opendp.prelude as dp

from dptui.adapters.opendp_thresholds import correct_threshold_delta
from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE
from dptui.model.dataset import Dataset
from dptui.numerics.concentrated import convert_renyi_to_epsilon
from dptui.values.errors import InputError
from dptui.values.numbers import parse_number
from dptui.values.rounding import to_float_down

_INSERT_DELETE_METRICS = ("SymmetricDistance", "InsertDeleteDistance", "SymmetricIdDistance")
_CHANGE_ONE_METRICS = ("ChangeOneDistance", "HammingDistance", "ChangeOneIdDistance")
_LOCAL_METRIC = "DiscreteDistance"
_AGGREGATE_METRICS = (
    *("AbsoluteDistance", "L1Distance", "L2Distance"),
    *("LInfDistance", "L01InfDistance", "L02InfDistance"),
)
_RENYI_ORDERS_MINUS_ONE = [2 ** (step / 8) for step in range(-40, 113)]
_RECORD_SPLITTING_KEYS = {"part", "disjoint", "sample", "appearances"}
_DECLARE_COST_HINT = "record its cost with `epsilon` or `rho`"


def convert_measurement(
    source: Any, d_in: Any, caller_keys: Mapping[str, object], dataset: Dataset
) -> dict[str, object]:
    """Return the privacy parameters of `source` as release keys.

    Args:
        source: An OpenDP `Measurement`, a `Context`, or a query of a `Context`.
        d_in: The input distance, or None to use that of the `Context` or query.
        caller_keys: The other keys of the spend, such as `delta` and `part`.
        dataset: The session's dataset. `d_in` must cover one record under its adjacency.

    Raises:
        InputError: `source` is unsupported or not private, or `d_in` or `delta` is invalid.
    """
    try:
        measurement, d_in = _resolve_measurement(source, d_in)
        d_in = int(d_in) if isinstance(d_in, Integral) else d_in
        record_count = _count_covered_records(measurement, d_in, dataset.adjacency)
        keys = _evaluate_privacy_map(measurement, d_in, caller_keys.get("delta"))
    except (dp.OpenDPException, TypeError, ValueError) as error:
        reason = " ".join(str(getattr(error, "message", None) or error).split())
        raise InputError.for_key(
            "measurement", f"OpenDP could not evaluate its privacy map: {reason}"
        ) from error
    if math.inf in keys.values():
        raise InputError.for_key("measurement", "is not private: its privacy map gives infinity")
    # The map covers `record_count` records of a privacy unit, unless other keys split them up.
    if min(record_count, dataset.appearances) > 1 and _RECORD_SPLITTING_KEYS.isdisjoint(
        caller_keys
    ):
        keys["appearances"] = math.ceil(dataset.appearances / record_count)
    return keys


def _resolve_measurement(source: Any, d_in: Any) -> tuple[Any, Any]:
    source_d_in = None
    if isinstance(source, dp.Context):
        source, source_d_in = source.accountant, source.d_in
    elif hasattr(type(source), "resolve"):
        query = source if isinstance(source, dp.Query) else source._query
        source, source_d_in = source.resolve(), query._d_in
    if not isinstance(source, dp.Measurement):
        class_name = type(source).__name__
        raise InputError.for_key(
            "measurement", f"must be an OpenDP measurement or query, not a {class_name}"
        )
    if d_in is None and source_d_in is None:
        raise InputError.for_key(
            "d_in", "missing; give the maximum input distance for one privacy unit"
        )
    return source, source_d_in if d_in is None else d_in


def _count_covered_records(measurement: Any, d_in: Any, adjacency: str) -> int:
    """Return how many records `d_in` lets differ. Raise InputError unless it covers one."""
    metric = str(measurement.input_metric.type).removeprefix("FrameDistance<").removesuffix(">")
    if metric.startswith(_AGGREGATE_METRICS):
        if 0 in (d_in if isinstance(d_in, Sequence) else [d_in]):
            raise InputError.for_key("d_in", f"{d_in} is too small: a sensitivity must be positive")
        return 1
    record_distance = _get_record_distance(metric, measurement.input_domain, adjacency)
    record_count = min(_list_distance_bounds(d_in), default=0) // record_distance
    if record_count < 1:
        reason = f"under {adjacency} adjacency one record is a distance of {record_distance}"
        raise InputError.for_key("d_in", f"{d_in} is too small: {reason} here")
    # The input of a local mechanism is one record, and its map is constant from a distance of 1.
    return 1 if metric == _LOCAL_METRIC else record_count


def _list_distance_bounds(d_in: Any) -> list[int]:
    """Return each limit in `d_in`: a replaced record can be 2 rows of one group, or in 2 groups."""
    if isinstance(d_in, int):
        return [d_in]
    if not isinstance(d_in, list | tuple) or not all(isinstance(x, dp.polars.Bound) for x in d_in):
        raise TypeError(f"d_in must be an integer or a list of Bound, not {d_in!r}")
    limits = [bound.per_group for bound in d_in]
    # With no `by` there is a single group, so `num_groups` restricts nothing unless it is 0.
    limits += [bound.num_groups for bound in d_in if bound.by or bound.num_groups == 0]
    return [limit for limit in limits if limit is not None]


def _get_record_distance(metric: str, domain: Any, adjacency: str) -> int:
    """Return the distance in `metric` between two datasets that are neighbours in `adjacency`."""
    if metric not in (*_INSERT_DELETE_METRICS, *_CHANGE_ONE_METRICS, _LOCAL_METRIC):
        reason = f"dptui cannot check `d_in` in the metric {metric}"
        raise InputError.for_key("measurement", f"{reason}; {_DECLARE_COST_HINT}")
    is_sized = _is_sized(domain) if metric in _INSERT_DELETE_METRICS else True
    if adjacency == ADD_REMOVE and is_sized is None:
        reason = f"dptui cannot check whether the domain {domain} fixes the number of records"
        fix = f"give its descriptor the attribute `size = None`, or {_DECLARE_COST_HINT}"
        raise InputError.for_key("measurement", f"{reason}; {fix}")
    if adjacency == ADD_REMOVE and is_sized:
        reason = "takes the number of records as public, so it does not hide that one was added"
        raise InputError.for_key("measurement", f"{reason}; it needs replace or zero-out adjacency")
    return (
        2
        if metric in _INSERT_DELETE_METRICS and (is_sized is not False or adjacency == REPLACE)
        else 1
    )


def _is_sized(domain: Any) -> bool | None:
    """Return whether `domain` fixes the number of records, or None if it does not expose that."""
    if isinstance(domain, dp.LazyFrameDomain):
        return bool(domain.get_margin([]).invariant == "lengths")
    if isinstance(domain, dp.SeriesDomain):
        return False
    descriptor = domain.descriptor if isinstance(domain, dp.ExtrinsicDomain) else domain
    if hasattr(descriptor, "size"):
        return descriptor.size is not None
    if type(descriptor).__name__ == "SklearnFitDescriptor":  # row-aligned features and targets
        results = {_is_sized(x) for x in (descriptor.X, descriptor.y) if x is not None}
        return True if True in results else None if None in results else False
    return None


def _evaluate_privacy_map(measurement: Any, d_in: Any, delta: object) -> dict[str, object]:
    measure = str(measurement.output_measure.type)
    base_measure = measure.removeprefix("Approximate<").removesuffix(">")
    cost, map_delta = measurement.map(d_in), 0.0
    if base_measure != measure:
        cost, map_delta = cost
    map_delta = max(map_delta, correct_threshold_delta(measurement, d_in))
    if base_measure == "ZeroConcentratedDivergence":
        return {"rho": cost, "delta": map_delta or None, "at_delta": delta}
    if base_measure == "MaxDivergence":
        if delta is not None:
            raise InputError.for_key("delta", "is set by the measurement's privacy map; remove it")
        return {"epsilon": cost, "delta": map_delta or None}
    if base_measure not in ("SmoothedMaxDivergence", "RenyiDivergence"):
        raise InputError.for_key("measurement", f"dptui has no bound for the measure {measure}")
    if not delta:
        raise InputError.for_key(
            "delta", f"missing; give the δ at which to read this {base_measure} curve"
        )
    target_delta = to_float_down(parse_number(delta))
    if base_measure == "RenyiDivergence":
        epsilon = min(
            convert_renyi_to_epsilon(cost(1 + order_minus_one), order_minus_one, target_delta)
            for order_minus_one in _RENYI_ORDERS_MINUS_ONE
        )
    else:
        epsilon = cost.epsilon(target_delta)
    return {"epsilon": epsilon, "delta": parse_number(delta) + parse_number(map_delta)}
