"""For any input, a worksheet returns a result or an error that names the invalid field."""

import math
import random
import subprocess
import sys
from contextlib import suppress
from copy import replace

import pytest

from dptui.accounting.balance import Balance
from dptui.model.release import read_release
from dptui.numerics.cancellation import ComputationCancelledError, cancel_when
from dptui.planning.allocation import compute_allocation
from dptui.presentation.blocks import Chart, Heading, KeyValueList, Table
from dptui.presentation.text import flatten_sections, format_plain_text
from dptui.presentation.worksheets import calibrator, planner
from dptui.presentation.worksheets.allocation import build_allocation_preview
from dptui.values.errors import DptuiError, InputError
from dptui.values.fields import format_value
from tests.support import build_session

EXTREME_VALUES = ("1e-100", "1e-30", "1e-9", "1/3", "1", "2", "700", "1e12", "1e30", "1e100")
VALUES_NEAR_ONE = ("0." + "9" * 200, "1." + "0" * 150 + "1")
INCOMPLETE_VALUES = (
    "",
    " ",
    "-",
    "0",
    "0.",
    "1e",
    "1e-",
    "1/",
    "%",
    "1,000",
    "-1e100",
    "nan",
    "[/x]",
)
CONFLICTING_KEYS = {
    "rho": "epsilon",
    "threshold": "threshold_delta",
    "f": "fold_error",
    "epochs": "steps",
}
BUDGETS = (
    {"epsilon": 5, "delta": 1e-5},
    {"epsilon": 0},
    {"epsilon": 1e100, "delta": 0.5},
    {"rho": 1},
    {"epsilon": 3, "delta": 1e-100, "accounting": "gdp"},
)
DATASETS = ({}, {"records": 1000, "adjacency": "replace"}, {"appearances": 10**6})
SESSIONS = [build_session(b, {"epsilon": 0.1}, **d) for b in BUDGETS for d in DATASETS]


def generate_edge_case_inputs(worksheet, session, rng):
    inputs = worksheet.get_default_inputs(session)
    inputs |= {key: rng.choice(f.choices) for key, f in worksheet.FIELDS.items() if f.choices}
    inputs["participations"] = "1"
    inputs["batches"] = "shuffled"  # has a closed form, so trials are fast
    inputs |= {"trials_drawn": "", "sampled": rng.choice(["no", "no", "poisson"])}
    if inputs.get("given") == "noise-and-epsilon":
        inputs |= {"mechanism": "gaussian", "sampled": "no"}
    fields = ((key, worksheet.FIELDS[key]) for key in worksheet.get_visible_keys(inputs))
    text_keys = [key for key, field in fields if not (field.choices or field.is_advanced)]
    for key in rng.sample(text_keys, rng.choice([1, 1, 2])):
        inputs[key] = rng.choice(3 * EXTREME_VALUES + VALUES_NEAR_ONE + INCOMPLETE_VALUES)
        inputs.pop(CONFLICTING_KEYS.get(key), None)
    return inputs


def assert_renderable(blocks):
    assert "NaN" not in format_plain_text(blocks)
    for chart in (block for block in blocks if isinstance(block, Chart)):
        for x, y in (point for series in chart.series for point in series.points[::10]):
            assert math.isfinite(x + y)
            assert chart.format_x_tick(x) and chart.format_y_tick(y)


def assert_round_trips(release):
    assert read_release({key: format_value(x) for key, x in release.values().items()}) == release


@pytest.mark.parametrize(("worksheet", "trial_count"), [(calibrator, 300), (planner, 100)])
def test_edge_case_inputs_give_result_or_field_error(worksheet, trial_count):
    rng, result_count = random.Random(0), 0
    for _ in range(trial_count):
        session = rng.choice(SESSIONS)
        inputs, balance = generate_edge_case_inputs(worksheet, session, rng), Balance(session)
        with suppress(DptuiError):
            worksheet.take_remaining(inputs, balance)
        try:
            result = worksheet.compute_result(inputs, session)
        except InputError as error:
            assert {problem.key for problem in error.problems} <= set(
                worksheet.get_visible_keys(inputs)
            )
            continue
        result_count += 1
        assert_renderable(result.blocks + flatten_sections(worksheet.build_views(inputs, balance)))
        if result.release:
            assert_round_trips(result.release)
    assert result_count > trial_count / 5


