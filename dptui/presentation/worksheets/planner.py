"""The planner worksheet: the accuracy of d means over N subjects at a given ε."""

from collections.abc import Iterator, Mapping

from dptui.accounting.balance import Balance, uses_basic_composition
from dptui.model.session import Session
from dptui.planning.study import releases, verdict
from dptui.planning.study.error_model import Study
from dptui.planning.study.estimator import estimate_clipping, get_estimator
from dptui.planning.study.figures import compute_cohort_figures
from dptui.planning.study.inputs import PLANNER_FIELDS
from dptui.planning.study.request import list_planner_keys, parse_study_request, solve_study
from dptui.presentation.blocks import Block, KeyValueList, Note, Section, Table
from dptui.presentation.worksheets.planner_views import build_study_views
from dptui.presentation.worksheets.result import WorksheetResult, format_ledger_charge
from dptui.presentation.worksheets.study_formatting import (
    build_verdict_note,
    format_prior_width,
    format_range_fraction,
    format_study_error,
)
from dptui.values.formatting import format_count, format_rounded_down, format_rounded_up

FIELDS = PLANNER_FIELDS
get_visible_keys = list_planner_keys
take_remaining = releases.apply_remaining_to_study


def get_default_inputs(session: Session) -> dict[str, str]:
    return {
        "solve_for": "error",
        "quantities": "3",
        "epsilon": "0.5",
        "subjects": "20",
        "range": "fold",
        "prior_fold": "8",
        "prior_low": "1",
        "prior_high": "8",
        "fold_error": "1.5",
        "error": "1",
    }


def compute_result(inputs: Mapping[str, str], session: Session) -> WorksheetResult:
    """Solve the study that `inputs` describes.

    Args:
        inputs: The text of each form field, by key.
        session: Supplies the dataset and the accountant.

    Returns:
        The result blocks and the release to add to the plan.

    Raises:
        InputError: An input is missing or invalid.
    """
    question = parse_study_request(inputs)
    study = solve_study(question, session.dataset)
    release = releases.build_study_release(study)
    rows = [
        *_build_solution_rows(question.solve_for, study),
        *_build_error_rows(study),
        *_build_cost_rows(study),
    ]
    if not uses_basic_composition(session):
        rows.append(("Ledger charges", format_ledger_charge(release.terms, release.count, session)))
    blocks: list[Block] = [
        build_verdict_note(study, question.solve_for == "error"),
        KeyValueList(rows),
    ]
    if question.solve_for != "error" and not verdict.meets_target(study):
        explanation = "f = d/(εN) omits the noise in the count, so the estimator needs more."
        blocks.append(Note(explanation, "muted"))
    if len(study.cohorts) > 1:
        blocks.append(_build_cohort_table(study))
    if any(
        clipping_result and clipping_result.is_near_bound
        for clipping_result in map(estimate_clipping, study.priors)
    ):
        blocks.append(Note("An expected value is near or beyond a clipping bound.", "warning"))
    return WorksheetResult(blocks, release)


def build_views(inputs: Mapping[str, str], balance: Balance) -> list[Section]:
    """Return the detail views for `inputs`. Raises `InputError` as `compute_result` does."""
    question = parse_study_request(inputs)
    return build_study_views(
        solve_study(question, balance.session.dataset), question.delta, balance
    )


def _build_solution_rows(unknown: str, study: Study) -> Iterator[tuple[str, str]]:
    """Yield `unknown` as solved from f = d/(εN), then the value that the estimator requires."""
    match unknown:
        case "epsilon":
            label, formula_value, estimator_value = (
                "Total ε needed",
                format_rounded_up(study.epsilon),
                format_rounded_up(verdict.find_min_study_epsilon(study)),
            )
        case "subjects":
            label, formula_value = "Subjects needed", f"{study.subjects:,}"
            estimator_value = format_count(verdict.find_min_subjects(study))
        case "quantities":
            label, formula_value = "Max quantities", f"{study.quantities:,}"
            estimator_value = format_count(verdict.find_max_quantities(study))
        case "prior" if study.prior and (max_prior := verdict.find_widest_prior(study)):
            label, formula_value = (
                "Widest prior",
                format_prior_width(study.prior, format_rounded_down),
            )
            estimator_value = format_prior_width(max_prior, format_rounded_down)
        case _:
            return
    yield label, formula_value
    if not verdict.meets_target(study):
        yield "For the estimator", estimator_value


def _build_error_rows(study: Study) -> Iterator[tuple[str, str]]:
    estimator, prior = get_estimator(study), study.prior
    yield (
        "Median error",
        format_study_error(study, estimator.median) + " of the range" * (not prior),
    )
    yield (
        "Worst case",
        format_study_error(study, estimator.worst_case_median) + " of the range" * (not prior),
    )
    yield "Noise/signal f", format_range_fraction(study.f)
    if prior:
        yield (
            "Mean error" if prior.is_linear else "Fold-error",
            f"{format_study_error(study, study.f)} by f",
        )


def _build_cost_rows(study: Study) -> Iterator[tuple[str, str]]:
    per_quantity = f"{format_rounded_up(study.epsilon_per_sum)} each"
    if study.appearances > 1:
        yield "ε per person", format_rounded_up(study.epsilon)
        yield "ε per record", per_quantity
        yield "Max records/unit", f"{study.appearances:,}"
    else:
        yield "Cost", f"ε {format_rounded_up(study.epsilon)}, {per_quantity}"
    yield "Noise scale", f"{format_rounded_up(study.scale)} times the range"


def _build_cohort_table(study: Study) -> Table:
    rows = [
        (
            f"{size:,}",
            format_range_fraction(f, 2),
            format_study_error(study, worst_case_median),
            cohort_verdict,
        )
        for size, f, cohort_verdict, _, worst_case_median in compute_cohort_figures(study)
    ]
    return Table(("Cohort", "f", "Worst case", "Verdict"), rows, ">>><")
