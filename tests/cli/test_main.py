import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import dptui
from dptui.cli.arguments import add_field_flags, add_file_argument
from dptui.cli.commands import COMMANDS
from dptui.cli.parser import CommandParser
from dptui.values.fields import Field, parse_boolean
from tests.support import build_session_toml, run_cli, write_session


def test_version():
    assert run_cli("--version") == (0, f"dptui {dptui.__version__}\n", "")


def test_help_lists_every_command():
    status, out, _ = run_cli("--help")
    assert status == 0
    assert all(f"\n  {command} " in out for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_has_examples(command):
    status, out, _ = run_cli(command, "--help")
    assert status == 0
    assert f"dptui {command} " in out.partition("examples:")[2]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_session(
        tmp_path, build_session_toml({"epsilon": 1}, {"name": "Counts", "epsilon": 0.1}), "s.toml"
    )
    write_session(tmp_path, build_session_toml({"epsilon": 1}, {"rho": 1}), "bad.toml")
    (tmp_path / "t.csv").write_text("name,status,epsilon\nA,planned,0.1\n")
    (tmp_path / "bad.csv").write_text("name,status,rho\nA,planned,0.1\n")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("stauts s.toml", 'neither a command nor a file; did you mean "status"?'),
        ("status", "required: FILE; see `dptui status --help`"),
        ("status s.toml --jsno", '--jsno: unknown flag; did you mean "--json"?'),
        ("status s.toml -j", "-j: unknown flag"),
        ("status t.csv", "import it into a session"),
        ("spend s.toml --name Two words", '"words" is an unexpected argument'),
        ("spend s.toml --name Conuts", 'did you mean "Counts"?'),
        ("spend s.toml --name A --epsilon -1e-3", "--epsilon: must be zero or more"),
        ("new n.toml --epsilon 1 --delta-reserve 5", "--delta-reserve: must be"),
        ("import s.toml t.csv --date-order x", "--date-order: "),
        ("import s.toml bad.csv", 'bad.csv: release "A": at_delta: '),
        ("import bad.toml t.csv", 'bad.toml: release "release 1": at_delta: '),
        ("calibrate laplace --epsilon 1 --session bad.toml", 'bad.toml: release "release 1"'),
        ("plan", "--quantities: missing"),
        ("plan --quantities 1 --epsilon 1 --subjects 9 --prior-range 4 2", "--prior-range: must"),
        ("export s.toml -o s.ods", "--output: this writes csv or xlsx or json, not .ods"),
        ("export s.toml --format xlsx", "--output: missing"),
        ("report s.toml -o s.pdf", "--output: this writes markdown or html, not .pdf"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(
    working_directory, line, expected_text
):
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    status, out, err = run_cli(*line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected_text in err
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("help spend", "usage: dptui spend"),
        ("new n.toml --example Clinic", "Created n.toml."),
        ("new n.toml --epsilon 1 --delta 0.01 --records 100", "δ is not below 1/n"),
        ("calibrate laplace --epsilon 1 --query sum --lower -1e3 --upper 1", "for Laplace   1000"),
        ("calibrate laplace --epsilon 0.9 --session s.toml", "It fits: ε 0 would remain"),
        ("export s.toml -o -", "name,status,epsilon"),
        ("report s.toml --format md", "# Privacy report"),
    ],
)
def test_common_argument_variants_are_accepted(working_directory, line, expected_text):
    status, out, _ = run_cli(*line.split())
    assert status == 0
    assert expected_text in out


@pytest.mark.parametrize(
    ("line", "status", "expected"),
    [
        ("spend s.toml --name A --epsilon 2", 1, {"recorded": False, "error": "over_budget"}),
        ("spend s.toml --epsilno 2", 2, {"recorded": False, "error": "bad_input"}),
        ("import s.toml none.csv", 2, {"saved": False, "error": "bad_input"}),
        ("export s.toml --format csv", 2, {"error": "bad_input"}),
    ],
)
def test_error_is_also_printed_as_json(working_directory, line, status, expected):
    result = run_cli(*line.split(), "--json")
    assert result.status == status
    assert expected.items() <= result.json.items()
    assert result.json["message"] in result.err


def test_json_error_names_invalid_flag(working_directory):
    result = run_cli("spend", "s.toml", "--name", "A", "--epsilon", "x", "--json")
    assert [problem["key"] for problem in result.json["problems"]] == ["--epsilon"]


def test_pickled_error_keeps_figures():
    error = pickle.loads(pickle.dumps(dptui.OverBudgetError("Refused.", epsilon_over=0.5)))
    assert (str(error), error.figures) == ("Refused.", {"epsilon_over": 0.5})


@pytest.mark.parametrize(
    ("line", "value"),
    [("f --held", "true"), ("--held f", "true"), ("--held no f", "no"), ("f --held=no", "no")],
)
def test_boolean_flag_needs_no_value(line, value):
    parser = CommandParser()
    add_file_argument(parser)
    add_field_flags(parser, [Field("held", "Held", parse_boolean, "Holds it.", is_advanced=True)])
    assert vars(parser.parse_options(line.split())) == {"file": Path("f"), "held": value}
    assert "--held" in parser.format_help().partition("less common options:")[2]


def test_small_basic_session_imports_neither_textual_nor_numpy(tmp_path):
    text = build_session_toml(
        {"epsilon": 5, "delta": 1e-6},
        {"epsilon": 2.4, "status": "spent"},
        {"mechanism": "laplace", "epsilon": 0.35, "count": 4},
    )
    script = """
import sys, dptui
heavy = {"textual", "rich", "numpy", "scipy", "openpyxl", "xlsxwriter"}
for line in (
    "status", "status --json",
    "spend --name a --mechanism gaussian --epsilon 0.1 --delta 1e-8",
    "spend --name b --mechanism gaussian --sigma 50 --sensitivity 1 --delta 1e-8 --json",
    "status", "add --name c --epsilon 0.01", "list",
):
    command, *flags = line.split()
    assert dptui.cli.main([command, sys.argv[1], *flags]) == 0
    assert not heavy & sys.modules.keys(), line
"""
    path = write_session(tmp_path, text)
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_unwritable_stdout_prints_one_error_line(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}))
    command = [sys.executable, "-E", "-m", "dptui", "status", path]
    with Path("/dev/full").open("w") as full:
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (
        2,
        "dptui: [Errno 28] No space left on device\n",
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("arguments", "expected_message", "row_count"),
    [
        (["spend", "--id", "run-1"], 'The spend "job" was recorded, with id run-1', 1),
        (["spend", "--json"], 'The spend "job" was recorded', 1),
        (["spend", "--dry-run"], "No space left on device", 0),
        (["add"], "may have been saved", 1),
    ],
)
def test_output_failure_reports_the_write(tmp_path, arguments, expected_message, row_count):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}))
    command = [sys.executable, "-E", "-m", "dptui", *arguments, path, "--name=job", "--epsilon=1"]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, expected_message in result.stderr.splitlines()[-1]) == (2, True)
    assert path.read_text().count('"job"') == row_count
