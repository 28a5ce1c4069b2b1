"""Base class of the mechanisms that add noise to a numeric result."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar, Self

from dptui.mechanisms.base import ONE, Mechanism
from dptui.mechanisms.noise import NoiseDistribution
from dptui.values.formatting import format_rounded_up
from dptui.values.rounding import to_float_up


@dataclass(frozen=True)
class AdditiveNoiseMechanism(Mechanism):
    """A mechanism whose `noise_level` is the scale or σ of additive noise, rounded up."""

    sensitivity: Fraction = ONE
    is_unit_sensitivity_stated: bool = field(default=False, kw_only=True)
    """Distinguishes an explicit sensitivity of 1 from the default of 1."""

    distribution_type: ClassVar[type[NoiseDistribution]]
    norm: ClassVar[str]
    """The norm of `sensitivity`: "L1" or "L2"."""

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], records: int | None, is_partitioned: bool
    ) -> Self:
        return cls(**values, is_unit_sensitivity_stated=values.get("sensitivity") == 1)

    def values(self) -> dict[str, Any]:
        stated = {"sensitivity": ONE} if self.is_unit_sensitivity_stated else {}
        return super().values() | stated

    @property
    def has_sensitivity(self) -> bool:
        """Whether `sensitivity` was stated, rather than assumed to be 1."""
        return self.is_unit_sensitivity_stated or self.sensitivity != 1

    @property
    def needs_sensitivity(self) -> bool:
        """Whether the loss is derived from a noise level and an assumed sensitivity."""
        has_noise_level = getattr(self, self.noise_key) is not None
        return has_noise_level and not self.has_sensitivity and not self._is_charged_as_stated

    @property
    @abstractmethod
    def _is_charged_as_stated(self) -> bool:
        """Whether a stated ε or ρ is charged, which holds for any sensitivity."""

    @staticmethod
    @abstractmethod
    def compute_sensitivity(coordinate_count: int, max_change: Fraction) -> Fraction:
        """Return the sensitivity if `coordinate_count` values each change by ≤ `max_change`."""

    @property
    def noise_distribution(self) -> NoiseDistribution:
        return self.distribution_type(to_float_up(self.noise_level))

    def replace_sensitivity(self, sensitivity: Fraction) -> AdditiveNoiseMechanism:
        return replace(self, sensitivity=sensitivity, is_unit_sensitivity_stated=sensitivity == 1)

    def pin_noise(self) -> AdditiveNoiseMechanism:
        if getattr(self, self.noise_key) or not 1e-100 < self.noise_level < 1e100:
            return self
        return self.set_explicit_noise()

    def set_explicit_noise(self) -> AdditiveNoiseMechanism:
        """Return a copy that states its scale or σ, and keeps any guarantee that it states."""
        noise: dict[str, Any] = {self.noise_key: self.noise_level}
        return replace(self, **noise)

    def describe_noise(self) -> str:
        return f"{self.distribution_type.symbol} {format_rounded_up(self.noise_level)}"
