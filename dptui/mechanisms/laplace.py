"""The continuous and discrete Laplace mechanisms."""

import math
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from dptui.losses import tree
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.base import ZERO
from dptui.mechanisms.common_fields import EPSILON_FIELD, SENSITIVITY_FIELD
from dptui.mechanisms.noise import DiscreteLaplaceNoise, LaplaceNoise, NoiseDistribution
from dptui.mechanisms.pure import PureDpMechanism
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.rounding import Real, round_up

SCALE_FIELD = Field(
    "scale", "Noise scale b", fields.parse_positive, "The scale of the Laplace noise."
)


@dataclass(frozen=True)
class LaplaceMechanism(AdditiveNoiseMechanism, PureDpMechanism):
    scale: Fraction | None = None

    name, label = "laplace", "Laplace"
    help = "Noise for a count, a sum or a few of them. It needs no δ."
    fields = index_fields(EPSILON_FIELD, SCALE_FIELD, SENSITIVITY_FIELD)
    noise_key, norm = "scale", "L1"
    distribution_type: ClassVar[type[NoiseDistribution]] = LaplaceNoise

    def validate(self) -> Iterator[Problem]:
        if self.scale is None and self.epsilon is None:
            yield Problem("epsilon", "missing; give epsilon or scale")
        elif self.scale is None and not self.epsilon:
            yield Problem("epsilon", "must be above zero: no finite noise gives ε 0")

    @property
    def charged_epsilon(self) -> Fraction:
        """The ε to charge. If both ε and a scale are given, the larger loss applies."""
        stated = self.epsilon or ZERO
        return max(stated, self.sensitivity / self.scale) if self.scale else stated

    @property
    def _is_charged_as_stated(self) -> bool:
        return self.epsilon == self.charged_epsilon

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        return tree.LaplaceLoss(self.charged_epsilon)

    @staticmethod
    def compute_sensitivity(coordinate_count: int, max_change: Fraction) -> Fraction:
        return coordinate_count * max_change

    @property
    def noise_level(self) -> Fraction:
        return self.scale or round_up(self.sensitivity / self.charged_epsilon)

    def replace_noise(self, level: Fraction) -> LaplaceMechanism:
        return replace(self, scale=level, epsilon=round_up(self.sensitivity / level))

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> LaplaceMechanism:
        return replace(self, epsilon=epsilon, scale=None)

    def get_required_noise(self) -> Real | None:
        if self.epsilon is None or self.charged_epsilon == self.epsilon:
            return None
        return round_up(self.sensitivity / self.epsilon) if self.epsilon else math.inf


class DiscreteLaplaceMechanism(LaplaceMechanism):
    name, label = "discrete-laplace", "discrete Laplace"
    help = "Laplace noise for integer results, also called geometric noise."
    distribution_type = DiscreteLaplaceNoise

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        if self.sensitivity.denominator != 1:
            return tree.ApproximateDpLoss(self.charged_epsilon)
        return tree.DiscreteLaplaceLoss(self.charged_epsilon, self.sensitivity.numerator)
