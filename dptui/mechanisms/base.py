"""Base classes of mechanisms and of the wrappers that modify them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

from dptui.losses.bounds import DpGuarantee, UnsupportedBoundError
from dptui.losses.inversion import find_min_noise_within_epsilon
from dptui.losses.tree import LossWithFailure, PrivacyLoss
from dptui.mechanisms.noise import NoiseDistribution
from dptui.numerics import gaussian
from dptui.values.errors import InputError, Problem
from dptui.values.fields import Fields
from dptui.values.formatting import format_rounded_down, format_rounded_up
from dptui.values.rounding import Real, sqrt_decimal_up, to_float_down, to_float_up
lazy from dptui.losses.composition import tight

ZERO, ONE = Fraction(0), Fraction(1)
CALIBRATION_DIGITS = 6
"""Significant digits of a calibrated parameter."""

_SYMBOLS = {"epsilon": "ε", "rho": "ρ", "mu": "μ", "scale": "b", "sigma": "σ"}


@dataclass(frozen=True)
class Mechanism(ABC):
    """An immutable mechanism configuration: its parameters, privacy loss and noise.

    A subclass has one dataclass field for each key in `fields`. Those names are TOML keys.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    help: ClassVar[str]
    """When to use the mechanism."""
    fields: ClassVar[Fields]
    """The input fields, in form order."""
    result_noun: ClassVar[str] = "answer"
    is_numerical = False
    """Whether its guarantee has no closed form, and so needs a numerical search."""
    hides_record_count: ClassVar[bool] = True
    """False if the output reveals the number of input records, so that a sample is not secret."""
    has_local_epsilon: ClassVar[bool] = False
    """Whether its ε holds between any two inputs, instead of the session's neighbouring inputs."""

    # Parameters

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], records: int | None, is_partitioned: bool
    ) -> Self:
        """Build the mechanism from parsed values. `validate` checks them against each other.

        Args:
            values: Parsed values by key.
            records: The size of the whole dataset, if known.
            is_partitioned: Whether the release reads a partition, to which `records` does not
                apply.
        """
        return cls(**values)

    def validate(self) -> Iterator[Problem]:
        """Yield a problem for each missing or conflicting key. By default, None is missing."""
        return (Problem(key, "missing") for key in self.fields if getattr(self, key) is None)

    def validate_new_spend(self, adjacency: str) -> Iterator[Problem]:
        """Yield the problems that are tolerated in a stored release but not in a new spend."""
        return iter(())

    def validate_record_count(self, record_count: int | None) -> Iterator[Problem]:
        """Yield the errors of a new spend that reads at most `record_count` records."""
        return iter(())

    def values(self) -> dict[str, Any]:
        """Return the values by key, omitting defaults."""
        entries = ((key, getattr(self, key), getattr(type(self), key)) for key in self.fields)
        return {
            key: value
            for key, value, default in entries
            if value is not default and value != default
        }

    def pin_noise(self) -> Mechanism:
        """Return a mechanism with the same loss and an explicit noise level."""
        return self

    @property
    def innermost(self) -> Mechanism:
        """The mechanism inside all wrappers."""
        return self

    def replace_innermost(self, innermost: Mechanism) -> Mechanism:
        return innermost

    # Privacy loss

    @abstractmethod
    def get_loss(self, adjacency: str) -> PrivacyLoss:
        """Return the privacy loss of one record under `adjacency`.

        Raises:
            InputError: No bound is known for `adjacency`.
        """

    @property
    def conversion_delta(self) -> Fraction | None:
        """The δ at which basic composition converts the privacy profile to an ε."""
        return getattr(self, "delta", None)

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        """Return the (ε, δ) guarantee that basic composition charges.

        Args:
            adjacency: The adjacency relation.
            default_delta: The δ at which to evaluate the privacy profile if `conversion_delta` is
                unset.

        Raises:
            InputError: No bound is known for `adjacency`, or a δ is required and none is given.
        """
        loss = self.get_loss(adjacency)
        try:
            return loss.get_guarantee()
        except UnsupportedBoundError:
            return convert_to_guarantee(loss, self.conversion_delta or default_delta)

    # Noise and calibration

    noise_key: ClassVar[str] = "noise_multiplier"
    """The key of the noise parameter. A larger value is more private."""

    @property
    def noise_distribution(self) -> NoiseDistribution | None:
        """The distribution of the additive noise, or None if the noise is not additive."""
        return None

    @property
    def noise_level(self) -> Fraction:
        return Fraction(getattr(self, self.noise_key))

    def replace_noise(self, level: Fraction) -> Mechanism:
        return replace(self, **{self.noise_key: level})

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> Mechanism:
        """Return a copy whose zCDP loss is about `rho`, assuming ρ ∝ 1/noise²."""
        return self.replace_noise(
            sqrt_decimal_up(self.replace_noise(ONE).get_loss(adjacency).get_rho() / rho)
        )

    def calibrate_to_mu(self, mu: float, adjacency: str) -> Mechanism:
        """Return a copy that approximates `mu`-GDP. It is an initial guess, not a bound."""
        return self.calibrate_to_rho(Fraction(mu) ** 2 / 2, adjacency)

    def calibrate_to_epsilon(self, epsilon: Fraction, adjacency: str) -> Mechanism:
        """Return a copy with the lowest noise verified to meet `epsilon` in basic composition.

        Raises:
            InputError: No noise level in the supported range meets `epsilon`.
        """

        def build_candidate(level: float) -> Mechanism:
            # Use the decimal that will be recorded, so that the ledger reproduces this check.
            return self.replace_noise(Fraction(str(level)))

        mu = gaussian.find_max_mu(
            to_float_down(epsilon), to_float_down(self.conversion_delta or 1e-6)
        )
        initial_guess = to_float_up(self.calibrate_to_mu(mu, adjacency).noise_level)
        min_noise = find_min_noise_within_epsilon(
            lambda x: build_candidate(x).get_guarantee(adjacency).epsilon, epsilon, initial_guess
        )
        if min_noise > 1e100:
            raise InputError.for_key(
                "epsilon", "is too small for any noise to meet; raise it, or delta"
            )
        return self.replace_noise(Fraction(str(max(min_noise, 1e-100))))

    def get_required_noise(self) -> Real | None:
        """Return the noise that the stated guarantee requires if the stated noise is lower."""
        return None

    # Descriptions

    def describe_noise(self) -> str:
        """Describe the noise to apply, rounded up as more noise is safe. Empty if unknown."""
        return f"{self.fields[self.noise_key].label.lower()} {format_rounded_up(self.noise_level)}"

    def describe_margin(self, records: int | None) -> str:
        """Describe the 95% margin of error. Empty if the parameters do not determine it."""
        if (noise := self.noise_distribution) is None:
            return ""
        margin = noise.get_margin()
        return f"±{format_rounded_up(margin, 3)}"

    def describe_parameter(self, is_maximum: bool = False) -> str:
        """Describe the parameter that sets the loss. ε, ρ and μ round down if `is_maximum`."""
        values = self.values()
        if key := next((key for key in _SYMBOLS if key in values), None):
            format_amount = (
                format_rounded_down
                if is_maximum and key in ("epsilon", "rho", "mu")
                else format_rounded_up
            )
            return f"{_SYMBOLS[key]} {format_amount(values[key])}"
        return f"σ {format_rounded_up(self.noise_level)}"


