import pytest

import dptui
from dptui.accounting.rules import RULES
from tests.generated_sessions import generate_session_toml
from tests.oracles import compute_gaussian_epsilon, is_tight_upper_bound
from tests.support import build_session_toml, run_cli, write_session

SPENT_ROW = {"epsilon": 2.4, "status": "spent"}
QUARTERLY = {"name": "Quarterly", "mechanism": "laplace", "epsilon": 0.35, "count": 4}


def test_json_output_has_balance(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}, SPENT_ROW, QUARTERLY))
    result = run_cli("status", path, "--json")
    expected = {
        "accounting": "basic",
        "epsilon_budget": 5,
        "epsilon_spent": 2.4,
        "epsilon_projected": 3.8,
        "epsilon_remaining": 1.2,
        "delta_projected": 0,
        "rho_projected": None,
        "share_used": 0.76,
        "fits": True,
        "extra_releases": 3,
    }
    assert result.status == 0
    assert {key: result.json[key] for key in expected} == expected
    methods = {key: method["epsilon"] for key, method in result.json["methods"].items()}
    assert methods == {"basic": 3.8, "advanced": 3.8, "zcdp": None, "rdp": 3.8, "tight": 3.8}
    assert dptui.status(dptui.load(path)) == result.json


def test_text_output_has_balance(tmp_path):
    rows = (SPENT_ROW, QUARTERLY | {"part": "site/\x1b[31m"})
    status, out, _ = run_cli(
        "status", write_session(tmp_path, build_session_toml({"epsilon": 5}, *rows))
    )
    assert status == 0
    for expected_text in (
        "ε 3.8 at δ 0",
        "ε 1.2",
        "76%",
        '3 more fit like "Quarterly"',
        "in site/␛[31m.",
    ):
        assert expected_text in out


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_over_budget_plan_exits_1_and_reports_excess(tmp_path, flags):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 5}, SPENT_ROW, QUARTERLY | {"count": 8})
    )
    status, out, _ = run_cli("status", path, *flags)
    assert status == 1
    assert ('"epsilon_remaining": -0.2,' if flags else "ε is over by 0.2.") in out


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_unsupported_row_error_names_file_and_row(tmp_path, flags):
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}, {"name": "Model", "rho": 1}))
    status, _, err = run_cli("status", path, *flags)
    assert status == 2
    assert f'{path}: release "Model": at_delta: missing' in err


@pytest.mark.parametrize("accounting", RULES)
def test_empty_ledger_has_full_budget_remaining(tmp_path, accounting):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 1, "delta": 1e-6, "accounting": accounting})
    )
    figures = run_cli("status", path, "--json").json
    assert (figures["epsilon_remaining"], figures["extra_releases"]) == (1, None)
    assert (figures["epsilon_spent"], figures["delta_spent"]) == (0, 0)
    assert run_cli("status", path).status == 0


@pytest.mark.parametrize("accounting", RULES)
def test_generated_sessions_fit(tmp_path, accounting):
    assert (
        run_cli(
            "status", write_session(tmp_path, generate_session_toml(accounting, 5, seed=1))
        ).status
        == 0
    )


def test_large_ledger_compares_methods_only_with_flag(tmp_path):
    rows = ({"mu": f"1/{n}"} for n in range(100, 201))
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 1, "delta": 1e-6, "accounting": "gdp"}, *rows)
    )
    assert "Add --compare" in run_cli("status", path).out
    assert "PLD" in run_cli("status", path, "--compare").out
    default, full = (
        run_cli("status", path, "--json", *flags).json for flags in ([], ["--compare"])
    )
    assert default["methods"]["tight"]["extra_releases"] is None
    assert full["methods"]["tight"]["extra_releases"] == default["extra_releases"] > 0


def test_tight_epsilon_covers_spent_and_planned_rows_but_not_void_ones(tmp_path):
    rows = ({"mu": 1, "status": status} for status in ("spent", "planned", "void"))
    path = write_session(tmp_path, build_session_toml({"rho": 9, "delta": 1e-6}, *rows))
    assert is_tight_upper_bound(
        dptui.tight_epsilon(dptui.load(path)), compute_gaussian_epsilon(2, "1e-6")
    )


def test_exactly_filled_budget_displays_equal_cap_and_usage(tmp_path):
    rho = {"rho": "293764/114921"}
    out = run_cli(
        "status", write_session(tmp_path, build_session_toml(rho | {"delta": 1e-10}, rho))
    ).out
    assert out.count("ρ 2.5563, ε 17.144 at δ 1e-10") == 2


def test_methods_are_compared_only_if_one_gives_an_epsilon(tmp_path):
    for parameters, is_compared in (({"epsilon": 0.1}, True), ({"rho": 0.1}, False)):
        out = run_cli(
            "status", write_session(tmp_path, build_session_toml({"rho": 1}, parameters))
        ).out
        assert ("Assumes" in out, "No method" in out) == (is_compared, not is_compared)


def test_period_and_group_by_select_figures(tmp_path):
    path = tmp_path / "hospital.toml"
    dptui.new(path, example="hospital")
    figures = run_cli("status", path, "--period", 2027, "--group-by", "team", "--json").json
    assert figures == dptui.status(path, period=2027, group_by="team")
    assert (figures["period"], figures["unit"]) == ("2027", "patient-year")
    assert (figures["epsilon_spent"], figures["epsilon_projected"]) == (0, 2.3)
    assert figures["lifetime"] == {"epsilon": 4.7, "delta": 0, "rho": None}
    groups = {tag: group["epsilon_projected"] for tag, group in figures["groups"].items()}
    assert groups == {"team/finance": 0.8, "team/quality": 1.5}
    assert figures["limits"]["Finance"]["epsilon_remaining"] == 0.4
    all_periods = dptui.status(path)
    assert (all_periods["period"], all_periods["share_spent"], all_periods["share_planned"]) == (
        "2026",
        0.7,
        0.1,
    )
    assert "ε 3 at δ 0 per patient-year" in run_cli("status", path).out


def test_single_budget_output_omits_periods_and_limits(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}, SPENT_ROW, QUARTERLY))
    out = run_cli("status", path).out.lower()
    assert not any(word in out for word in ("period", "limit", "over all", " per "))
    assert "does not renew" in run_cli("status", path, "--period", 2027).err
    assert "no release has a tag" in run_cli("status", path, "--group-by", "team").err


def test_delta_near_one_is_not_shown_as_guarantee(tmp_path):
    text = build_session_toml(
        {"epsilon": 500, "delta": 1e-5}, {"epsilon": 5, "delta": 1e-6}, appearances=8
    )
    assert "With the plan      no guarantee" in run_cli("status", write_session(tmp_path, text)).out


def test_new_session_accepts_resetting_allowance(tmp_path):
    path = tmp_path / "paced.toml"
    assert "resets: missing" in run_cli("new", path, "--epsilon", 3, "--allowance", 1).err.replace(
        "-", ""
    )
    figures = run_cli(
        "new", path, "--epsilon", 3, "--allowance", 1, "--resets", "month", "--json"
    ).json
    assert (figures["per"], figures["limits"]["Allowance"]["current"]["epsilon_remaining"]) == (
        None,
        1,
    )
    assert run_cli("spend", path, "--name", "a", "--epsilon", 2).status == 1
