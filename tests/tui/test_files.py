"""Opening sessions, import and export."""

import hashlib
from fractions import Fraction
from threading import Event

import pytest

import dptui
from dptui.accounting.rules import RULES
from dptui.storage import discovery
from dptui.tables import progress
from dptui.tui import tuning
from dptui.tui.dialogs import import_table
from tests.support import build_session_toml, write_session
from tests.tui.form_helpers import focus_field
from tests.tui.ledgers import CLINIC, COUNTS, EMPTY


async def test_new_session_asks_for_delta_first_and_explains_accountant(open_app, tmp_path):
    async with open_app(False) as driver:
        await driver.press("n", "'Daily'", "tab", "'1e-6'", "tab", "'3'", "tab", "right")
        await driver.wait_for_text(" ".join(RULES["zcdp"].advice.split()[:6]))
        await driver.press("enter")
        await driver.wait_for_text("Daily · zCDP", "ε 3 budget")
    budget = dptui.load(tmp_path / "budget.toml").budget
    assert (budget.epsilon, budget.delta, budget.accounting) == (3, Fraction("1e-6"), "zcdp")


async def test_nearby_sessions_are_listed_with_their_balances(open_app, tmp_path):
    write_session(tmp_path, CLINIC, "a.toml")
    write_session(tmp_path, "[budget]\nepsilon = 'x'", "b.toml")
    async with open_app(False) as driver:
        await driver.wait_for_text("a.toml ε 1.2 of 5 left", "b.toml does not load")
        await driver.press("down", "enter")
        await driver.wait_for_text("is not a number")
        await driver.press("up", "enter")
        await driver.wait_for_text("1.2 remaining")
        await driver.press("o", "escape")
        await driver.wait_for_text("1.2 remaining")
    assert discovery.list_recent_sessions() == [tmp_path / "a.toml"]


