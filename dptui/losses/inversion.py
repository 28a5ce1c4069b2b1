"""Invert an expensive, approximately power-law ε function in few evaluations."""

import math
from collections.abc import Callable

from dptui.numerics.cancellation import raise_if_cancelled
from dptui.values.rounding import Real, to_float_up

_MAX_STRIDE = 40.0
_DISCONTINUITY_WIDTH = 5e-4
_VALUES_PER_DECADE = 900_000  # the count of six-significant-digit values in a decade
_MAX_DECADES = 120


def find_max_count_within_epsilon(
    compute_epsilon: Callable[[int], Real], budget: Real, max_count: int
) -> int:
    """Return the largest count in `[0, max_count]` verified to have ε at most `budget`.

    The result is within 0.001% of the optimum. A count of zero is not evaluated.
    """
    if max_count < 1:
        return 0
    return _find_last_feasible_index(
        compute_epsilon,
        budget,
        math.log,
        lambda position: int(math.exp(position)),
        first=1,
        last=max_count,
        guess=100,
        slope=0.5,
        tolerance=1e-5,
    )


def find_min_noise_within_epsilon(
    compute_epsilon: Callable[[float], Real], budget: Real, guess: float
) -> float:
    """Return the smallest six-digit noise scale verified to have ε at most `budget`.

    The result is within 0.01% of the optimum, or infinity if no scale is feasible.
    """

    def get_noise(index: int) -> float:
        decade, mantissa_offset = divmod(-index, _VALUES_PER_DECADE)
        return float(f"{100_000 + mantissa_offset}e{decade - 5}")

    def get_index(position: float) -> int:
        decade, rest = divmod(-position / math.log(10), 1)
        return -(int(decade) * _VALUES_PER_DECADE + math.ceil(10 ** (5 + rest)) - 100_000)

    max_index = _MAX_DECADES * _VALUES_PER_DECADE
    index = _find_last_feasible_index(
        lambda index: compute_epsilon(get_noise(index)),
        budget,
        lambda index: -math.log(get_noise(index)),
        get_index,
        first=-max_index,
        last=max_index,
        guess=get_index(-math.log(guess)) if 0 < guess < math.inf else 0,
        slope=1.4,
        tolerance=1e-4,
    )
    return get_noise(index) if index >= -max_index else math.inf


def _find_last_feasible_index(
    compute_epsilon: Callable[[int], Real],
    budget: Real,
    position: Callable[[int], float],
    get_index: Callable[[float], int],
    *,
    first: int,
    last: int,
    guess: int,
    slope: float,
    tolerance: float,
) -> int:
    """Return the largest index verified to be feasible, or `first - 1` if there is none.

    This is a safeguarded secant search. ln ε increases with `position(index)` at about `slope`, and
    `get_index` is the inverse of `position`.
    """
    feasible_index, infeasible_index = first - 1, last + 1
    samples: list[tuple[float, float]] = []
    endpoint_epsilons: dict[bool, float] = {}
    widths = [math.inf] * 4
    probe, stride = min(max(guess, first), last), 1.0
    while True:
        raise_if_cancelled()
        epsilon = compute_epsilon(probe)
        feasible_index, infeasible_index = (
            (probe, infeasible_index) if epsilon <= budget else (feasible_index, probe)
        )
        is_bracketed = feasible_index >= first and infeasible_index <= last
        if infeasible_index - feasible_index == 1 or (
            is_bracketed and position(infeasible_index) - position(feasible_index) <= tolerance
        ):
            return feasible_index
        current_position, next_position = position(probe), None
        endpoint_epsilons[epsilon <= budget] = to_float_up(epsilon)
        if is_bracketed and _is_discontinuity(
            position(infeasible_index) - position(feasible_index),
            endpoint_epsilons[True],
            endpoint_epsilons[False],
        ):
            return feasible_index
        direction = 1 if epsilon <= budget else -1
        if 0 < to_float_up(epsilon) < math.inf and 0 < to_float_up(budget) < math.inf:
            samples.append(
                (current_position, math.log(to_float_up(epsilon)) - math.log(to_float_up(budget)))
            )
            next_position = _estimate_root(samples, slope)
        if next_position is not None and abs(next_position - current_position) < 0.9 * tolerance:
            next_position = (
                current_position + direction * 0.9 * tolerance
            )  # overshoot to close the bracket
        if is_bracketed:
            low, high = position(feasible_index), position(infeasible_index)
            widths.append(high - low)
            if (
                next_position is None
                or not low <= next_position <= high
                or widths[-1] > widths[-4] / 2
            ):
                next_position = (low + high) / 2
        else:
            if next_position is None or (next_position - current_position) * direction < 0:
                next_position, stride = current_position + direction * stride, 2 * stride
            elif len(samples) > 4:  # the secant method converges slowly on a plateau
                next_position, stride = (
                    current_position + (next_position - current_position) * stride,
                    2 * stride,
                )
            next_position = min(
                max(next_position, current_position - _MAX_STRIDE),
                current_position + _MAX_STRIDE,
            )
        probe = min(max(get_index(next_position), feasible_index + 1), infeasible_index - 1)


def _is_discontinuity(width: float, below: float, above: float) -> bool:
    """Whether a narrow bracket contains a jump from a change of grid, which need not be located."""
    return width < _DISCONTINUITY_WIDTH and below * (1 + 4 * width) < above < below * 1.01


def _estimate_root(samples: list[tuple[float, float]], slope: float) -> float | None:
    """Estimate the root from the last two `samples`, or from `slope` if there is only one."""
    position, excess = samples[-1]
    if len(samples) > 1:
        delta_x, delta_y = position - samples[-2][0], excess - samples[-2][1]
        if delta_x * delta_y <= 0:
            return None
        slope = delta_y / delta_x
    return position - excess / slope
