"""Root finding, integer search and minimization. Each returns a point that it has evaluated."""

import math
from collections.abc import Callable

from dptui.numerics.cancellation import raise_if_cancelled

type ConstraintFunction = Callable[[float], float]
"""Returns a value ≤ 0 at a feasible point, and a value > 0 at an infeasible one."""

_MIN_ARGUMENT, _MAX_ARGUMENT = 1e-300, 1e300


def find_min_feasible(
    constraint: ConstraintFunction, guess: float, tolerance: float = 1e-12
) -> float:
    """Return the minimum x > 0 with `constraint(x)` ≤ 0, or infinity if there is none.

    Args:
        constraint: Must be feasible at every point above a feasible one.
        guess: The positive initial point.
        tolerance: The relative width of the final bracket.
    """
    x, value, factor = guess, constraint(guess), 1.25
    while True:
        next_x = max(x / factor, _MIN_ARGUMENT) if value <= 0 else min(x * factor, _MAX_ARGUMENT)
        if next_x == x:
            return x if value <= 0 else math.inf
        next_value = constraint(next_x)
        if next_value <= 0 < value:
            return _refine_bracket(constraint, next_x, next_value, x, value, tolerance)
        if value <= 0 < next_value:
            return _refine_bracket(constraint, x, value, next_x, next_value, tolerance)
        x, value, factor = next_x, next_value, min(factor * factor, 1e16)


def find_max_feasible(
    constraint: ConstraintFunction, guess: float, tolerance: float = 1e-12
) -> float:
    """Return the maximum x > 0 with `constraint(x)` ≤ 0, or zero if there is none.

    `constraint` must be feasible at every point below a feasible one.
    """
    return 1 / find_min_feasible(lambda inverse: constraint(1 / inverse), 1 / guess, tolerance)


def _refine_bracket(
    constraint: ConstraintFunction,
    feasible: float,
    feasible_value: float,
    infeasible: float,
    infeasible_value: float,
    tolerance: float,
) -> float:
    """Regula falsi in log x with the Illinois rule, bisecting when it stalls."""
    was_feasible, same_side_count = True, 0
    while (width := math.log(feasible / infeasible)) > tolerance:
        raise_if_cancelled()
        spread = infeasible_value - feasible_value
        fraction = (
            infeasible_value / spread if 0 < spread < math.inf and same_side_count < 4 else 0.5
        )
        min_fraction = min(0.5, 0.4 * tolerance / width)
        x = infeasible * math.exp(width * min(max(fraction, min_fraction), 1 - min_fraction))
        value = constraint(x)
        same_side_count = same_side_count + 1 if (value <= 0) == was_feasible else 1
        was_feasible = value <= 0
        damping = 0.5 if same_side_count > 1 else 1.0
        if was_feasible:
            feasible, feasible_value, infeasible_value = x, value, infeasible_value * damping
        else:
            infeasible, infeasible_value, feasible_value = x, value, feasible_value * damping
    return feasible


def find_max_integer(predicate: Callable[[int], bool], upper_bound: int, guess: int = 1) -> int:
    """Return the largest `n` in [0, `upper_bound`] for which `predicate(n)` is true.

    `predicate` must be monotone. It is assumed true at zero, and is not evaluated there.
    """
    low, high, step = 0, upper_bound + 1, 1
    probe = min(max(guess, 1), upper_bound)
    while high - low > 1:
        raise_if_cancelled()
        if predicate(probe):
            low, probe = probe, probe + step
        else:
            high, probe = probe, probe - step
        step *= 2
        if not low < probe < high:
            probe, step = (low + high) // 2, upper_bound
    return low


def find_local_minimum(
    function: Callable[[float], float],
    start: float,
    step: float,
    min_step: float,
    *,
    opportunistic: bool = False,
) -> float:
    """Return a local minimizer of `function`, by compass search.

    Args:
        function: The objective. It returns infinity outside its domain.
        start: The initial point.
        step: The initial distance to the two neighbours. It is halved when neither is lower.
        min_step: The search ends when the step is at most this.
        opportunistic: Whether to skip the right neighbour when the left one is an improvement.
    """
    best, best_value = start, function(start)
    while step > min_step:
        left, right = best - step, best + step
        point, value = left, function(left)
        if not (opportunistic and value < best_value) and (right_value := function(right)) <= value:
            point, value = right, right_value
        if value < best_value:
            best, best_value = point, value
        else:
            step /= 2
    return best
