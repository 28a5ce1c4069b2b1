"""The δ of integer thresholds, which OpenDP understates before version 0.17.

Those versions release a key whose noisy count equals the threshold, but their privacy map covers
only counts that exceed it.
"""

import math
from importlib.metadata import version
from typing import Any

import opendp.prelude as dp

from dptui.values.errors import InputError

_VERSION = version("opendp")
_IS_AFFECTED = tuple(map(int, _VERSION.split(".")[:2])) < (0, 17)


def correct_threshold_delta(measurement: Any, d_in: Any) -> float:
    """Return the δ of the integer threshold in `measurement`, or 0 if its map needs no correction.

    Raise InputError if `measurement` may contain such a threshold and its δ cannot be derived.
    """
    if not _IS_AFFECTED or not _has_failure_probability(measurement, d_in):
        return 0.0
    call = getattr(measurement, "__opendp_dict__", {})  # OpenDP keeps it for serialization
    constructor, arguments = call.get("__function__"), call.get("__kwargs__", {})
    match constructor:
        case "make_chain_mt":
            d_mid = arguments["transformation0"].map(d_in)
            return correct_threshold_delta(arguments["measurement1"], d_mid)
        case "make_chain_pm":
            return correct_threshold_delta(arguments["measurement0"], d_in)
        case "make_zCDP_to_approxDP":  # passes δ through
            return correct_threshold_delta(arguments["measurement"], d_in)
        case "make_fix_delta" if not correct_threshold_delta(arguments["measurement"], d_in):
            return 0.0
        case "make_laplace_threshold" | "make_gaussian_threshold" | "make_noise_threshold":
            if str(measurement.input_metric.type).endswith(("f32>>", "f64>>")):
                return 0.0
            l0, lp, linf = d_in
            if abs(arguments["threshold"]) > linf:  # the map rejects a larger contribution
                # P(linf + noise ≥ threshold) = P(linf + 1 + noise > threshold) for integers.
                return float(measurement.map((l0, lp + 1, linf + 1))[1])
        case _ if isinstance(measurement.input_domain, dp.LazyFrameDomain):
            return 0.0  # Polars queries compare strictly
    raise InputError.for_key(
        "measurement",
        f"OpenDP {_VERSION} understates the δ of an integer threshold, and dptui cannot correct or "
        f"rule that out for {constructor or 'this measurement'}; upgrade to OpenDP 0.17 or later",
    )


def _has_failure_probability(measurement: Any, d_in: Any) -> bool:
    """Return whether δ is positive at every ε, as it is for any measurement with a threshold."""
    measure, cost = str(measurement.output_measure.type), measurement.map(d_in)
    if measure.startswith("Approximate<"):
        cost, delta = cost
        if delta:
            return True
    return "SmoothedMaxDivergence" in measure and bool(cost.delta(math.inf))
