import re
import tomllib
from contextlib import suppress
from datetime import UTC, date, datetime
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dptui
from dptui.accounting.settings import BUDGET_FIELDS
from dptui.mechanisms.registry import MECHANISMS
from dptui.model.dataset import DATASET_FIELDS
from dptui.model.limit import LIMIT_FIELDS
from dptui.model.release import RELEASE_FIELDS
from dptui.model.session import CHANGE_FIELDS
from dptui.storage import codec, discovery, rewrite
from dptui.storage.record_codec import RECORD_KEYS, encode_record
from dptui.storage.rewrite import serialize_session
from dptui.storage.toml import parsing
from dptui.values.errors import InputError
from dptui.values.input_limits import MAX_FILE_BYTES, MAX_RELEASES
from tests.support import build_session_toml, parse_session, run_cli, write_session

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1.toml"
FORMAT_2 = FIXTURE.with_name("format-2.toml")
BUDGET = "[budget]\nepsilon = 5\n"
ROW = '[[release]]\nname = "a"\nstatus = "spent"\n'


def get_error_message(text):
    with pytest.raises(InputError) as error_info:
        parse_session(text)
    return str(error_info.value)


KEYS_ADDED_TO_FORMAT_2 = {"account", "allowance_date", "participations", "timezone"}
"""Optional keys that are newer than the fixture, which never changes."""


def test_the_format_2_fixture_uses_every_key():
    document = tomllib.loads(FORMAT_2.read_text("utf-8"))
    assert document.keys() == {
        "format",
        "name",
        "history",
        *codec.TABLE_KEYS,
        *codec.EDITABLE_ARRAYS,
    }
    for key, fields in {
        "budget": BUDGET_FIELDS,
        "dataset": DATASET_FIELDS,
        **codec.WORKSHEET_FIELDS,
    }.items():
        assert document[key].keys() == fields.keys() - KEYS_ADDED_TO_FORMAT_2
    records = [record for block in document["history"] for record in block["records"]]
    assert {next(iter(record)) for record in records} == set(RECORD_KEYS)
    assert (
        set().union(*document["release"]) == {*RELEASE_FIELDS, "known_as"} - KEYS_ADDED_TO_FORMAT_2
    )
    assert set().union(*document["limit"]) == LIMIT_FIELDS.keys()
    assert set().union(*document["change"]) == CHANGE_FIELDS.keys()
    assert {row.get("mechanism", "declared") for row in document["release"]} == MECHANISMS.keys()


def test_format_2_fixture_loads_every_key():
    session, document = dptui.load(FORMAT_2), tomllib.loads(FORMAT_2.read_text("utf-8"))
    for release, written in zip(session.stored_ledger.rows, document["release"], strict=True):
        assert codec.encode_stored_row("release", release).keys() == written.keys()
    lines = [record for block in document["history"] for record in block["records"]]
    assert [encode_record(x).keys() for x in session.stored_ledger.records] == [
        x.keys() for x in lines
    ]
    left = [(x.name, x.count, str(x.date)) for x in session.get_releases_by_status("planned")[:3]]
    assert left == [
        ("Dashboard", 1, "2027-01-31"),
        ("Dashboard", 2, "2027-03-31"),
        ("Twin", 1, "None"),
    ]
    assert [x.name for x in session.get_releases_by_status("spent")] == ["Typed", "Monthly", "Twin"]
    assert [x.name for x in session.get_releases_by_status("void")] == [
        "Withdrawn",
        "Typed and voided",
        "Ad hoc",
    ]
    assert [x.name for x in (*session.limits, *session.alternatives)] == [
        "Finance",
        "Ana",
        "Pace",
        "Lean",
    ]
    assert (len(session.changes), len(session.frozen), len(session.approvals)) == (2, 2, 1)
    assert session.partitions["region/north/city"] == ("oslo", "bergen")
    assert parse_session(serialize_session(session)) == session
    assert run_cli("status", FORMAT_2).status < 2


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_format_1_migrates_on_its_first_write_and_keeps_every_line(tmp_path, newline):
    text = FIXTURE.read_text("utf-8").replace("\n", newline)
    path = write_session(tmp_path, text)
    before = dptui.load(path)
    assert list(tmp_path.iterdir()) == [path]
    after = dptui.spend(path, "Laplace")
    assert path.read_bytes().decode().startswith(text.replace("format = 1", "format = 2"))
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(newline.encode())
    assert (after.changes, after.frozen) == (before.changes, before.frozen)


