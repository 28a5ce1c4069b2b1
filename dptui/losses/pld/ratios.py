"""The distribution of a likelihood ratio, discretized on a few nodes.

Every divergence is the mean of a convex function of that ratio, so a mean-preserving split of each
mass between its two neighbouring nodes can only raise δ and the cumulants.
"""

from collections.abc import Callable

import numpy as np

from dptui.losses.pld.profiles import FloatArray


def split_masses_onto_nodes(
    values: FloatArray, masses: FloatArray, nodes: FloatArray
) -> FloatArray:
    """Split `masses` at `values` onto the increasing `nodes`, clamping values to their range."""
    positions = np.interp(values, nodes, np.arange(len(nodes), dtype=np.float64))
    below = positions.astype(np.intp)
    raised = (positions - below) * masses
    result = np.bincount(below, masses - raised, len(nodes)).astype(np.float64)
    result[1:] += np.bincount(below, raised, len(nodes))[:-1]
    return result


def build_mean_excess(nodes: FloatArray, masses: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Return a function of `levels` giving E[max(value − level, 0)] without cancellation."""
    above = np.cumsum(masses[::-1])[::-1]
    at_nodes = np.append(np.cumsum((above[1:] * np.diff(nodes))[::-1])[::-1], 0.0)

    def excess(levels: FloatArray) -> FloatArray:
        right = np.minimum(np.searchsorted(nodes, levels), len(nodes) - 1)
        return np.asarray(at_nodes[right] + above[right] * np.maximum(nodes[right] - levels, 0.0))

    return excess
