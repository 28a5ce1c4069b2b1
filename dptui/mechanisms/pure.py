"""Base classes of the mechanisms that are parameterized by a pure ε."""

import math
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from dptui.mechanisms.base import CALIBRATION_DIGITS, ZERO, Mechanism
from dptui.mechanisms.common_fields import EPSILON_FIELD
from dptui.values.errors import Problem
from dptui.values.fields import index_fields
from dptui.values.formatting import format_rounded_up
from dptui.values.rounding import round_down, sqrt_decimal_down


@dataclass(frozen=True)
class PureDpMechanism(Mechanism):
    epsilon: Fraction | None = None

    fields = index_fields(EPSILON_FIELD)

    def validate(self) -> Iterator[Problem]:
        if self.epsilon is None:
            yield Problem("epsilon", "missing")

    @property
    def charged_epsilon(self) -> Fraction:
        return self.epsilon or ZERO

    @property
    def noise_level(self) -> Fraction:
        return 1 / (self.charged_epsilon or Fraction(1, 10**100))

    def replace_noise(self, level: Fraction) -> PureDpMechanism:
        return replace(self, epsilon=round_down(1 / level, CALIBRATION_DIGITS))

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> PureDpMechanism:
        return replace(self, epsilon=epsilon)

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> PureDpMechanism:
        return self.calibrate_to_epsilon(sqrt_decimal_down(2 * rho, CALIBRATION_DIGITS), adjacency)


class SelectionMechanism(PureDpMechanism):
    """Selects a candidate by score. Its error is the shortfall from the maximum score."""

    result_noun = "choice"
    scale_factor: ClassVar[int] = 2
    """The noise scale is `scale_factor` × score sensitivity / ε."""
    method_description: ClassVar[str]
    """How a candidate is selected, without the noise scale."""
    error_description: ClassVar[str]
    """What the error bound means for this mechanism."""

    @staticmethod
    def compute_error_bound(candidate_count: int, failure_probability: float) -> float:
        """Return the error, in noise scales, exceeded with at most `failure_probability`.

        Dwork and Roth 2014, Theorem 3.11.
        """
        return math.log(candidate_count / failure_probability)

    def describe_noise(self) -> str:
        if not self.epsilon:
            return "every candidate equally likely"
        scale = format_rounded_up(self.scale_factor / self.epsilon)
        return f"{self.method_description}, scale {scale} × sensitivity"