def test_migration_writes_out_the_keys_whose_meaning_would_change(tmp_path):
    run_on_a_part = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 9}
    run_on_a_part |= {"batch_size": 10, "steps": 2, "delta": 1e-7, "part": "site/a"}
    rows = [
        {"rho": 0.01, "delta": 1e-7},
        run_on_a_part,
        run_on_a_part | {"records": 100, "status": "spent"},
    ]
    text = "format = 1\n" + build_session_toml({"epsilon": 9, "delta": 1e-5}, *rows, records=100)
    path = write_session(tmp_path, text)
    before = dptui.load(path).releases
    dptui.spend(path, "job", epsilon=0.1)
    assert dptui.load(path).releases[:3] == before
    assert [path.read_text().count(key) for key in ("at_delta", "records_at_most")] == [1, 2]
    assert dptui.verify(path, write_session(tmp_path, text, "old.toml")).ok


def test_format_1_fixture_loads_every_key():
    session, document = dptui.load(FIXTURE), tomllib.loads(FIXTURE.read_text("utf-8"))
    for release, written in zip(session.releases, document["release"], strict=True):
        assert release.values().keys() == written.keys()
    declared, withdrawn, laplace, discrete, gaussian, *_ = session.releases
    assert (
        declared.terms.mechanism.innermost.epsilon,
        discrete.terms.mechanism.innermost.epsilon,
    ) == (
        Fraction(7, 20),
        Fraction(1, 10),
    )
    assert declared.note == 'Two lines,\nwith "quotes".'
    assert withdrawn.at == datetime(2027, 1, 2, 9, tzinfo=UTC)
    assert (laplace.get_due_date(3), laplace.locked) == (date(2027, 12, 31), True)
    assert gaussian.terms.sampling_rate == Fraction(1, 40)
    assert session.budget[:5] == (20, None, Fraction(1, 10**5), "fixed-plan", Fraction(1, 10**6))
    assert session.dataset == (60_000, "patient", "add-remove", 1, "internal")
    assert (len(session.frozen), session.changes[0].new) == (7, "20")
    assert (session.calibrator["confidence"], session.planner["delta"]) == ("90%", "1e-6")
    assert parse_session(serialize_session(session)) == session
    assert run_cli("status", FIXTURE).status == 0


@pytest.mark.parametrize("name", discovery.EXAMPLE_NAMES)
def test_an_example_is_copied_as_it_is_and_loads(tmp_path, name):
    assert run_cli("new", tmp_path / "copy.toml", "--example", name).status == 0
    assert (tmp_path / "copy.toml").read_bytes() == discovery.get_example_paths()[name].read_bytes()


def test_no_digit_of_a_float_is_lost():
    session = parse_session("[budget]\nepsilon = 0.1000000000000000000000001\n")
    assert session.budget.epsilon == Fraction(10**24 + 1, 10**25)


def test_all_problems_are_reported_together():
    text = build_session_toml(
        {"epsilon": -1}, {"epsilon": 1, "cuont": 4}, {"epsilon": "1/0"}, recrods=3
    )
    assert [line.split(": ")[:-1] for line in get_error_message(text).split("\n")] == [
        ["[budget]", "epsilon"],
        ["[dataset]", "recrods"],
        ["[[release]] 1", '"release 1"', "cuont"],
        ["[[release]] 2", '"release 2"', "epsilon"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BUDGET + "<<<<<<< HEAD\n", "merge conflict"),
        (BUDGET + ROW + "epsilon = 0,35\n", "line 6, column 12): epsilon = 0,35. Words"),
        (BUDGET + "[[release]]\nname = “a”\n", "U+201C"),
        ("[budget]\nepsilon =\u00a05\n", "U+00A0"),
        (BUDGET.replace("\n", "\r"), "CR alone"),
        (BUDGET + ROW + 'epsilon = 1\nname = "b"\n', "its own [[release]]"),
        (BUDGET + ROW + "epsilon =", "line 6, the last"),
        (BUDGET + ROW.replace("[[release]]", "[release]"), "double brackets"),
        (BUDGET + ROW.replace("release", "releases"), 'did you mean "release"'),
        (BUDGET + ROW + ROW.replace("release", "Release"), "spelt in two ways"),
        (BUDGET + "[[history]]\nrecords = [{ name = 'a' }]", "must start with one of"),
        (
            BUDGET + "[[history]]\nrecords = [{ void = 'x', target = 'y', name = 'a' }]",
            "reason: missing",
        ),
        (
            BUDGET
            + "[[history]]\nrecords = [{ spend = 'x', name = 'a', epsilon = 1, status = 'void' }]",
            "dptui void",
        ),
        ("budget = 5", "must be a table"),
        ("format = 3\nfuture = 1", "upgrade dptui"),
        (BUDGET + "[planner]\nf = [1]", "one number or word"),
    ],
)
def test_typing_error_is_reported(text, cause):
    assert cause in get_error_message(text)


OVER_LIMIT_VALUES = {
    "releases": (lambda: BUDGET + "[[release]]\n" * (MAX_RELEASES + 1), "at most 250,000"),
    "inline releases": (lambda: f"release = [{'{},' * (MAX_RELEASES + 1)}]", "at most 250,000"),
    "dotted key": (lambda: "a." * 100_000 + "a = 1", "nested too deeply"),
    "dotted heading": (lambda: "[" + '"a" . ' * 100_000 + "a]", "nested too deeply"),
    "digits": (lambda: "name = 0x" + "f" * 1_000_000, "too many digits"),
}


