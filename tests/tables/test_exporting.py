import csv
import io
import json
import os
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dptui
from dptui.model.release import read_release
from dptui.tables.exporting import EXPORT_FORMATS, export_session
from dptui.tables.importing import ImportFile
from dptui.values.errors import InputError
from tests.support import build_session, build_session_toml, run_cli, write_session

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1.toml"
EMPTY_SESSION = build_session({"epsilon": 5})
parametrize_formats = pytest.mark.parametrize("format", EXPORT_FORMATS)


def export_and_reimport(directory, session, format, target_session=EMPTY_SESSION):
    dptui.export(session, path := directory / f"export.{format}")
    assert not ImportFile(path).get_option_fields(target_session, {})
    return ImportFile(path).read(target_session, {})


@parametrize_formats
def test_all_keys_and_frozen_plan_round_trip(tmp_path, format):
    output = tmp_path / f"ledger.{format}"
    assert run_cli("export", FIXTURE, "--output", output).status == 0
    path = write_session(tmp_path, FIXTURE.read_text("utf-8").partition("[[release]]")[0])
    assert run_cli("import", path, output).status == 0
    copy, original = dptui.load(path), dptui.load(FIXTURE)
    assert copy.frozen == original.frozen
    for status in ("planned", "spent", "void"):
        assert copy.get_releases_by_status(status) == original.get_releases_by_status(status)


@parametrize_formats
def test_exported_rows_skip_new_input_checks(tmp_path, format):
    session = build_session(
        {"epsilon": 5},
        *({"name": f"Round {n}", "status": "spent", "epsilon": n / 10} for n in range(5)),
        {"name": "Last", "epsilon": 0.1, "date": "2027-01-31", "repeat": "monthly"},
    )
    imported = export_and_reimport(tmp_path, session, format)
    assert imported.releases == session.releases
    assert imported.exported_serials == {row.serial for row in imported.releases}


@parametrize_formats
def test_plan_with_a_single_repeat_imports(tmp_path, format):
    session = build_session({"epsilon": 5}, {"epsilon": 1, "date": "2027-01-31", "repeat": "daily"})
    assert export_and_reimport(tmp_path, session, format).releases == session.releases


def test_spend_appended_to_an_export_is_new_input(tmp_path):
    session = build_session({"epsilon": 5}, {"status": "spent", "epsilon": 0})
    text = export_session(session, "csv").decode() + "Typed,spent,0e0,\n"
    with pytest.raises(InputError, match="row 3, column C: epsilon: is 0"):
        ImportFile(write_session(tmp_path, text, "t.csv")).read(EMPTY_SESSION, {})


TEXTS = st.text("='+-@1.,;\"\t\r\n\0\u2028\ufeff#a é", max_size=6).filter(str.strip)
NUMBERS = (
    st.fractions(0, 2000, max_denominator=1000)
    | st.decimals(0, 999, places=3)
    | st.sampled_from(["1e-100", "1e100", "0.1234567890123456789012345"])
)
RELEASES = st.fixed_dictionaries(
    {"name": TEXTS, "status": st.just("planned"), "epsilon": NUMBERS},
    optional={"note": TEXTS, "count": st.integers(1, 2000), "date": st.dates()},
).map(read_release)


@parametrize_formats
@given(st.lists(RELEASES, max_size=4))
def test_arbitrary_releases_round_trip(tmp_path, format, releases):
    session = EMPTY_SESSION.with_releases(releases)
    assert export_and_reimport(tmp_path, session, format).releases == session.releases


@pytest.mark.parametrize(
    "name", ["=SUM(A1)", "+1", "-x", "@a", "'=a", "007", "2027-03-01", "1/2", "NA"]
)
def test_formula_like_and_number_like_text_is_escaped(tmp_path, name):
    session = build_session({"epsilon": 5}, {"name": name, "note": name, "epsilon": 1})
    (row,) = csv.DictReader(io.StringIO(export_session(session, "csv").decode()))
    assert row == {"name": f"'{name}", "status": "planned", "epsilon": "1", "note": f"'{name}"}
    assert export_and_reimport(tmp_path, session, "csv").releases == session.releases


EDGE_CASE_SESSION = build_session(
    {"epsilon": 5000, "delta": 1e-3},
    {"name": "Zürich", "epsilon": 4.3, "status": "spent", "date": "2027-03-01", "id": "007"},
    {"mechanism": "gaussian", "sigma": 1.125, "delta": 1.2345e-6, "status": "spent"},
    {"mechanism": "laplace", "scale": 2.002, "sensitivity": 12.3456789, "count": 1000},
    {"epsilon": "1/3", "tags": "a/b, c", "reserved": True, "reads": "2027-01"},
    {"epsilon": 0.125, "count": 999_999_999_999, "note": "=1+1"},
    {"epsilon": "1588675712/1929937650363", "status": "spent", "at": "2027-01-01T09:30:00Z"},
)


