"""Exporting or importing a spend must not reduce its privacy cost."""

import pytest

import dptui
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS
from dptui.tables.exporting import EXPORT_FORMATS
from tests.support import build_session_toml, run_cli, write_session

SPEND = {"status": "spent", "epsilon": 1}


def export_and_import(directory, source, target, format):
    dptui.export(
        write_session(directory, source, "source.toml"), table := directory / f"ledger.{format}"
    )
    return run_cli("import", write_session(directory, target), table, "--json")


@pytest.mark.parametrize("format", EXPORT_FORMATS)
@pytest.mark.parametrize(("old", "new"), [("replace", "add-remove"), ("add-remove", "replace")])
def test_spend_import_requires_same_adjacency(tmp_path, format, old, new):
    source = build_session_toml({"epsilon": 5}, SPEND, adjacency=old)
    result = export_and_import(
        tmp_path, source, build_session_toml({"epsilon": 5}, adjacency=new), format
    )
    assert (result.status, "changes the cost of spends" in result.err) == (2, True)
    assert (
        export_and_import(
            tmp_path, source, build_session_toml({"epsilon": 5}, adjacency=old), format
        ).status
        == 0
    )


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_export_preserves_dataset_appearances(tmp_path, format):
    source = build_session_toml({"epsilon": 5}, SPEND, appearances=3)
    assert (
        export_and_import(tmp_path, source, build_session_toml({"epsilon": 5}), format).json[
            "epsilon_spent"
        ]
        == 3
    )


@pytest.mark.parametrize("key", sorted({*PARAMETER_FIELDS, "count", "status", "reads"} - {"noise"}))
@pytest.mark.parametrize(
    "flag_template", ["--ignore={}", "--columns={}=ignore", "--columns={}=note"]
)
def test_cost_column_cannot_be_ignored(tmp_path, key, flag_template):
    table = write_session(tmp_path, f"name,{key}\nA,2\n", "table.csv")
    result = run_cli(
        "import",
        write_session(tmp_path, build_session_toml({"epsilon": 5})),
        table,
        flag_template.format(key),
    )
    assert (result.status, "cannot be ignored" in result.err) == (2, True)


TRAINING_LOG = (
    "name,status,mechanism,epsilon,noise_multiplier,sampling_rate,steps,count\n"
    "A,spent,dp-sgd,1.5,1.2,0.01,900,1\n"
    "B,spent,dp-sgd,{},0.9,0.01,700,2\n"
)
TRAINING_COLUMNS = "mechanism,noise_multiplier,sampling_rate,steps"


def test_descriptive_columns_beside_a_declared_cost_can_be_ignored(tmp_path):
    table = write_session(tmp_path, TRAINING_LOG.format(2), "table.csv")
    path = write_session(tmp_path, build_session_toml({"epsilon": 9}))
    result = run_cli("import", path, table, "--ignore", TRAINING_COLUMNS, "--json")
    assert result.json["epsilon_spent"] == 1.5 + 2 * 2


@pytest.mark.parametrize(
    ("epsilon", "ignored", "cause"),
    [
        ("", TRAINING_COLUMNS, "row 3 declares no epsilon"),
        (2, "mechanism,noise_multiplier,steps", "unless you also ignore sampling_rate"),
        (2, "noise_multiplier,sampling_rate,steps", "unless you also ignore mechanism"),
        (2, f"{TRAINING_COLUMNS},count", "count: affects the privacy cost"),
    ],
)
def test_ignored_column_never_lowers_a_cost(tmp_path, epsilon, ignored, cause):
    table = write_session(tmp_path, TRAINING_LOG.format(epsilon), "table.csv")
    result = run_cli(
        "import",
        write_session(tmp_path, build_session_toml({"epsilon": 9})),
        table,
        "--ignore",
        ignored,
    )
    assert (result.status, cause in result.err) == (2, True)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('"epsilon": 0', "release 1: epsilon: is 0"),
        ('"epsilon": 1, "date": "2026-01-31", "repeat": "daily"', "release 1: count: missing"),
    ],
)
def test_json_list_is_validated_like_table(tmp_path, keys, cause):
    rows = write_session(tmp_path, f'[{{"name": "A", "status": "spent", {keys}}}]', "rows.json")
    result = run_cli("import", write_session(tmp_path, build_session_toml({"epsilon": 5})), rows)
    assert (result.status, cause in result.err) == (2, True)


@pytest.mark.parametrize(("budget", "status"), [({}, 0), ({"per": "year"}, 2)])
def test_date_column_cannot_be_ignored_with_periods(tmp_path, budget, status):
    table = write_session(tmp_path, "name,status,epsilon,date\nA,spent,1,2020-01-01\n", "t.csv")
    path = write_session(tmp_path, build_session_toml({"epsilon": 5, **budget}))
    assert run_cli("import", path, table, "--ignore", "date").status == status


def test_spend_without_user_is_charged_to_importing_user(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ana")
    limit = '[[limit]]\nname = "Ana"\nby = "ana"\nepsilon = 1\n'
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}) + limit)
    table = write_session(tmp_path, "name,status,epsilon\nA,spent,2\n", "t.csv")
    assert run_cli("import", path, table).status == 1


def test_undated_spend_gets_import_timestamp(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 5, "per": "day"}))
    table = write_session(tmp_path, "name,status,epsilon\nA,spent,2\n", "t.csv")
    dptui.import_table(path, table)
    assert dptui.load(path).releases[0].at is not None


def test_placeholder_reason_in_json_does_not_allow_overspend(tmp_path):
    row = '[{"name": "A", "status": "spent", "epsilon": 50, "over_budget_reason": "n/a"}]'
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}))
    assert run_cli("import", path, write_session(tmp_path, row, "rows.json")).status == 1


def test_unquoted_decimal_comma_error_suggests_quotes(tmp_path):
    result = run_cli("status", write_session(tmp_path, "[budget]\nepsilon = 0,5\n"))
    assert "end of document after a statement (at line 2" in result.err
    assert "need quotes" in result.err