@pytest.mark.parametrize(("text", "cause"), OVER_LIMIT_VALUES.values(), ids=OVER_LIMIT_VALUES)
def test_pathological_input_is_rejected_before_parsing(monkeypatch, text, cause):
    monkeypatch.setattr(parsing, "loads", None)
    assert cause in get_error_message(text())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("epsilon = 1e101", "supported range"),
        ("epsilon = 1e-999999999", "supported range"),
        (f"epsilon = 0.{'1' * 300}", "250 characters"),
        ("epsilon = 1\ncount = 1_000_000_000_001", "whole number from 1 to"),
        (f'epsilon = 1\nnote = "{"x" * 10_001}"', "10,000 characters"),
        (f'epsilon = 1\npart = "{"a/b/" * 17}"', "16 deep"),
        ("epsilon = " + "[" * 5_000, "nested too deeply"),
        ("".join(f"key{n} = 1\n" for n in range(1_001)), "over 1,000 keys"),
    ],
    ids=lambda value: value[:20],
)
def test_value_over_limit_is_rejected(line, cause):
    assert cause in get_error_message(BUDGET + ROW + line)


def test_values_at_the_limits_load():
    rows = [{"epsilon": 1e-100, "count": 10**12}, {"epsilon": 1e100, "note": "a." * 5_000}]
    session = parse_session(
        f"# {'a.' * 50} = {'1' * 2_000}\n" + build_session_toml({"epsilon": 1e100}, *rows)
    )
    assert [row.terms.mechanism.innermost.epsilon for row in session.releases] == [
        Fraction(1, 10**100),
        10**100,
    ]


def test_oversized_common_denominator_is_rejected():
    rows = [{"epsilon": f"1/{10**60 + n}"} for n in range(60)]
    assert "common denominator" in get_error_message(build_session_toml({"epsilon": 1}, *rows))


def test_reading_stops_after_a_thousand_problems():
    with pytest.raises(InputError) as error_info:
        parse_session(BUDGET + ROW * 3_000)
    assert len(error_info.value.problems) == 1_000


def test_oversized_file_is_neither_read_nor_written(tmp_path, monkeypatch):
    with (tmp_path / "huge.toml").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "limit of 64 MiB" in run_cli("status", tmp_path / "huge.toml").err
    monkeypatch.setattr(rewrite, "MAX_FILE_BYTES", 40)
    path = write_session(tmp_path, BUDGET)
    assert run_cli("spend", path, "--name", "a", "--epsilon", 1).status == 2
    assert path.read_text() == BUDGET


def test_non_utf8_encoding_is_reported(tmp_path):
    (tmp_path / "s.toml").write_bytes((BUDGET + "# Saúde\n").encode("cp1252"))
    assert "not UTF-8 text (line 3)" in run_cli("status", tmp_path / "s.toml").err


TEXT_FRAGMENTS = [re.split(r"(?<=\n)|(?<=, )", x.read_text("utf-8")) for x in (FIXTURE, FORMAT_2)]
VALUES = st.sampled_from(
    [
        "0",
        "-1",
        "1.5",
        "nan",
        "inf",
        "true",
        "[]",
        "[[1]]",
        "{}",
        "{a=1}",
        "''",
        "'x'",
        "'1/0'",
        "1e100",
        "1e-100",
        "0001-01-01",
        "9999-12-31",
        "0001-01-01T00:00:00+23:59",
        "12:00:00",
        "0xff",
        "'planned'",
        "'a/b'",
        "'٣'",
        "'10^999'",
    ]
)


@settings(max_examples=120)
@given(st.sampled_from(TEXT_FRAGMENTS), st.data())
def test_a_damaged_session_is_refused_or_loads_and_saves(pieces, data):
    pieces = list(pieces)
    damage = st.tuples(st.sampled_from(range(len(pieces))), VALUES | st.none())
    for number, value in data.draw(st.lists(damage, max_size=3)):
        key, end = pieces[number].partition("=")[0].strip("[]"), pieces[number][-2:].lstrip('"')
        pieces[number] = "" if value is None else f"{key}= {value}{end if end == ', ' else chr(10)}"
    try:
        session = parse_session("".join(pieces))
    except InputError as error:
        assert all(problem.message for problem in error.problems)
    else:
        assert parse_session(serialize_session(session)) == session


@given(st.text("[]{}=.,\"'#\\\n\r 1ebudgt\ufeff\0é"))
def test_any_text_is_a_session_or_an_input_error(text):
    with suppress(InputError):
        assert parse_session(BUDGET + text).budget.epsilon == 5
