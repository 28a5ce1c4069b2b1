from copy import replace
from fractions import Fraction

import pytest

from dptui.accounting.balance import Balance
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit
from dptui.model.dataset import Dataset
from dptui.planning.study.releases import build_study_release, parse_stored_study
from dptui.planning.study.request import parse_study_request, solve_study
from tests.planning.calibrator.support import format_inputs
from tests.support import build_session

STUDY_INPUTS = {"quantities": 3, "epsilon": 0.6, "subjects": "40, 120"}


def build_study(dataset, **inputs):
    return solve_study(parse_study_request(format_inputs(**STUDY_INPUTS | inputs)), dataset)


@pytest.mark.parametrize("dataset", [{}, {"appearances": 2}, {"adjacency": "replace"}])
def test_study_release_costs_total_epsilon(dataset):
    session = build_session({"epsilon": 1}, **dataset)
    row = build_study_release(build_study(session.dataset))
    assert row.count == 1
    assert Balance(apply_plan_edits(session, [RowEdit(None, row)])).projected.epsilon == Fraction(
        6, 10
    )


@pytest.mark.parametrize(
    "prior",
    [
        {},
        {"prior_fold": "5, 8", "fold_error": 1.5},
        {"range": "fold-range", "prior_low": "1/4", "prior_high": "4, 9", "f": 0.1},
        {"range": "linear", "prior_low": "-5, 0", "prior_high": 20, "error": 3},
    ],
)
def test_study_round_trips_through_release(prior):
    study = build_study(Dataset(), **prior)
    stored = parse_stored_study(build_study_release(study), Dataset())
    assert (stored.current_study, stored.verdict) == (study, "worthwhile")


def test_stored_study_uses_current_release_noise():
    row = build_study_release(build_study(Dataset()))
    noisier = replace(
        row, terms=row.terms.replace_mechanism(row.mechanism.replace_noise(Fraction(20)))
    )
    assert parse_stored_study(noisier, Dataset()).current_study.f == Fraction(20, 40)
    assert (
        parse_stored_study(replace(row, study="see the protocol"), Dataset()).current_study is None
    )