@dataclass(frozen=True)
class MechanismWrapper(Mechanism):
    """A mechanism that modifies `inner`. It applies to a release that sets one of its keys."""

    inner: Mechanism

    @classmethod
    def can_wrap(cls, mechanism_type: type[Mechanism]) -> bool:
        return True

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    @cached_property
    def label(self) -> str:  # type: ignore[override]
        return self.inner.label

    @cached_property
    def help(self) -> str:  # type: ignore[override]
        return self.inner.help

    @cached_property
    def is_numerical(self) -> bool:  # type: ignore[override]
        return self.inner.is_numerical

    @property
    def innermost(self) -> Mechanism:
        return self.inner.innermost

    def replace_innermost(self, innermost: Mechanism) -> Mechanism:
        return replace(self, inner=self.inner.replace_innermost(innermost))

    def _replace_inner(self, inner: Mechanism) -> Mechanism:
        """Return a copy around `inner`, which is the same mechanism at another noise level."""
        return replace(self, inner=inner)

    def validate_new_spend(self, adjacency: str) -> Iterator[Problem]:
        return self.inner.validate_new_spend(adjacency)

    def validate_record_count(self, record_count: int | None) -> Iterator[Problem]:
        return self.inner.validate_record_count(record_count)

    def values(self) -> dict[str, Any]:
        return self.inner.values() | super().values()

    def pin_noise(self) -> Mechanism:
        return replace(self, inner=self.inner.pin_noise())

    @property
    def conversion_delta(self) -> Fraction | None:
        return self.inner.conversion_delta

    @property
    def noise_distribution(self) -> NoiseDistribution | None:
        return self.inner.noise_distribution

    @property
    def noise_level(self) -> Fraction:
        return self.inner.noise_level

    def replace_noise(self, level: Fraction) -> Mechanism:
        return self._replace_inner(self.inner.replace_noise(level))

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> Mechanism:
        return self._replace_inner(self.inner.calibrate_to_rho(rho, adjacency))

    def calibrate_to_mu(self, mu: float, adjacency: str) -> Mechanism:
        return self._replace_inner(self.inner.calibrate_to_mu(mu, adjacency))

    def get_required_noise(self) -> Real | None:
        return self.inner.get_required_noise()

    def describe_noise(self) -> str:
        return ", ".join(filter(None, (self.inner.describe_noise(), self._describe_wrapper())))

    def _describe_wrapper(self) -> str:
        """Describe what the release must do in addition to adding the noise."""
        return ""

    def describe_margin(self, records: int | None) -> str:
        return self.inner.describe_margin(records)

    def describe_parameter(self, is_maximum: bool = False) -> str:
        return self.inner.describe_parameter(is_maximum)


@lru_cache(maxsize=4096)
def convert_to_guarantee(
    loss: PrivacyLoss, delta: Fraction | None, key: str = "delta"
) -> DpGuarantee:
    """Return the (ε, δ) of `loss` at `delta` plus the failure probability of `loss`.

    Raises:
        InputError: `delta` is None or 0. The problem names `key`.
    """
    if not delta:
        raise InputError.for_key(
            key, "missing; basic composition needs a delta to charge this release at"
        )
    total_delta = delta + loss.get_failure_delta()
    epsilon = tight.compute_epsilon_bound(loss, total_delta).epsilon
    if epsilon == math.inf:
        # On float overflow: ε ≤ ρ + 2√(ρ ln(1/δ)) ≤ 2ρ + ln(1/δ) (Bun and Steinke 2016).
        epsilon = 2 * loss.get_rho() + math.ceil(-math.log(delta))
    return DpGuarantee(Fraction(epsilon), total_delta)


def add_failure_probability(loss: PrivacyLoss, delta: Fraction) -> PrivacyLoss:
    """Return `loss` with an additional probability `delta` of infinite privacy loss."""
    return LossWithFailure(loss, delta) if delta else loss
