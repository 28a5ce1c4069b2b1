"""Solving a study of noisy means against a balance."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.planning.study.error_model import Study
from dptui.planning.study.figures import StudyFigures, compute_study_figures
from dptui.planning.study.releases import apply_remaining_to_study, build_study_release
from dptui.planning.study.request import parse_study_request, solve_study
from dptui.services.worksheets import fits_after_plan


class StudyResult(NamedTuple):
    inputs: Mapping[str, str]
    """The inputs, including the chosen ε if the study takes the remaining budget."""
    study: Study
    delta: Fraction
    fits: bool | None
    """Whether the release fits in addition to the plan. None without a budget."""

    @property
    def figures(self) -> StudyFigures:
        return compute_study_figures(self.study, self.delta)._replace(fits=self.fits)


def plan_study(inputs: Mapping[str, str], balance: Balance, takes_remaining: bool) -> StudyResult:
    """Solve for the missing input. With `takes_remaining`, ε is what remains after the plan."""
    if takes_remaining:
        inputs = apply_remaining_to_study(inputs, balance)
    question, session = parse_study_request(inputs), balance.session
    study = solve_study(question, session.dataset)
    fits = fits_after_plan(build_study_release(study), balance)
    return StudyResult(inputs, study, question.delta or session.budget.delta, fits)
