"""Rounding and range checks for computed amounts that are stored in a session."""

from collections.abc import Callable
from fractions import Fraction

from dptui.losses.tree import PrivacyLoss
from dptui.values.errors import InputError
from dptui.values.input_limits import MAX_EXPONENT
from dptui.values.rounding import Real, round_down, round_up
lazy from dptui.losses.composition import tight

MAX_STORABLE_AMOUNT = Fraction(10**MAX_EXPONENT)
MIN_STORABLE_AMOUNT = 1 / MAX_STORABLE_AMOUNT
_MAX_EXACT_DENOMINATOR = 10**12


def simplify_up(amount: Fraction) -> Fraction:
    """Return `amount` if it has a short exact representation, otherwise round it up."""
    return _simplify(amount, round_up)


def simplify_down(amount: Fraction) -> Fraction:
    return _simplify(amount, round_down)


def _simplify(amount: Fraction, round_amount: Callable[[Real], Fraction]) -> Fraction:
    is_simple = (
        amount.denominator <= _MAX_EXACT_DENOMINATOR
        and amount.numerator <= _MAX_EXACT_DENOMINATOR**2
    )
    return amount if is_simple or round_up(amount, 18) == amount else round_amount(amount)


def check_storable_amount(amount: Real, description: str, key: str) -> Fraction:
    """Return `amount`, or raise `InputError` for `key` if it is outside the storable range."""
    if not MIN_STORABLE_AMOUNT <= amount <= MAX_STORABLE_AMOUNT:
        bound = f"above 1e{MAX_EXPONENT}" if amount > 1 else f"below 1e-{MAX_EXPONENT}"
        raise InputError.for_key(key, f"makes {description} {bound}; choose a less extreme value")
    return Fraction(amount)


def require_input(value: Fraction | None, key: str, hint: str = "") -> Fraction:
    if value is None:
        raise InputError.for_key(key, f"missing; {hint}" if hint else "missing")
    return value


def compute_storable_delta(loss: PrivacyLoss, epsilon: Fraction) -> Fraction:
    """Return a storable upper bound on the δ of `loss` at `epsilon`."""
    if (delta := round_up(tight.compute_delta_bound(loss, epsilon))) >= 1:
        raise InputError.for_key(
            "epsilon", "requires δ ≥ 1 at this noise level; raise epsilon or the noise"
        )
    return max(delta, MIN_STORABLE_AMOUNT)
