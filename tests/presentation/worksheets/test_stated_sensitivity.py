import pytest

from tests.presentation.worksheets.test_ledger_consistency import (
    INPUT_CASES,
    build_accountant_session,
    build_worksheet_case,
)

ADDITIVE_NOISE_CASES = [
    name for name in INPUT_CASES if name not in ("exponential", "response", "training")
]


@pytest.mark.parametrize("accountant", ["basic", "zcdp"])
@pytest.mark.parametrize("wrapper", [{}, {"sampled": "poisson"}])
@pytest.mark.parametrize("name", ADDITIVE_NOISE_CASES)
def test_planned_release_states_sensitivity(accountant, wrapper, name):
    session = build_accountant_session(accountant)
    worksheet, inputs = build_worksheet_case(name, session, **wrapper)
    assert "sensitivity" in worksheet.compute_result(inputs, session).release.values()
