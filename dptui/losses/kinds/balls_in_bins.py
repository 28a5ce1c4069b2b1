"""One epoch of DP-SGD in which each record joins one batch at random (docs/theory/bounds.md)."""

import math
from collections.abc import Hashable, Iterable
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from dptui.losses.base.factor import Factor, FactorCount, ParameterRounding, make_singleton_product
from dptui.losses.base.leaf import LeafLoss
from dptui.losses.base.loss import LossFlattener
from dptui.losses.bounds import Cumulant, to_exact_fraction
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.values.rounding import Real, sqrt_float_up, to_float_up
lazy from dptui.losses.pld.balls_in_bins import build_balls_in_bins_profile, compute_log_moments
lazy from dptui.losses.pld.profiles import PrivacyProfile

# Outside these, floats cannot hold the likelihood ratios, or cannot tell them from one.
_MAX_MU_SQUARED, _MIN_VARIANCE = 400, 1e-16
_MAX_BINS = 1 << 24
_MIN_MOMENTS, _MAX_MOMENTS = 32, 512


@dataclass(frozen=True)
class BallsInBinsLoss(LeafLoss):
    """The mean of N(μeᵢ, I) over the bins against N(0, I), where μ is one over the noise
    multiplier.
    """

    mu_squared: Real
    bins: int

    sort_key = 20
    complexity = 256
    has_exact_profile = True

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self.get_mu_squared(group_size) / 2

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return to_exact_fraction(self.mu_squared) * (group_size * group_size)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        """Reduce `bins` to the supported range, which only raises the loss; one bin is Gaussian."""
        mu_squared = to_float_up(self.mu_squared)
        max_bins = _MAX_BINS if mu_squared <= _MAX_MU_SQUARED else 1
        bins = int(min(self.bins, max_bins, mu_squared / _MIN_VARIANCE))
        if bins < min(self.bins, _MAX_BINS):
            flattener.record_relaxation("fewer bins")
        return (
            make_singleton_product(BallsInBinsLoss(mu_squared, bins))
            if bins > 1
            else flattener.collect_factors(GaussianLoss(mu_squared))
        )

    def get_max_loss(self) -> float:
        return math.inf

    def estimate_variance(self) -> float:
        return math.log1p(math.expm1(self.mu_squared) / self.bins)

    def build_cumulant(self) -> Cumulant:
        return lambda tilt: max(
            self._compute_remove_cumulant(tilt), self._compute_add_cumulant(tilt)
        )

    def _compute_remove_cumulant(self, tilt: float) -> float:
        """Interpolate between the exact integer orders; a convex cumulant is below its chords."""
        unamplified = float(self.mu_squared) / 2 * tilt * (1 + tilt)
        # Binning subtracts at most λ·ln(bins), which is negligible at high orders.
        is_amplification_negligible = tilt > _MIN_MOMENTS and unamplified > 10 * tilt * math.log(
            self.bins
        )
        if tilt >= _MAX_MOMENTS - 2 or is_amplification_negligible:
            return unamplified
        below = int(tilt)
        count = max(1 << (below + 2).bit_length(), _MIN_MOMENTS)
        moments, fraction = (
            compute_log_moments(float(self.mu_squared), self.bins, count),
            tilt - below,
        )
        return min((1 - fraction) * moments[below + 1] + fraction * moments[below + 2], unamplified)

    def _compute_add_cumulant(self, tilt: float) -> float:
        """Bound by the ratios' geometric mean, or by a gamma distribution of equal variance."""
        mu_squared = float(self.mu_squared)
        bound = mu_squared / 2 * tilt * (1 + tilt / self.bins)
        shape, order_ceiling = self.bins / math.expm1(mu_squared), math.ceil(tilt)
        if order_ceiling >= min(shape * (1 - 1e-6), _MAX_MOMENTS):
            return bound
        steps = [-math.log1p(-order / shape) for order in range(1, order_ceiling + 1)]
        return min(
            bound, (math.fsum(steps[:-1]) + (tilt - (order_ceiling - 1)) * steps[-1]) * (1 + 1e-9)
        )

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        return build_balls_in_bins_profile(sqrt_float_up(self.mu_squared), self.bins, tail_mass)

    def get_family(self) -> Hashable:
        return BallsInBinsLoss

    def join(self, other: Self) -> Self:
        return type(self)(max(self.mu_squared, other.mu_squared), min(self.bins, other.bins))

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        mu_squared = min(rounding.round_up(float(self.mu_squared)), _MAX_MU_SQUARED)
        dropped = max(self.bins.bit_length() - max(rounding.bits, 2), 0)
        return replace(self, mu_squared=mu_squared, bins=self.bins >> dropped << dropped)
