"""The planner's detail views: errors, parameter changes, clipping, ε-N grid and noise type."""

import math
from collections.abc import Iterator
from fractions import Fraction

from dptui.accounting.balance import Balance
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.planning.study import verdict
from dptui.planning.study.error_model import Prior, Study
from dptui.planning.study.estimator import compute_noise_crossover, estimate_clipping, get_estimator
from dptui.planning.study.releases import find_max_study_epsilon
from dptui.presentation.blocks import (
    Block,
    Chart,
    Heading,
    KeyValueList,
    Note,
    Section,
    Series,
    Table,
)
from dptui.presentation.worksheets.study_formatting import (
    format_prior_error,
    format_prior_width,
    format_range_fraction,
    format_study_error,
)
from dptui.services.worksheets import get_default_delta, has_budget
from dptui.values.errors import OverBudgetError
from dptui.values.formatting import (
    format_count,
    format_guarantee,
    format_nearest,
    format_percent,
    format_rounded_down,
    format_rounded_up,
)


def build_study_views(study: Study, delta: Fraction | None, balance: Balance) -> list[Section]:
    raise_if_cancelled()
    session, remaining_epsilon = balance.session, _get_remaining_epsilon(study, balance)
    delta = delta or session.budget.delta or get_default_delta(session)
    views = {
        "Errors": _build_error_view(study),
        "What to change": _build_parameter_change_view(study),
        "Clipping": (
            block for prior in study.priors for block in _build_clipping_view(prior, study)
        ),
        "ε and N": _build_grid_view(study, remaining_epsilon),
        "Noise": _build_noise_comparison(study, delta, balance.spent.rho is not None),
    }
    return [Section(name, blocks) for name, view in views.items() if (blocks := list(view))]


def _build_error_view(study: Study) -> Iterator[Block]:
    estimator = get_estimator(study)
    rows = [
        ("Mean", estimator.mean, verdict.BASELINE_ERROR),
        ("Median", estimator.median, verdict.BASELINE_ERROR),
        ("95% within", estimator.p95, verdict.BASELINE_P95_ERROR),
        ("Worst case, median", estimator.worst_case_median, verdict.BASELINE_WORST_CASE_ERROR),
        ("Worst case, 95%", estimator.worst_case_p95, verdict.BASELINE_WORST_CASE_ERROR),
    ]
    yield Table(
        ("Error", "Estimator", "A guess"),
        [
            (label, format_study_error(study, error), format_study_error(study, baseline_error))
            for label, error, baseline_error in rows
        ],
    )
    if len(study.priors) > 1:
        errors = (study.f, estimator.median, estimator.worst_case_median)
        yield Table(
            ("Prior", "By f", "Median", "Worst case"),
            [
                (format_prior_width(p), *(format_prior_error(p, x) for x in errors))
                for p in study.priors
            ],
        )
    yield Note(
        "The estimator is a noisy sum over a noisy count, clamped to the range; f is the mean "
        "error of the sum alone. A guess is the middle of the prior. The first three rows "
        "average over true values in the range; the worst case takes the one with most error.",
        "muted",
    )
    if study.quantities == 1:
        yield Note("One quantity leaves no ε for a noisy count, so N must be public.", "warning")
    if len(study.cohorts) > 1:
        replace_note = " Under replace a record can change cohort, which doubles the noise."
        yield Note(f"No one may be in two cohorts.{replace_note * study.can_move}", "muted")
    yield Note(
        "Ranges must be public: set from the literature or a protocol, never from this data. "
        "Clipping bias is not in these errors.",
        "muted",
    )


def _build_parameter_change_view(study: Study) -> Iterator[Block]:
    if study.target is not None:
        misses_goal, goal = not verdict.meets_target(study), "meet the target"
    else:
        misses_goal = not get_estimator(study).is_median_within(verdict.MAX_WORTHWHILE_ERROR)
        goal = "be worthwhile"
    if misses_goal:
        yield Heading(f"To {goal}, change one")
        yield Table(("In this order", "Now", "Needed"), list(_build_requirement_rows(study)))
    rows = [
        (
            label,
            format_range_fraction(varied_study.f),
            format_study_error(varied_study, get_estimator(varied_study).worst_case_median),
        )
        for label, varied_study in [
            ("Current", study),
            *(
                (_format_variation_label(*variation), variation.study)
                for variation in verdict.iter_study_variations(study)
            ),
        ]
    ]
    yield Heading("Change one parameter")
    yield Table(("Change", "f", "Worst case"), rows)
    yield Note(
        "Try them in this order: a narrower prior, fewer quantities, more subjects, and last a "
        "larger ε, the only one that costs privacy.",
        "muted",
    )


def _build_requirement_rows(study: Study) -> Iterator[tuple[str, str, str]]:
    if study.prior and (narrower_prior := verdict.find_widest_prior(study)):
        yield (
            "Narrower prior",
            format_prior_width(study.prior),
            format_prior_width(narrower_prior, format_rounded_down),
        )
    max_quantities = verdict.find_max_quantities(study)
    yield (
        "Fewer quantities",
        f"{study.quantities:,}",
        format_count(max_quantities) if max_quantities else "none",
    )
    yield (
        "More subjects",
        f"{study.subjects:,}",
        format_rounded_up(Fraction(verdict.find_min_subjects(study))),
    )
    yield (
        "Larger ε",
        format_nearest(study.epsilon),
        format_rounded_up(verdict.find_min_study_epsilon(study)),
    )


def _format_variation_label(key: str, study: Study) -> str:
    return {
        "prior": f"Prior {study.prior and format_prior_width(study.prior)}",
        "quantities": f"Quantities {study.quantities:,}",
        "subjects": f"Subjects {study.subjects:,}",
        "epsilon": f"Total ε {format_nearest(study.epsilon)}",
    }[key]


