"""Running totals are summed or collapsed only as the `cumulative` option specifies."""

import json

import pytest

from tests.support import build_session_toml, run_cli, write_session


@pytest.fixture
def import_log(tmp_path):
    def run_import(text, *flags, budget=frozendict(), filename="log.csv"):
        path = write_session(tmp_path, build_session_toml({"epsilon": 50, "delta": 1e-3, **budget}))
        table = write_session(tmp_path, text.replace(" / ", "\n") + "\n", filename)
        return run_cli("import", path, table, "--status", "spent", "--dry-run", "--json", *flags)

    return run_import


@pytest.mark.parametrize(
    ("text", "flags", "last_total", "row_sum"),
    [
        ("name,epsilon / A,1 / B,2 / C,2 / D,3 / E,4", [], 4, 12),
        ("name,epsilon / Epoch 1,1 / Epoch 2,2 / Epoch 3,3", [], 3, 6),
        ("round,epsilon / 1,1 / 2,3", ["--columns=round=name"], 3, 4),
        ("name,epoch,epsilon / M,1,1 / M,2,3", ["--ignore=epoch"], 3, 4),
        ("name,eps_so_far / A,2 / B,2", ["--columns=eps_so_far=epsilon"], 2, 4),
        ("name,epsilon / A,1 / A,2 / A,4 / B,1 / B,2 / B,3", [], 4 + 3, 13),
        ("name,epsilon / A,1 / B,1 / A,2 / B,2 / A,3 / B,3", [], 3 + 3, 12),
        ("name,epsilon / A step 1,1 / A step 2,2 / A step 3,3 / B step 1,3", [], 3 + 3, 9),
        (
            "round,site,epsilon / 1,a,1 / 1,b,2 / 2,a,5 / 2,b,3",
            ["--columns=round=name,site=part"],
            max(5, 3),
            max(1 + 5, 2 + 3),
        ),
    ],
)
def test_suspected_running_totals_require_cumulative_option(
    import_log, text, flags, last_total, row_sum
):
    assert [problem["key"] for problem in import_log(text, *flags).json["problems"]] == [
        "cumulative"
    ]
    assert import_log(text, *flags, "--cumulative=yes").json["epsilon_spent"] == last_total
    assert import_log(text, *flags, "--cumulative=no").json["epsilon_spent"] == row_sum


@pytest.mark.parametrize(
    ("text", "flags", "row_sum"),
    [
        ("name,epsilon / A,1 / B,2 / C,4", [], 7),
        ("name,epsilon / A,1 / B,2 / C,4 / D,3 / E,5", [], 15),
        ("round,epsilon / 1,2 / 2,2 / 3,2 / 4,2", ["--columns=round=name"], 8),
    ],
)
def test_ordinary_table_does_not_require_cumulative_option(import_log, text, flags, row_sum):
    assert import_log(text, *flags).json["epsilon_spent"] == row_sum


def test_initial_zero_of_a_running_total_needs_no_confirmation(import_log):
    result = import_log("name,epsilon / 0,0.00 / 1,0.50 / 2,0.75", "--cumulative=yes")
    assert result.json["epsilon_spent"] == 0.75


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,epsilon / 1,1 / 2,3 / 3,2", "row 4, column B: epsilon: decreases from 3 to 2"),
        ("name,epsilon,delta / 1,1,1e-5 / 2,3,", "delta: decreases"),
        ("name,epsilon / 1,1 / 1,1 / 2,2 / 2,2", "occurs twice"),
        ("name,epsilon / A,1 / B,2 / A,3 / B,4", "or one for each name"),
        ("name,epsilon,count / 1,1,1 / 2,2,2", "count: is 2"),
        ("name,epsilon,appearances / 1,1,5 / 2,2,1", "appearances: changes"),
        ("name,epsilon,reads / 1,1,2025 / 2,2,2026", "reads: changes"),
        ("name,mechanism,epsilon / 1,laplace,1 / 2,laplace,2", "must be a declared epsilon"),
    ],
)
def test_last_row_that_may_not_bound_the_others_is_rejected(import_log, text, cause):
    result = import_log(text, "--cumulative=yes", budget={"per": "year"})
    assert (result.status, cause in result.out) == (2, True)


def test_json_running_totals_require_cumulative_option(import_log):
    text = json.dumps([{"name": f"Round {n}", "epsilon": n} for n in (1, 2, 3)])
    assert import_log(text, filename="log.json").json["problems"][0]["key"] == "cumulative"
    assert import_log(text, "--cumulative=yes", filename="log.json").json["epsilon_spent"] == 3
