"""Concurrent modification of the session file by other processes."""

import re
import stat
from fractions import Fraction

import pytest

import dptui
from dptui.storage import files
from dptui.storage.journal import get_journal_path
from tests.tui.ledgers import CLINIC


async def test_external_spend_is_displayed_and_survives_undo(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("d")
        dptui.spend(driver.path, "Nightly", epsilon="0.1")
        await driver.wait_for_text("Nightly", "2.5 spent")
        await driver.press("u")
        assert {name for name, *_ in driver.saved_rows} == {"Earlier", "Counts", "Nightly"}


async def test_open_form_updates_after_external_spend(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("a", "tab", "tab", "'0.5'")
        await driver.wait_for_text("0.7 remaining")
        dptui.spend(driver.path, "Nightly", epsilon="0.1")
        await driver.wait_for_text("0.6 remaining")


async def test_undo_is_rejected_for_externally_modified_row(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("enter", "tab", "tab", "'0.3'", "enter")
        dptui.spend(driver.path, "Counts")
        before = driver.path.read_text()
        await driver.press("u")
        await driver.wait_for_text("Cannot undo", "2.7 spent")
        assert driver.path.read_text() == before


@pytest.mark.parametrize(
    ("choice_index", "expected_epsilons"), [(0, ["0.4", "0.2"]), (1, ["0.4"]), (2, ["0.2"])]
)
async def test_edit_of_externally_modified_row_prompts_for_resolution(
    open_app, choice_index, expected_epsilons
):
    async with open_app(CLINIC) as driver:
        await driver.press("enter", "tab", "tab", "'0.2'")
        driver.path.write_text(CLINIC.replace("0.35", "0.4"))
        await driver.press("enter")
        await driver.wait_for_text("Changed meanwhile", "It is now 4 queries")
        await driver.press(*["down"] * choice_index, "enter")
        await driver.wait_for_text("c Chart")
        assert [
            row.terms.mechanism.innermost.epsilon for row in driver.saved_session.releases[1:]
        ] == [*map(Fraction, expected_epsilons)]


async def test_invalid_file_shows_error_and_is_not_modified(open_app):
    broken = CLINIC.replace("epsilon = 0.35", "epsilom = 0.35")
    async with open_app(CLINIC) as driver:
        driver.path.write_text(broken)
        await driver.wait_for_text("out of date", "epsilom")
        await driver.press("d")
        assert driver.path.read_text() == broken
        driver.path.write_text(CLINIC.replace("0.35", "0.5"))
        await driver.wait_for_text("0.6 remaining", "saved")


async def test_failed_write_shows_not_saved_and_preserves_form_input(open_app, monkeypatch):
    def raise_disk_full(path, *_):
        raise dptui.SaveError(f"{path.name}: not saved: No space left on device")

    async with open_app(CLINIC) as driver:
        with monkeypatch.context() as patch:
            patch.setattr(files, "replace_session", raise_disk_full)
            await driver.press("a", "'Visits'", "tab", "tab", "'0.5'", "enter")
            await driver.wait_for_text("No space left", "NOT saved", "1.2 remaining")
        await driver.press("enter")
        await driver.wait_for_text("0.7 remaining")
        assert "NOT" not in driver.text


async def test_spend_lost_by_file_rollback_is_counted_and_restorable(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("x", "enter")
    spent = driver.path.read_text()
    driver.path.write_text(CLINIC)
    async with open_app() as driver:
        await driver.wait_for_text('lost or altered 1 spend ("Counts")', "3.8 spent")
        assert driver.path.read_text() == CLINIC
        await driver.press("!", "enter")
        await driver.wait_for_text("Restored 1 spend", "3.8 spent")
        assert "has lost" not in driver.text
    assert driver.path.read_text() == spent


async def test_forgetting_lost_spend_requires_reason(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("x", "enter")
        driver.path.write_text(CLINIC)
        await driver.wait_for_text("has lost")
        await driver.press("!", "down", "enter", "enter")
        await driver.wait_for_text("Forget what", "3.8 spent")
        await driver.press("'a test run'", "enter")
        await driver.wait_for_text("2.4 spent", "Forgot 1 spend")
        assert "has lost" not in driver.text
    assert "a test run" in driver.path.read_text()


async def test_manual_spend_rename_raises_no_alert(open_app):
    async with open_app(CLINIC) as driver:
        driver.path.write_text(CLINIC.replace("Earlier", "Last year"))
        await driver.wait_for_text("Last year")
        assert "has lost" not in driver.text


async def test_externally_saved_inputs_are_preserved_unless_edited(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("3")
        driver.path.write_text(CLINIC + '[planner]\nepsilon = "0.11"\n')
        await driver.press("tab", "'7'")
    assert {"epsilon": "0.11", "quantities": "7"}.items() <= driver.saved_session.planner.items()


async def test_manual_cap_raise_takes_effect_with_a_recorded_reason(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("x", "enter")
        cap = driver.saved_session.budget.epsilon
        driver.path.write_text(
            re.sub("epsilon = .*", "epsilon = 50", driver.path.read_text(), count=1)
        )
        await driver.wait_for_text("to 50, with no recorded reason")
        await driver.press("!", "enter", "enter")
        await driver.wait_for_text("Keep the file's version", "Fill in")
        assert driver.app.workspace.session.budget.epsilon == cap
        await driver.press("'Minute 12'", "enter")
        await driver.wait_for_text("is in effect")
        assert "no recorded reason" not in driver.text
    assert (driver.saved_session.budget.epsilon, driver.saved_session.changes[-1].reason) == (
        50,
        "Minute 12",
    )


async def test_unreadable_journal_is_shown_and_can_be_replaced(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("x", "enter")
        get_journal_path(driver.path).write_text("[[")
        await driver.wait_for_text("The journal cannot be read")
        await driver.press("!", "enter", "'Disk fault'", "enter")
        await driver.wait_for_text("Forgot the unreadable journal")
    assert dptui.verify(driver.path).ok


@pytest.mark.parametrize("key", ["E", "R", "S"])
async def test_dialog_output_is_no_more_readable_than_the_session(open_app, key):
    async with open_app(CLINIC) as driver:
        driver.path.chmod(0o600)
        existing_paths = set(driver.path.parent.iterdir())
        await driver.press(key, "enter")
    (output,) = (x for x in set(driver.path.parent.iterdir()) - existing_paths if x.is_file())
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
