"""Machine-readable results of a study. Field names are JSON keys."""

from fractions import Fraction
from typing import NamedTuple

from dptui.planning.study.error_model import Study
from dptui.planning.study.estimator import compute_noise_crossover, estimate_clipping, get_estimator
from dptui.planning.study.verdict import Verdict, get_verdict, meets_target
from dptui.values.rounding import Real, to_json_up


class CohortFigures(NamedTuple):
    subjects: int
    f: Fraction
    verdict: Verdict
    real_median_error: float
    bad_median_error: float


class StudyFigures(NamedTuple):
    """Results for the smallest cohort and the widest prior. Inapplicable fields are None.

    `real_` and `bad_` errors are those of `NoisyMeanEstimator`, as fractions of the range:
    for a uniformly distributed true mean, and for the worst-case true mean, respectively.
    """

    verdict: Verdict
    quantities: int
    epsilon: Real | None
    subjects: int
    appearances: int
    f: Fraction
    prior_fold: Fraction | None
    fold_error: float | None
    prior_span: float | None
    error: float | None
    epsilon_each: Real | None
    scale: Real | None
    meets_target: bool | None
    real_meets_target: bool | None
    real_mean_error: float
    real_median_error: float
    real_p95_error: float
    bad_median_error: float
    bad_p95_error: float
    cohorts: list[CohortFigures]
    errors_by_prior: list[float]
    """The error predicted by f = d/(εN) for each prior, in input order."""
    clipping_bias: float | None
    against_a_bound: bool | None
    gaussian_wins_from: int | None
    fits: bool | None = None
    """Whether the study fits in the budget that remains after the plan."""


def compute_cohort_figures(study: Study) -> list[CohortFigures]:
    estimators = ((size, get_estimator(study, size)) for size in study.cohorts)
    return [
        CohortFigures(
            size,
            study.scale / size,
            get_verdict(estimator),
            estimator.median,
            estimator.worst_case_median,
        )
        for size, estimator in estimators
    ]


def compute_study_figures(study: Study, delta: Fraction) -> StudyFigures:
    """`delta` is used for the comparison with Gaussian noise; zero omits the comparison."""
    prior, estimator = study.prior, get_estimator(study)
    fold = prior if prior and not prior.is_linear else None
    clipping_effects = list(filter(None, map(estimate_clipping, study.priors)))
    return StudyFigures(
        verdict=get_verdict(estimator),
        quantities=study.quantities,
        epsilon=to_json_up(study.epsilon),
        subjects=study.subjects,
        appearances=study.appearances,
        f=study.f,
        prior_fold=fold.size if fold else None,
        fold_error=fold.compute_error(study.f) if fold else None,
        prior_span=prior.span if prior else None,
        error=prior.compute_error(study.f) if prior and prior.is_linear else None,
        epsilon_each=to_json_up(study.epsilon_per_sum),
        scale=to_json_up(study.scale),
        meets_target=None if study.target is None else study.f <= study.target,
        real_meets_target=meets_target(study),
        real_mean_error=estimator.mean,
        real_median_error=estimator.median,
        real_p95_error=estimator.p95,
        bad_median_error=estimator.worst_case_median,
        bad_p95_error=estimator.worst_case_p95,
        cohorts=compute_cohort_figures(study),
        errors_by_prior=[item.compute_error(study.f) for item in study.priors],
        clipping_bias=max((item.bias for item in clipping_effects), key=abs, default=None),
        against_a_bound=any(item.is_near_bound for item in clipping_effects)
        if clipping_effects
        else None,
        gaussian_wins_from=compute_noise_crossover(study, delta).min_gaussian_quantities
        if delta
        else None,
    )