def test_csv_numbers_have_no_decimal_mark():
    rows = list(
        csv.DictReader(io.StringIO(export_session(EDGE_CASE_SESSION, "csv").decode("utf-8-sig")))
    )
    assert [rows[n]["epsilon"] for n in (0, 3, 4)] == ["43e-1", "100/300", "125e-3"]
    assert rows[2]["exact"] == "scale=2.002 sensitivity=12.3456789"


def test_edited_cell_overrides_exact_column(tmp_path):
    text = "name,status,epsilon,exact\na,planned,1.23,epsilon=1.2345\n"
    (row,) = ImportFile(write_session(tmp_path, text, "t.csv")).read(EMPTY_SESSION, {}).releases
    assert row.values()["epsilon"] == Fraction("1.23")


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice Calc")
@pytest.mark.parametrize(
    ("format", "locale", "language", "detects_dates"),
    [
        ("csv", "de_DE", 1031, "false"),
        ("csv", "de_DE", 1031, "true"),
        ("csv", "en_US", 1033, "true"),
        ("xlsx", "de_DE", 1031, "false"),
    ],
)
def test_libreoffice_round_trip_preserves_values(tmp_path, format, locale, language, detects_dates):
    dptui.export(EDGE_CASE_SESSION, path := tmp_path / f"ledger.{format}")
    input_arguments = [f"--infilter=CSV:44,34,76,1,,{language},false,{detects_dates}"] * (
        format == "csv"
    )
    output_filter = f"csv:Text - txt - csv (StarCalc):59,34,76,1,,{language},false,true,true"
    profile = f"-env:UserInstallation={(tmp_path.parent / 'libreoffice').as_uri()}"
    output_arguments = ["--convert-to", output_filter, "--outdir", tmp_path / "saved"]
    command = ["soffice", profile, "--headless", *input_arguments, *output_arguments, path]
    environment = os.environ | {"LC_ALL": f"{locale}.UTF-8"}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    saved_path = tmp_path / "saved/ledger.csv"
    assert (";4,3" if language == 1031 else ";4.3") in saved_path.read_text("utf-8")
    assert (
        ImportFile(saved_path).read(EMPTY_SESSION, {"date_order": "month-first"}).releases
        == EDGE_CASE_SESSION.releases
    )


def test_cell_with_semicolon_is_quoted():
    session = build_session({"epsilon": 5}, {"name": "a;=1+1", "epsilon": 1})
    assert '"a;=1+1"' in export_session(session, "csv").decode()


def test_json_uses_numbers_only_if_float_round_trips():
    session = build_session({"epsilon": 5}, {"epsilon": "7/20"}, {"epsilon": "1/3"})
    document = json.loads(export_session(session, "json"))
    assert [row["epsilon"] for row in document["release"]] == [0.35, "1/3"]


def test_json_import_rejects_different_appearances(tmp_path):
    session = build_session({"epsilon": 5}, {"epsilon": 1, "status": "spent"}, appearances=3)
    with pytest.raises(InputError, match="appearances: is 3 here but 1 in the session"):
        export_and_reimport(tmp_path, session, "json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"name": "a", "epsilon": 1, "epsilon": 0}]', "epsilon: is given twice"),
        ('[{"name": "a", "epsilon": 1}]', "release 1: status: missing"),
        ('{"releases": []}', 'did you mean "release"'),
        ('{"format": 99}', "upgrade"),
        ('{"release": [}', "line 1, column 14"),
        ("[" * 100_000, "nested too deeply"),
        ("[" + "1" * 5_000 + "]", "too many digits"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_json_error_names_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        ImportFile(write_session(tmp_path, text, "rows.json")).read(EMPTY_SESSION, {})


def test_export_overwrites_exports_but_not_sessions(tmp_path):
    text = build_session_toml({"epsilon": 5}, {"epsilon": 1})
    path, other = (write_session(tmp_path, text, name) for name in ("ledger", "other.toml"))
    existing_export = write_session(tmp_path, "older", "out.csv")
    assert [
        run_cli("export", path, "-o", output_path).status
        for output_path in (path, other, existing_export)
    ] == [2, 2, 0]
    assert (path.read_text(), other.read_text()) == (text, text)
    assert existing_export.read_text() == "name,status,epsilon\nrelease 1,planned,1\n"


def test_stdout_is_utf_8_and_file_has_byte_order_mark(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 5}, {"name": "Saúde", "epsilon": 1})
    )
    command = [sys.executable, "-m", "dptui", "export", path]
    stdout = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert stdout == "name,status,epsilon\r\nSaúde,planned,1\r\n".encode()
    run_cli("export", path, "--output", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == b"\xef\xbb\xbf" + stdout
