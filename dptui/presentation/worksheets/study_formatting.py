"""Formatting of a study's verdict, errors and priors."""

import math
from collections.abc import Callable
from fractions import Fraction

from dptui.planning.study.error_model import Prior, Study
from dptui.planning.study.estimator import get_estimator
from dptui.planning.study.verdict import Verdict, get_verdict, meets_target
from dptui.presentation.blocks import Note, Tone
from dptui.values.formatting import format_nearest

_VERDICT_TEMPLATES: dict[Verdict, tuple[str, Tone]] = {
    "useless": (
        "Not worth its ε{}: guessing the middle of the prior does as well, for free.",
        "bad",
    ),
    "marginal": (
        "Marginal{}: it does little better than guessing the middle of the prior.",
        "warning",
    ),
    "worthwhile": ("Worthwhile{}: even in the worst case it clearly beats a guess.", "good"),
    "ample": ("Ample{}: about half the ε would still be worthwhile.", "good"),
}


def build_verdict_note(study: Study, is_target_checked: bool = True) -> Note:
    """Return the verdict on `study` as a single note.

    If `is_target_checked`, the note also says whether the target error is met, so that two notes
    never conflict.
    """
    estimator = get_estimator(study)
    template, tone = _VERDICT_TEMPLATES[verdict := get_verdict(estimator)]
    cohort_text = f" for the cohort of {study.subjects:,}" * (len(study.cohorts) > 1)
    if is_target_checked and study.target and verdict != "useless":
        mean_error, target_error = (
            format_study_error(study, estimator.mean),
            format_study_error(study, study.target),
        )
        errors = f"{mean_error} on average, for a target of {target_error}"
        if not meets_target(study):
            prefix = "Short of the target" + ", and marginal" * (verdict == "marginal")
            return Note(f"{prefix}{cohort_text}: it is off by {errors}.", "warning")
        if verdict == "ample":
            return Note(f"Worthwhile{cohort_text}, and on target: it is off by {errors}.", tone)
        template += " It meets the target."
    return Note(template.format(cohort_text), tone)


def format_study_error(study: Study, f: Fraction | float) -> str:
    """Format the error `f` in the units of the widest prior, or else as a fraction of the range."""
    return format_prior_error(study.prior, f) if study.prior else format_range_fraction(f)


def format_range_fraction(f: Fraction | float, digits: int = 3) -> str:
    """Format `f`, with at least two decimals if it is below 1 (0.30, not 0.3)."""
    text = format_nearest(f, digits)
    return text.ljust(4, "0") if text.startswith("0.") else text


def format_prior_error(prior: Prior, f: Fraction | float) -> str:
    error = prior.compute_error(f)
    if prior.is_linear:
        return f"±{format_nearest(error, 3)}"
    if error >= 1.05:
        return f"{format_nearest(error, 3)}-fold"
    return f"{format_nearest(math.expm1(float(f) * prior.span) * 100, 2)}%"


def format_prior_width(
    prior: Prior, format_number: Callable[[Fraction], str] = format_nearest
) -> str:
    return (
        f"{format_number(prior.size)} wide"
        if prior.is_linear
        else f"{format_number(prior.size)}-fold"
    )
