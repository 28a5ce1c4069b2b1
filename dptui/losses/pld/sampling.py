"""Privacy profiles under Poisson subsampling (Zhu, Dong and Wang 2022)."""

import math
from collections.abc import Sequence

import numpy as np

from dptui.losses.pld.gaussian import compute_signed_gaussian_deltas
from dptui.losses.pld.profiles import DirectedProfile, FloatArray, PrivacyProfile, trim_profile
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.sampling import compute_amplified_epsilon

_ROUND_DOWN_MARGIN = 1 - 2e-15  # a smaller ε has the larger δ
_NEWTON_STEPS = 12
_MAX_COUNTS = 48


def build_sampled_profile(inner: PrivacyProfile, rate: float) -> PrivacyProfile:
    """Map the profile of (P, Q) to that of ((1 − q)Q + qP, Q) and its reverse; q is `rate`."""

    def remove(epsilons: FloatArray) -> FloatArray:
        inner_epsilons = epsilons + np.log1p(-np.expm1(-epsilons) * ((1 - rate) / rate))
        return rate * inner.remove.delta(inner_epsilons * _ROUND_DOWN_MARGIN)

    def add(epsilons: FloatArray) -> FloatArray:
        used = -np.expm1(-epsilons) / rate * _ROUND_DOWN_MARGIN
        deltas = np.zeros(len(epsilons))
        active = used < 1
        fraction = np.minimum(rate * np.exp(epsilons[active]) * (1 - used[active]), 1.0)
        deltas[active] = fraction * inner.add.delta(-np.log1p(-used[active]) * _ROUND_DOWN_MARGIN)
        return deltas

    if rate >= 1:
        return inner
    return PrivacyProfile(
        DirectedProfile(
            remove,
            compute_amplified_epsilon(inner.remove.max_epsilon, rate),
            inner.remove.is_smooth,
        ),
        DirectedProfile(
            add, -math.log1p(rate * math.expm1(-inner.add.max_epsilon)), inner.add.is_smooth
        ),
    )


def compute_sampled_count_distribution(
    group_size: int, rate: float, tail_mass: float
) -> list[tuple[int, float]]:
    """Return (count, log probability) for the binomial number of sampled records, from 1 up.

    To shorten the list, each run of counts is raised to its maximum, and the tail to `group_size`.
    """
    mean = group_size * rate
    last = min(group_size, math.ceil(mean + 20 * math.sqrt(mean)) + 150)
    counts = np.arange(1, last + 1)
    log_odds = math.log(rate) - math.log1p(-rate)
    log_probabilities = np.cumsum(np.log((group_size + 1 - counts) / counts) + log_odds)
    log_probabilities += group_size * math.log1p(-rate)
    if last < group_size:  # past the mode, each omitted probability is below the last
        counts[-1] = group_size
        log_probabilities[-1] += math.log(group_size - last + 1)
    likely = np.flatnonzero(log_probabilities > math.log(tail_mass / 100))
    low, high = (likely[0], likely[-1]) if len(likely) else (0, 0)
    ends = np.unique([*np.linspace(low, high, _MAX_COUNTS).astype(int), last - 1])
    merged = np.logaddexp.reduceat(log_probabilities, [0, *(ends[:-1] + 1)])
    return list(zip(counts[ends].tolist(), merged.tolist(), strict=True))


def build_mixture_profile(
    profiles: Sequence[PrivacyProfile], log_probabilities: Sequence[float], tail_mass: float
) -> PrivacyProfile:
    """Bound a mixture by the weighted mean of `profiles`, since δ is jointly convex."""
    weights = np.exp(np.asarray(log_probabilities) - np.logaddexp.reduce(log_probabilities))

    def mean(directions: Sequence[DirectedProfile]) -> DirectedProfile:
        return trim_profile(
            lambda epsilons: np.asarray(
                sum(
                    w * direction.delta(epsilons)
                    for w, direction in zip(weights, directions, strict=True)
                )
            ),
            max(direction.max_epsilon for direction in directions),
            tail_mass,
        )

    return PrivacyProfile(
        mean([profile.remove for profile in profiles]), mean([profile.add for profile in profiles])
    )


def build_gaussian_mixture_profile(
    terms: Sequence[tuple[float, float]], upper_profile: PrivacyProfile, tail_mass: float
) -> PrivacyProfile:
    """Return the profile of N(0) against a mixture of N(shift) and N(0) (Ganesh 2024).

    `terms` holds (shift, log probability) pairs. `upper_profile` supplies `max_epsilon`.
    """
    inclusion_probability = math.fsum(math.exp(probability) for _, probability in terms)

    def compute_losses(log_ratio: FloatArray) -> list[FloatArray]:
        """Return each component's loss at the output where the mixture has `log_ratio`."""
        component_outputs = [
            (log_ratio - probability) / shift + shift / 2 for shift, probability in terms
        ]
        output = np.array(component_outputs).min(axis=0)
        for _ in range(_NEWTON_STEPS):
            raise_if_cancelled()
            ratio, slope = np.zeros(len(output)), np.zeros(len(output))
            for shift, probability in terms:
                term = np.exp(probability + shift * (output - shift / 2) - log_ratio)
                ratio += term
                slope += shift * term
            residual = np.log(ratio)
            if np.abs(residual).max(initial=0.0) < 1e-13:
                break
            output = output - residual * ratio / slope
        else:
            output = output + residual * ratio / slope  # undo the last step
        # Any split of the ratio among components is valid, so subtract the residual from each.
        return [shift * (output - shift / 2) - residual for shift, _ in terms]

    def remove(epsilons: FloatArray) -> FloatArray:
        log_ratio = epsilons + np.log(
            inclusion_probability * np.exp(-epsilons) - np.expm1(-epsilons)
        )
        deltas = np.zeros(len(epsilons))
        for (shift, probability), loss in zip(terms, compute_losses(log_ratio), strict=True):
            deltas += math.exp(probability) * compute_signed_gaussian_deltas(shift, loss)
        return deltas

    def add(epsilons: FloatArray) -> FloatArray:
        ratio = inclusion_probability + np.expm1(-epsilons) * _ROUND_DOWN_MARGIN
        deltas = np.zeros(len(epsilons))
        active = ratio > 0
        for (shift, probability), loss in zip(
            terms, compute_losses(np.log(ratio[active])), strict=True
        ):
            deltas[active] += np.exp(
                epsilons[active] + probability + loss
            ) * compute_signed_gaussian_deltas(shift, -loss)
        return deltas

    directions = (remove, upper_profile.remove.max_epsilon), (add, upper_profile.add.max_epsilon)
    return PrivacyProfile(
        *(trim_profile(*direction, tail_mass, is_smooth=True) for direction in directions)
    )
