"""Every OverBudgetError carries the figures that docs/reference/python.md lists."""

import runpy
import sys
from fractions import Fraction
from pathlib import Path
from unittest.mock import Mock

import pytest

import dptui
from dptui.mechanisms.batches import POISSON
from tests.support import build_session_toml, write_session

FIGURE_KEYS = {"epsilon_reached", "delta_reached", "exceeds", "limit", "period"}
OVER_BUDGET_ROW, FULL_BUDGET_ROW, HALF_BUDGET_ROW = (
    {"epsilon": epsilon} for epsilon in (2, 1, 0.5)
)
TRAINING_KEYS = {"batches": "poisson", "sampling_rate": 0.5, "noise_multiplier": 0.3}


def make_remaining_call(mechanism, **keys):
    return lambda path: dptui.calibrate(mechanism, session=path, remaining=True, **keys)


@pytest.mark.parametrize(
    ("message", "budget", "rows", "call", "exceeds"),
    [
        ("would reach", {}, [], lambda path: dptui.spend(path, "a", epsilon=2), "epsilon"),
        ("already over budget", {}, [OVER_BUDGET_ROW], make_remaining_call("laplace"), "epsilon"),
        ("for this mechanism", {}, [FULL_BUDGET_ROW], make_remaining_call("laplace"), "epsilon"),
        ("no δ remains", {}, [HALF_BUDGET_ROW], make_remaining_call("gaussian"), "delta"),
        (
            "not even one step",
            {"delta": 1e-6, "accounting": "rdp"},
            [],
            make_remaining_call("dp-sgd", **TRAINING_KEYS),
            "epsilon",
        ),
        (
            "use all of",
            {},
            [OVER_BUDGET_ROW | {"locked": True}, HALF_BUDGET_ROW],
            dptui.allocate,
            "epsilon",
        ),
        ("their δ", {"delta": 1e-9}, [HALF_BUDGET_ROW | {"delta": 1e-6}], dptui.allocate, "delta"),
        ("overspent", {}, [OVER_BUDGET_ROW | {"status": "spent"}], dptui.approve, "epsilon"),
        ("plan does not fit", {}, [OVER_BUDGET_ROW], dptui.approve, "epsilon"),
    ],
)
def test_error_has_documented_figures(tmp_path, message, budget, rows, call, exceeds):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1, **budget}, *rows))
    with pytest.raises(dptui.OverBudgetError, match=message) as caught:
        call(path)
    assert caught.value.figures.keys() >= FIGURE_KEYS
    assert caught.value.figures["exceeds"] == exceeds


def test_allocation_fallback_error_has_documented_figures(tmp_path):
    """The locked row leaves ε 1e-120, which is below the smallest amount that the search tries."""
    locked_row = {"epsilon": "0." + "9" * 120, "locked": True}
    target_row = {"mechanism": "laplace", "epsilon": 0.5, "target_margin": 10}
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}, locked_row, target_row))
    with pytest.raises(dptui.OverBudgetError, match="lower the reserve") as caught:
        dptui.allocate(path, "margins")
    assert caught.value.figures.keys() >= FIGURE_KEYS
    assert caught.value.figures["exceeds"] == "epsilon"


def test_opacus_frozen_plan_error_has_documented_figures(tmp_path, monkeypatch):
    # Only the loader checks need torch. `run_path` keeps this copy out of `sys.modules`.
    monkeypatch.setitem(sys.modules, "dptui.adapters.opacus_loaders", Mock())
    adapter = runpy.run_path(str(Path(dptui.__file__).parent / "adapters" / "opacus.py"))
    budget = {"epsilon": 1, "delta": 1e-6, "accounting": "fixed-plan"}
    path = write_session(tmp_path, build_session_toml(budget, {"epsilon": 0.5}))
    before = path.read_bytes()
    batches = adapter["_BatchSampling"](POISSON, Fraction(1, 10), record_count=100)
    run = adapter["_GuardedRun"](path, "Model", keys={}, batches=batches, epochs=1)
    with pytest.raises(dptui.OverBudgetError, match='no steps of "Model" left') as caught:
        run._claim_unit(noise=1.0, draw_count=1)
    figures = caught.value.figures
    assert figures.keys() >= FIGURE_KEYS
    assert figures["exceeds"] == "epsilon"
    assert figures["epsilon_reached"] == pytest.approx(0.5, rel=1e-3)
    assert path.read_bytes() == before


def test_only_the_builder_constructs_the_error():
    """The spend dialog extends the message of an error, and passes its figures on."""
    sources = Path(dptui.__file__).parent.rglob("*.py")
    texts = {path.name + " " + path.parent.name: path.read_text() for path in sources}
    counts = {
        name: text.count("OverBudgetError(") - text.count("**error.figures")
        for name, text in texts.items()
    }
    assert {name for name, count in counts.items() if count > 0} == {
        "errors.py values",
        "refusals.py ledger",
    }
