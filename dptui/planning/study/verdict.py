"""Classification of a study by estimator error, and the inputs required to meet its target."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from dptui.numerics.search import find_max_feasible, find_min_feasible
from dptui.planning.study.error_model import Prior, Study
from dptui.planning.study.estimator import NoisyMeanEstimator, get_estimator
from dptui.values.rounding import round_up

Verdict = Literal["useless", "marginal", "worthwhile", "ample"]

BASELINE_ERROR = 0.25
"""The mean and median error of the midpoint estimator, for a uniformly distributed true mean."""
BASELINE_P95_ERROR, BASELINE_WORST_CASE_ERROR = 0.475, 0.5
MAX_WORTHWHILE_ERROR = 0.2
"""The maximum worst-case median error for the verdict "worthwhile"."""
_MAX_AMPLE_ERROR = MAX_WORTHWHILE_ERROR / 2
_PRECISION = 2e-3


def get_verdict(estimator: NoisyMeanEstimator) -> Verdict:
    if estimator.is_median_within(MAX_WORTHWHILE_ERROR):
        return "ample" if estimator.is_median_within(_MAX_AMPLE_ERROR) else "worthwhile"
    return "useless" if estimator.mean >= BASELINE_ERROR else "marginal"


def meets_target(study: Study) -> bool | None:
    """Return whether the estimator's mean error meets `study.target`, or None if it is unset."""
    return None if study.target is None else get_estimator(study).mean <= study.target


def find_min_subjects(study: Study) -> int:
    """Return the minimum cohort size at which the estimator meets the target error."""
    scale = float(study.scale)
    min_extra = find_min_feasible(
        lambda extra: _compute_log_excess(study, NoisyMeanEstimator(scale, 1 + extra)),
        1.2 * scale / _get_target_error(study),
        _PRECISION,
    )
    return math.ceil(1 + min(min_extra, 1e300))


def find_min_study_epsilon(study: Study) -> Fraction:
    return round_up(study.epsilon * study.scale / _find_max_scale(study), 3)


def find_max_quantities(study: Study) -> int:
    return math.floor(study.quantities * _find_max_scale(study) / study.scale)


def find_widest_prior(study: Study) -> Prior | None:
    """Return None unless `study.target_error` is set, because f does not depend on the prior."""
    prior, error = study.prior, study.target_error
    if prior is None or error is None:
        return None
    effective_study = study._replace(
        epsilon=study.epsilon * study.f / Fraction(get_estimator(study).mean)
    )
    return effective_study.solve_prior(error, prior.is_linear)


def _get_target_error(study: Study) -> float:
    """Return `study.target` capped at `BASELINE_ERROR`, or `MAX_WORTHWHILE_ERROR` if unset."""
    return (
        MAX_WORTHWHILE_ERROR
        if study.target is None
        else min(max(float(study.target), 1e-150), BASELINE_ERROR)
    )


def _compute_log_excess(study: Study, estimator: NoisyMeanEstimator) -> float:
    error = estimator.worst_case_median if study.target is None else estimator.mean
    return math.log(max(error, 1e-300) / _get_target_error(study))


@lru_cache(maxsize=16)
def _find_max_scale(study: Study) -> Fraction:
    max_scale = find_max_feasible(
        lambda scale: _compute_log_excess(study, NoisyMeanEstimator(scale, study.subjects)),
        _get_target_error(study) * study.subjects / 1.2,
        _PRECISION,
    )
    return Fraction(max(max_scale, 1e-300))


class StudyVariation(NamedTuple):
    key: str
    """The key of the changed input."""
    study: Study


def iter_study_variations(study: Study) -> Iterator[StudyVariation]:
    """Yield `study` with each input improved by a factor of 2. ε is last, as it uses budget."""
    if prior := study.prior:
        size = prior.size / 2 if prior.is_linear else 1 + Fraction(math.expm1(prior.span / 2))
        yield StudyVariation("prior", study._replace(priors=(Prior(size, prior.is_linear),)))
    if halved_count := study.quantities // 2:
        yield StudyVariation("quantities", study._replace(quantities=halved_count))
    yield StudyVariation("subjects", study.replace_subjects(study.subjects * 2))
    yield StudyVariation("epsilon", study._replace(epsilon=study.epsilon * 2))
