"""A guarantee without a mechanism, charged as the worst-case mechanism that satisfies it."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from fractions import Fraction

from dptui.losses import tree
from dptui.losses.bounds import DpGuarantee
from dptui.mechanisms.base import (
    CALIBRATION_DIGITS,
    ZERO,
    Mechanism,
    add_failure_probability,
    convert_to_guarantee,
)
from dptui.mechanisms.common_fields import AT_DELTA_FIELD, DELTA_FIELD, EPSILON_FIELD, RHO_FIELD
from dptui.numerics import concentrated, gaussian
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.rounding import round_down, sqrt_decimal_down, to_float_down

MU_FIELD = Field(
    "mu", "Gaussian DP μ", fields.parse_non_negative, "The Gaussian DP guarantee of each query."
)
NOISE_DESCRIPTION_FIELD = Field(
    "noise",
    "Noise description",
    fields.parse_text,
    "Describes the noise of a declared guarantee. It is cleared when the guarantee changes.",
    is_advanced=True,
)
_ROUND_OFF_FACTOR = 1 - 1e-9


@dataclass(frozen=True)
class DeclaredMechanism(Mechanism):
    epsilon: Fraction | None = None
    delta: Fraction | None = None
    rho: Fraction | None = None
    mu: Fraction | None = None
    at_delta: Fraction | None = None
    noise: str | None = None

    name, label = "declared", "declared"
    help = "Only the guarantee is known: ε, ρ or μ, with an optional δ."
    fields = index_fields(
        EPSILON_FIELD, DELTA_FIELD, RHO_FIELD, MU_FIELD, AT_DELTA_FIELD, NOISE_DESCRIPTION_FIELD
    )
    has_local_epsilon = True

    def validate(self) -> Iterator[Problem]:
        stated_keys = [key for key in ("epsilon", "rho", "mu") if getattr(self, key) is not None]
        if not stated_keys:
            yield Problem("epsilon", "missing; give epsilon, rho or mu")
        elif len(stated_keys) > 1:
            yield Problem(stated_keys[1], f"give only one of {' and '.join(stated_keys)}")
        elif self.epsilon is not None and self.at_delta:
            yield Problem("at_delta", "applies only to rho or mu; with epsilon, give delta")

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        if self.epsilon is not None:
            return tree.ApproximateDpLoss(self.epsilon, self.delta or ZERO)
        return add_failure_probability(self._base_loss, self.delta or ZERO)

    @property
    def _base_loss(self) -> tree.PrivacyLoss:
        return tree.ZcdpLoss(self.rho or ZERO) if self.mu is None else tree.GaussianLoss(self.mu**2)

    @property
    def conversion_delta(self) -> Fraction | None:
        return self.at_delta or self.delta

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        if not (self.rho or self.mu):
            return DpGuarantee(self.epsilon or ZERO, self.delta or ZERO)
        epsilon, delta = convert_to_guarantee(
            self._base_loss, self.conversion_delta or default_delta, "at_delta"
        )
        return DpGuarantee(epsilon, delta + (self.delta or ZERO))

    @property
    def noise_level(self) -> Fraction:
        return 1 / (self.epsilon or self.mu or self.rho or Fraction(1, 10**100))

    def replace_noise(self, level: Fraction) -> DeclaredMechanism:
        return self._replace_amount(round_down(1 / level, CALIBRATION_DIGITS))

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> DeclaredMechanism:
        if self.epsilon is not None:
            return self._replace_amount(epsilon)
        find_max_parameter = concentrated.find_max_rho if self.mu is None else gaussian.find_max_mu
        target = (
            to_float_down(epsilon) * _ROUND_OFF_FACTOR,
            to_float_down(self.conversion_delta or 0.0),
        )
        return self._replace_amount(round_down(find_max_parameter(*target), CALIBRATION_DIGITS))

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> DeclaredMechanism:
        return self._replace_amount(
            sqrt_decimal_down(2 * rho, CALIBRATION_DIGITS) if self.rho is None else rho
        )

    def _replace_amount(self, amount: Fraction) -> DeclaredMechanism:
        """Replace the stated ε, ρ or μ with `amount`, and drop the outdated noise description."""
        key = next(key for key in ("epsilon", "rho", "mu") if getattr(self, key) is not None)
        return replace(self, **{key: amount}, noise=None)

    def describe_noise(self) -> str:
        return self.noise or ""