async def test_theme_is_persisted(open_app, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    monkeypatch.delenv("NO_COLOR", raising=False)
    async with open_app(CLINIC) as driver:
        driver.app.theme = "textual-light"
        await driver.wait_until_idle()
    async with open_app() as driver:
        assert driver.app.theme == "textual-light"


async def test_selecting_example_opens_a_copy(open_app, tmp_path):
    async with open_app(False) as driver:
        await driver.press("down", "down", "enter", "enter")
        await driver.wait_for_text("remaining")
    assert (tmp_path / "clinic.toml").read_text() == discovery.get_example_paths()[
        "clinic"
    ].read_text()


async def test_save_as_switches_to_copy_and_never_overwrites(open_app, tmp_path):
    other = write_session(tmp_path, EMPTY, "other.toml")
    async with open_app(CLINIC) as driver:
        await driver.press("S", "'other'", "enter")
        await driver.wait_for_text("already exists")
        await driver.press("'-2'", "enter")
        await driver.wait_for_text("other-2.toml ·")
        await driver.press("d", "o", "o", "'session'", "enter")
        await driver.wait_for_text("session.toml ·", "1.2 remaining")
    assert (other.read_text(), driver.path.read_text()) == (EMPTY, CLINIC)
    assert len(dptui.load(tmp_path / "other-2.toml").releases) == 1


async def test_save_as_recovers_deleted_file(open_app, tmp_path):
    async with open_app(CLINIC) as driver:
        driver.path.unlink()
        await driver.wait_for_text("out of date")
        await driver.press("S", "'rescued'", "enter")
        await driver.wait_for_text("rescued.toml")
    assert (tmp_path / "rescued.toml").read_text() == CLINIC


async def test_extension_selects_format_and_overwrite_needs_confirmation(open_app, tmp_path):
    notes = tmp_path / "notes.md"
    notes.write_text("mine")
    async with open_app(CLINIC) as driver:
        await driver.press("R", "tab", "'notes.md'", "enter")
        await driver.wait_for_text("Press enter again")
        assert notes.read_text() == "mine"
        await driver.press("enter")
        await driver.wait_for_text("Wrote")
    assert notes.read_text("utf-8").startswith("# ")


async def test_table_is_previewed_and_imported_atomically(open_app, tmp_path):
    table = tmp_path / "plan.csv"
    table.write_text("Name;Status;Epsilon\nVisits;planned;0,25\nWaits;planned;half\n")
    async with open_app(CLINIC) as driver:
        await driver.press("i", "'plan.csv'", "enter")
        await driver.wait_for_text("row 3", '"half" is not a number')
        assert len(driver.saved_rows) == 2
        table.write_text(table.read_text().replace("half", "0,5"))
        await driver.press("backspace", "'v'")
        await driver.wait_for_text("Waits", "0.45 remaining")
        await driver.press("enter")
        assert [name for name, *_ in driver.saved_rows[2:]] == ["Visits", "Waits"]
        await driver.press("u")
        assert driver.saved_rows == [("Earlier", "spent", 1), ("Counts", "planned", 4)]


async def test_import_previews_encodings_until_one_is_given(open_app, tmp_path):
    (tmp_path / "log.csv").write_bytes("name;status;epsilon\nŁódź;planned;0,5\n".encode("cp1250"))
    async with open_app(EMPTY) as driver:
        await driver.press("i", "'log.csv'")
        await driver.wait_for_text("Encoding", "cp1250 Łódź;planned", "cp1252 £ódŸ;planned")
        await driver.press("down", "'cp1250'")
        await driver.wait_for_text("Łódź planned ε 0.5")
        await driver.press("enter")
        assert driver.saved_rows == [("Łódź", "planned", 1)]


async def test_import_asks_about_running_totals(open_app, tmp_path):
    rows = "".join(f"Epoch {n},spent,0.{n}\n" for n in (1, 2, 3))
    (tmp_path / "log.csv").write_text(f"name,status,epsilon\n{rows}")
    async with open_app(EMPTY) as driver:
        await driver.press("i", "'log.csv'")
        await driver.wait_for_text("Running totals")
        await driver.press("down", "right")
        await driver.wait_for_text("running total of 3 rows")
        await driver.press("enter")
        assert driver.saved_rows == [("Epoch 3", "spent", 1)]


async def test_opacus_import_prompts_for_missing_parameters(open_app, tmp_path):
    (tmp_path / "run.json").write_text("[[1.1, 0.01, 100]]")
    async with open_app(EMPTY) as driver:
        await driver.press("i", "'run.json'")
        await driver.wait_for_text("Batches", "δ")


async def test_export_and_report_are_written(open_app, tmp_path):
    async with open_app(CLINIC) as driver:
        await driver.press("E", "enter", "R", "right", "enter")
        await driver.wait_for_text("Wrote")
    assert "Counts" in (tmp_path / "session-ledger.csv").read_text("utf-8")
    digest = hashlib.sha256(CLINIC.encode()).hexdigest()
    assert digest in (tmp_path / "session-report.md").read_text("utf-8")


async def test_unknown_column_is_mapped_in_preview(open_app, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("name,status,Aufwand\nVisits,planned,0.25\n")
    async with open_app(EMPTY) as driver:
        await driver.press("i", "'a.csv'")
        await driver.wait_for_text("Aufwand ‹ choose its key")
        await driver.press("down", "space", "'epsilon'", "enter")
        await driver.wait_for_text("Visits planned ε 0.25")
        await focus_field(driver, "file")
        await driver.press("'b'", "right")
        await driver.wait_for_text("b.csv", "Aufwand ‹ choose its key")
        await driver.press("down", "space", "'epsilon'", "enter", "enter")
        assert driver.saved_rows == [("Visits", "planned", 1)]


async def test_workbook_export_and_import_round_trip(open_app, tmp_path):
    async with open_app(build_session_toml({"epsilon": 5}, COUNTS)) as driver:
        await driver.press("E", "tab", "'out.xlsx'", "enter")
        await driver.wait_for_text("Wrote")
        await driver.press("d", "i", "'out.xlsx'", "enter")
        await driver.wait_for_text("Imported 1 release")
        assert driver.saved_rows == [("Counts", "planned", 4)]


async def test_long_import_shows_progress(open_app, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_REPORT_INTERVAL_ROWS", 2)
    monkeypatch.setattr(tuning, "SAME_FRAME_SECONDS", 0)
    messages = []
    progress_event = Event()
    preview = import_table.build_import_preview
    monkeypatch.setattr(
        import_table, "build_import_preview", lambda rows: progress_event.wait(60) and preview(rows)
    )

    def record_progress(text):
        messages.append(text)
        if "2 of 4" in text:
            progress_event.set()

    (tmp_path / "log.csv").write_text("name,status,epsilon\n" + "Row,planned,0.1\n" * 4)
    async with open_app(EMPTY) as driver:
        await driver.press("i")
        monkeypatch.setattr(
            driver.app.screen.query_one("#preview"), "show_subtitle", record_progress
        )
        await driver.press("'log.csv'")
        assert "Reading 2 of 4 rows (50%)" in messages
        assert messages[-1] == ""


async def test_save_as_includes_spend_found_only_in_journal(open_app, tmp_path):
    async with open_app(CLINIC) as driver:
        await driver.press("x", "enter")
        driver.path.write_text(CLINIC)
        await driver.wait_for_text("has lost")
        await driver.press("S", "'copy'", "enter")
        await driver.wait_for_text("copy.toml")
    assert dptui.status(tmp_path / "copy.toml")["epsilon_spent"] == pytest.approx(3.8)
