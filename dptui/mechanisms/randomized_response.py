"""Randomized response: with probability k/(e^ε + k − 1), a report is uniform on k categories."""

import math
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from fractions import Fraction

from dptui.losses import tree
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT, make_adjacency_error
from dptui.mechanisms.common_fields import EPSILON_FIELD
from dptui.mechanisms.noise import DEFAULT_CONFIDENCE
from dptui.mechanisms.pure import PureDpMechanism
from dptui.numerics.gaussian import normal_isf
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.formatting import format_percent, format_rounded_up
from dptui.values.rounding import round_up, to_float_down, to_float_up

CATEGORIES_FIELD = Field(
    "categories",
    "Categories",
    fields.make_integer_parser(2),
    "The number of possible responses.",
    "2",
)
_SUPPORTED_ADJACENCIES = (REPLACE, ZERO_OUT)
_ROUND_OFF_FACTOR = 1 + 1e-13


@dataclass(frozen=True)
class RandomizedResponseMechanism(PureDpMechanism):
    categories: int = 2

    name, label = "randomized-response", "randomized response"
    help = "Each person randomizes their own answer. It hides the answer, not who answered."
    fields = index_fields(EPSILON_FIELD, CATEGORIES_FIELD)
    result_noun = "question"
    hides_record_count, has_local_epsilon = False, True

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        return tree.RandomizedResponseLoss(self.charged_epsilon, self.categories)

    def validate_new_spend(self, adjacency: str) -> Iterator[Problem]:
        if adjacency not in _SUPPORTED_ADJACENCIES:  # n and n + 1 reports are distinguishable
            reason = "randomized response hides the answer, not who answered"
            yield from make_adjacency_error(
                adjacency, _SUPPORTED_ADJACENCIES, "mechanism", reason
            ).problems

    def calibrate_to_randomization_rate(self, rate: Fraction) -> RandomizedResponseMechanism:
        odds = to_float_up(self.categories * (1 - rate) / rate)
        return replace(self, epsilon=round_up(math.log1p(odds) * _ROUND_OFF_FACTOR))

    @property
    def randomization_rate(self) -> Fraction:
        rate = self.categories / (
            self.categories + Fraction(self._expm1_epsilon / _ROUND_OFF_FACTOR)
        )
        return max(round_up(rate, 12), Fraction(1, 10**100))

    @property
    def _expm1_epsilon(self) -> float:
        """e^ε − 1, with ε capped to avoid overflow."""
        return math.expm1(min(to_float_down(self.charged_epsilon), 600))

    def compute_standard_error(self, records: int) -> float:
        """Return the worst-case standard error of a proportion: all records in one category."""
        expm1_epsilon, categories = self._expm1_epsilon, self.categories
        p_true, p_false = (
            (expm1_epsilon + 1) / (expm1_epsilon + categories),
            (categories - 1) / (expm1_epsilon + categories),
        )
        return self._to_proportion(math.sqrt(records * p_true * p_false), records)

    def compute_proportion_margin(
        self, records: int, confidence: Fraction = DEFAULT_CONFIDENCE
    ) -> float:
        """Return a normal margin of error, widened to hold for few records and rare events.

        A binomial tail is below the normal tail at √(2n·KL), one report further out (Zubkov and
        Serov 2013), and Bernstein's bound on that divergence adds z²/6 reports for skew.
        """
        z = normal_isf(float(1 - confidence) / 2)
        return z * self.compute_standard_error(records) + self._to_proportion(
            1 + z * z / 6, records
        )

    def _to_proportion(self, reports: float, records: int) -> float:
        """Debias `reports`: divide by `records` and by P(kept) = (e^ε − 1)/(e^ε + k − 1)."""
        return reports / records * (1 + self.categories / self._expm1_epsilon)

    def describe_noise(self) -> str:
        percentage = format_percent(self.randomization_rate)
        return f"{percentage} of answers drawn at random from {self.categories:,} categories"

    def describe_margin(self, records: int | None) -> str:
        if not (self.epsilon and records):
            return ""
        return f"±{format_rounded_up(100 * self.compute_proportion_margin(records), 3)} points"
