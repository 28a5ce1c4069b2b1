from dptui.accounting.balance import Balance
from dptui.presentation.blocks import Chart, Note, Table
from dptui.presentation.risk import build_risk_view
from dptui.presentation.text import format_plain_text
from tests.support import build_session

SPENT = {"status": "spent"}


def build_view(budget, *releases, **dataset):
    return build_risk_view(Balance(build_session(budget, *releases, **dataset)))


def get_single_block(block_type, blocks):
    (block,) = (block for block in blocks if isinstance(block, block_type))
    return block


def test_current_and_projected_risks_are_rounded_up():
    blocks = build_view({"epsilon": 3}, {**SPENT, "epsilon": 1}, {"epsilon": 1}, unit="patient")
    current, projected = blocks[0].text, blocks[1].text
    # e/(1 + e) is 73.106% and e × 1% is 2.718%; at ε 2 they are 88.080% and 7.389%.
    assert (
        current.startswith("Now: ")
        and "patient" in current
        and "73.2%" in current
        and "2.72%" in current
    )
    assert (
        projected.startswith("After the plan: ") and "88.1%" in projected and "7.39%" in projected
    )
    assert "except" not in current
    assert get_single_block(Table, blocks).rows[-1] == (
        "Budget used up",
        "95.3%",
        "2.01%",
        "20.1%",
        "95.6%",
    )


def test_nonzero_delta_adds_failure_probability():
    blocks = build_view({"epsilon": 1, "delta": 1e-6}, {**SPENT, "epsilon": 1, "delta": 1e-6})
    assert "73.4% sure, except with probability 1 in 10,000" in blocks[0].text  # ε − ln 0.99


def test_projected_row_is_omitted_without_plan():
    blocks = build_view({"epsilon": 3}, {**SPENT, "epsilon": 1})
    assert [row[0] for row in get_single_block(Table, blocks).rows] == ["Now", "Budget used up"]


def test_empty_session_plots_risk_at_budget_cap():
    blocks = build_view({"epsilon": 1})
    assert "nothing has been released" in blocks[0].text
    assert "budget used up" in [line.label for line in get_single_block(Chart, blocks).series]


def test_large_epsilon_gives_vacuous_bounds():
    text = build_view({"epsilon": 20}, {**SPENT, "epsilon": 20})[0].text
    assert "all but certain" in text and "up to all" in text


def test_replace_adjacency_makes_no_membership_claim():
    text = build_view({"epsilon": 1}, {**SPENT, "epsilon": 1}, adjacency="replace")[0].text
    assert "guess" in text and "is in the data" not in text


def test_risk_table_fits_76_columns():
    blocks = build_view({"rho": 1}, {**SPENT, "rho": 0.01}, {"rho": 0.5})
    text = format_plain_text(block for block in blocks if not isinstance(block, Note))
    assert 0 < max(map(len, text.splitlines())) <= 76
