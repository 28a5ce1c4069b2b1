"""Exact and upward-rounded arithmetic on the additive summaries (ε, δ), ρ and μ²."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple

from dptui.numerics.gaussian import convert_pure_epsilon_to_mu
from dptui.numerics.sampling import compute_amplified_epsilon
from dptui.values.rounding import Real, to_float_up

ZERO = Fraction(0)
_MARGIN = 1 + 1e-14

type Cumulant = Callable[[float], float]
"""An upper bound on K(λ) = ln E[e^λL] for a loss L: λ times the divergence of order 1 + λ."""


class DpGuarantee(NamedTuple):
    epsilon: Fraction
    delta: Fraction

    def amplify_by_sampling(self, rate: Fraction) -> DpGuarantee:
        """Return the guarantee after Poisson subsampling at `rate`."""
        epsilon, float_rate = to_float_up(self.epsilon), to_float_up(rate)
        if epsilon > 1e300:
            return DpGuarantee(self.epsilon, self.delta * rate)
        amplified_epsilon = Fraction(compute_amplified_epsilon(epsilon, float_rate, _MARGIN))
        return DpGuarantee(min(self.epsilon, amplified_epsilon), self.delta * rate)

    def apply_group_privacy(self, group_size: int) -> DpGuarantee:
        """Return (kε, δ(e^kε − 1)/(e^ε − 1)) for k = `group_size`, with δ capped at 1."""
        if group_size == 1:
            return self
        if not self.delta or not self.epsilon:
            return DpGuarantee(self.epsilon * group_size, min(self.delta * group_size, Fraction(1)))
        epsilon = to_float_up(self.epsilon)
        growth = math.exp(min((group_size - 1) * epsilon, 690))
        growth *= math.expm1(-group_size * epsilon) / math.expm1(-epsilon) * (1 + 1e-12)
        return DpGuarantee(
            self.epsilon * group_size, min(self.delta * Fraction(growth), Fraction(1))
        )


class UnsupportedBoundError(Exception):
    """The privacy loss has no bound in the requested privacy measure."""


def to_exact_fraction(amount: Real) -> Fraction:
    return amount if type(amount) is Fraction else Fraction(amount)


def convert_pure_dp_to_rho(epsilon: Fraction) -> Fraction:
    """Return ρ = ε·tanh(ε/2), attained by binary randomized response (arXiv 2510.25746)."""
    float_epsilon = to_float_up(epsilon)
    if not 1e-6 < float_epsilon < 30:
        return min(epsilon * epsilon / 2, epsilon)
    return Fraction(float_epsilon * math.tanh(float_epsilon / 2) * _MARGIN)


def convert_pure_dp_to_mu_squared(epsilon: Fraction) -> Fraction:
    mu = convert_pure_epsilon_to_mu(to_float_up(epsilon))
    return Fraction(mu) ** 2 if mu < math.inf else 8 * epsilon


_MAX_DENOMINATOR_BITS = 7_000
_ROUNDING_DENOMINATOR = 2**1_500


def add_fractions(total: Fraction, amount: Fraction) -> Fraction:
    """Return `total + amount`, rounded up if the denominator exceeds `_MAX_DENOMINATOR_BITS`."""
    total += amount
    if total.denominator.bit_length() > _MAX_DENOMINATOR_BITS:
        return Fraction(math.ceil(total * _ROUNDING_DENOMINATOR), _ROUNDING_DENOMINATOR)
    return total


def sum_weighted_fractions(amounts: Iterable[tuple[Fraction, int]]) -> Fraction:
    """Return the sum of `amount * count` over `amounts`, rounded up as in `add_fractions`.

    Numerators are summed per denominator, which is much faster than adding fractions.
    """
    numerators: dict[int, int] = defaultdict(int)
    for amount, count in amounts:
        numerator, denominator = amount.as_integer_ratio()
        numerators[denominator] += numerator * count
    common_denominator = 1
    for denominator in numerators:
        common_denominator = math.lcm(common_denominator, denominator)
        if common_denominator.bit_length() > _MAX_DENOMINATOR_BITS:
            common_denominator = _ROUNDING_DENOMINATOR
            break
    return Fraction(
        sum(
            -(-numerator * common_denominator // denominator)
            for denominator, numerator in numerators.items()
        ),
        common_denominator,
    )


def round_up_to_bits(number: float, bits: int) -> float:
    if number > 1e300:
        return number
    mantissa, exponent = math.frexp(number)
    return math.ldexp(math.ceil(mantissa * (1 << bits)), exponent - bits)
