"""The report's section on studies: the planner's assumptions and verdicts."""

import re
from collections.abc import Iterator

from dptui.model.dataset import Dataset
from dptui.model.release import VOID
from dptui.model.session import Session
from dptui.planning.study.estimator import get_estimator
from dptui.planning.study.inputs import PLANNER_FIELDS
from dptui.planning.study.releases import StoredStudy, parse_stored_study
from dptui.planning.study.verdict import get_verdict
from dptui.presentation.blocks import Block, Heading, KeyValueList, Note, build_truncation_notes
from dptui.presentation.worksheets.study_formatting import (
    build_verdict_note,
    format_range_fraction,
    format_study_error,
)

_MAX_STUDIES = 50


def build_ledger_study_blocks(session: Session) -> Iterator[Block]:
    rows = [row for row in session.releases if row.study and row.status != VOID]
    for row in rows[:_MAX_STUDIES]:
        stored_study = parse_stored_study(row, session.dataset)
        yield Heading(f"Study: {row.name}")
        yield KeyValueList(list(_iter_study_rows(stored_study, session.dataset)))
        if stored_study.current_study:
            yield build_verdict_note(stored_study.current_study)
            if stored_study.verdict not in (
                "",
                get_verdict(get_estimator(stored_study.current_study)),
            ):
                yield Note(
                    f"Its noise has changed since it was judged {stored_study.verdict}.", "warning"
                )
        elif stored_study.verdict:
            yield Note(f"It was judged {stored_study.verdict}, and has changed since.", "warning")
    yield from build_truncation_notes(len(rows) - _MAX_STUDIES, "study row")


def _iter_study_rows(stored_study: StoredStudy, dataset: Dataset) -> Iterator[tuple[str, str]]:
    for key, text in stored_study.assumptions.items():
        if (
            key == "subjects"
            and dataset.is_size_private
            and _sum_cohort_sizes(text) == dataset.records
        ):
            text = "all records"
        yield PLANNER_FIELDS[key].label.removeprefix("or ") if key in PLANNER_FIELDS else key, text
    if study := stored_study.current_study:
        estimator = get_estimator(study)
        yield "Noise-to-signal ratio f", format_range_fraction(study.f)
        errors = (
            format_study_error(study, error)
            for error in (estimator.median, estimator.worst_case_median)
        )
        yield "Typical error", "{}; worst-case median {}".format(*errors)


def _sum_cohort_sizes(cohort_sizes: str) -> int:
    return sum(map(int, re.findall(r"\d{1,15}", cohort_sizes)))