def _build_clipping_view(prior: Prior, study: Study) -> Iterator[Block]:
    if (clipping_result := estimate_clipping(prior)) is None:
        return
    size = format_prior_error(prior, abs(clipping_result.bias)).removeprefix("±")
    bias = f"{size} too {'high' if clipping_result.bias > 0 else 'low'}"
    if len(study.priors) > 1:
        expected = format_nearest(prior.expected)
        yield Heading(f"Expected {expected}, in a prior {format_prior_width(prior)}")
    yield KeyValueList(
        [
            (
                "Expected value",
                f"{format_nearest(clipping_result.position * 100, 3)}% up the range",
            ),
            ("Subjects clipped", format_percent(clipping_result.clipped_fraction)),
            ("Bias of the mean", bias if abs(clipping_result.bias) > 1e-9 else "none"),
        ]
    )
    if clipping_result.is_near_bound:
        side = "lower" if clipping_result.position < 0.5 else "upper"
        relation = "against" if 0 <= clipping_result.position <= 1 else "beyond"
        yield Note(
            f"It lies {relation} the {side} bound. Move that bound: more subjects or more ε "
            "will not remove the bias.",
            "warning",
        )
    spread = "a sixth of the range" if prior.spread is None else format_nearest(prior.spread)
    shape = "normally" if prior.is_linear else "log-normally"
    yield Note(f"Assumes that subjects vary {shape}, with a spread of {spread}.", "muted")


def _get_remaining_epsilon(study: Study, balance: Balance) -> Fraction | None:
    """Return the ε that remains for `study`, or None if the session has no budget."""
    try:
        return find_max_study_epsilon(balance, study) if has_budget(balance.session) else None
    except OverBudgetError:
        return Fraction(0)


def _build_grid_view(study: Study, remaining_epsilon: Fraction | None) -> Iterator[Block]:
    epsilons = {study.epsilon * factor for factor in (Fraction(1, 4), Fraction(1, 2), 1, 2, 4)}
    epsilons |= {remaining_epsilon} if remaining_epsilon else set()
    subject_count = study.subjects
    sizes = sorted(
        {max(subject_count // 2, 1), subject_count, 2 * subject_count, 5 * subject_count}
    )

    def format_cell(epsilon: Fraction, subjects: int) -> str:
        varied_study = study._replace(epsilon=epsilon).replace_subjects(subjects)
        is_worthwhile = get_estimator(varied_study).is_median_within(verdict.MAX_WORTHWHILE_ERROR)
        digits = 2 if varied_study.f >= 0.01 else 1
        ratio = format_range_fraction(varied_study.f, digits)
        return f"{'▸' * (varied_study == study)}{ratio}{'*' if is_worthwhile else ' '}"

    def format_row_label(epsilon: Fraction) -> str:
        if remaining_epsilon is None or epsilon < remaining_epsilon:
            return format_nearest(epsilon, 3)
        return (
            f"{format_rounded_down(epsilon, 3)} left"
            if epsilon == remaining_epsilon
            else f"{format_nearest(epsilon, 3)} over"
        )

    yield Table(
        ("f at ε \\ N", *(f"{format_rounded_up(Fraction(size))} " for size in sizes)),
        [
            (format_row_label(e), *(format_cell(e, size) for size in sizes))
            for e in sorted(epsilons)
        ],
    )
    legend = "▸ is now; * is worthwhile"
    if remaining_epsilon is not None:
        legend += (
            '; "left" is all that remains of the budget'
            if remaining_epsilon
            else "; no budget remains"
        )
    yield Note(f"{legend}.", "muted")
    yield _build_error_chart(study, remaining_epsilon)


def _build_error_chart(study: Study, remaining_epsilon: Fraction | None) -> Chart:
    def compute_point(epsilon: Fraction) -> tuple[float, float]:
        error = get_estimator(study._replace(epsilon=epsilon)).worst_case_median
        return math.log10(epsilon), math.log10(error)

    epsilons = {study.epsilon * Fraction(2) ** power for power in range(-2, 4)}
    curve = [
        compute_point(epsilon)
        for epsilon in sorted(epsilons | {remaining_epsilon or study.epsilon})
    ]
    goal = math.log10(verdict.MAX_WORTHWHILE_ERROR)
    series = [
        Series(f"N {study.subjects:,}", curve),
        Series("worthwhile", [(curve[0][0], goal), (curve[-1][0], goal)], "limit"),
        Series("now", [compute_point(study.epsilon)], "marker"),
    ]
    if remaining_epsilon:
        series.append(Series("all that remains", [compute_point(remaining_epsilon)], "marker"))
    return Chart("Worst-case error / range, against ε", series, x_scale="log", y_scale="log")


def _build_noise_comparison(study: Study, delta: Fraction, composes_rho: bool) -> Iterator[Block]:
    laplace, gaussian, crossover_dimension = compute_noise_crossover(study, delta)
    is_gaussian = study.quantities >= crossover_dimension
    yield Table(
        ("Noise", "Std dev / range"),
        [
            ("Laplace", format_range_fraction(laplace / study.subjects)),
            ("Gaussian", format_range_fraction(gaussian / study.subjects)),
        ],
        marked_index=int(is_gaussian),
    )
    guarantee = format_guarantee(study.epsilon, delta)
    yield Note(
        f"For {guarantee}, {'Gaussian' if is_gaussian else 'Laplace'} noise "
        f"on a mean is the smaller for d = {study.quantities:,}. Gaussian wins from d = "
        f"{format_rounded_up(Fraction(crossover_dimension))}; it costs that δ, and Laplace none."
    )
    if composes_rho:
        yield Note("This ledger composes ρ. At equal ρ, Gaussian noise is smaller for every d.")