def test_edge_case_allocations_fit_or_raise():
    rng, allocation_count = random.Random(0), 0
    kinds = [("laplace", "scale"), ("gaussian", "sigma"), ("declared", "mu")]
    for _ in range(120):
        rows = [
            {"mechanism": mechanism, "count": rng.choice([1, 10**9])}
            | {key: rng.choice(EXTREME_VALUES) for key in (amount, "weight", "target_margin")}
            | {"gaussian": {"delta": 1e-20}, "declared": {"at_delta": 1e-20}}.get(mechanism, {})
            for mechanism, amount in rng.sample(kinds, 2)
        ]
        session = build_session(rng.choice(BUDGETS), *rows, **rng.choice(DATASETS))
        strategy = rng.choice(["proportional", "even", "weights", "margins"])
        reserve = rng.choice(["", "", "", "", "5%", *INCOMPLETE_VALUES[:5], "1e-100"])
        with suppress(DptuiError):
            allocation = compute_allocation(session, {"how": strategy, "reserve": reserve})
            assert allocation.peak_usage.fits
            assert_renderable(build_allocation_preview(session, allocation))
            for _, new_release, _ in allocation.edits:
                assert_round_trips(new_release)
            allocation_count += 1
    assert allocation_count > 20


def iter_choice_inputs(worksheet, session):
    defaults = worksheet.get_default_inputs(session) | {
        "subjects": "200",
        "batches": "poisson",
        "participations": "2",
    }
    for key, field in worksheet.FIELDS.items():
        yield from (defaults | {key: choice} for choice in field.choices)


@pytest.mark.parametrize("worksheet", [calibrator, planner])
def test_default_result_of_every_choice_fits_80_columns(worksheet):
    budget = {"epsilon": 5, "delta": 1e-6, "accounting": "zcdp"}
    session = build_session(budget, {"epsilon": 0.137}, records=20_000, appearances=2)
    for inputs in iter_choice_inputs(worksheet, session):
        if inputs.get("trials_drawn"):
            inputs["trials"] = "5"
        if inputs.get("given") == "noise-and-epsilon":
            inputs["mechanism"] = "gaussian"
        if inputs.get("sampled") == "fixed-size" or inputs.get("mechanism") == "dp-ftrl":
            session = replace(session, dataset=session.dataset._replace(adjacency="replace"))
            inputs["sample_size"] = "100"
        blocks = worksheet.compute_result(inputs, session).blocks + flatten_sections(
            worksheet.build_views(inputs, Balance(session))
        )
        text = format_plain_text(b for b in blocks if isinstance(b, KeyValueList | Table | Heading))
        assert max(map(len, text.splitlines())) <= 76, text


@pytest.mark.parametrize("worksheet", [calibrator, planner])
def test_views_are_cancellable(worksheet):
    balance = Balance(SESSIONS[0])
    with cancel_when(lambda: True), pytest.raises(ComputationCancelledError):
        worksheet.build_views(worksheet.get_default_inputs(SESSIONS[0]), balance)


def test_closed_form_results_do_not_import_numpy():
    script = """
import contextlib, itertools, sys
from dptui import InputError
from dptui.mechanisms.registry import MECHANISMS
from dptui.accounting.settings import parse_settings
from dptui.accounting.rules import RULES
from dptui.presentation.worksheets import calibrator, planner

choices = [calibrator.FIELDS[key].choices for key in ("mechanism", "given", "keys")]
for accountant, appearances, (mechanism, given, keys) in itertools.product(
    RULES, (1, 3), itertools.product(*choices)
):
    session = parse_settings(
        dict(epsilon=3, delta=1e-6, accounting=accountant, appearances=appearances, records=5000)
    )
    inputs = calibrator.get_default_inputs(session) | dict(
        mechanism=mechanism, given=given, keys=keys, query="histogram", count="4", margin="0.5"
    )
    if not MECHANISMS[mechanism].is_numerical:
        with contextlib.suppress(InputError):
            calibrator.compute_result(inputs, session)
    planner.compute_result(planner.get_default_inputs(session), session)
print(sorted({"numpy", "scipy"} & set(sys.modules)))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[]\n", "")
