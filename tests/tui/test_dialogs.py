"""The dialogs that change a session."""

from fractions import Fraction

import pytest

from dptui.model.limit import Limit
from tests.support import build_session_toml
from tests.tui.form_helpers import fill_form
from tests.tui.ledgers import CLINIC, COUNTS, EMPTY

NORTH = {**COUNTS, "name": "North", "part": "region/north"}
TEAMS = """
[[limit]]
name = "Finance"
tag = "team/finance"
epsilon = 1
"""


async def test_first_partition_is_explained_and_new_partition_needs_confirmation(open_app):
    async with open_app(EMPTY) as driver:
        await driver.press("a", "'North'", "tab", "tab", "'1'")
        await fill_form(driver, part="region/north")
        await driver.wait_for_text("must hold different people")
        await driver.press("enter", "a", "'Typo'", "tab", "tab", "'1'")
        await fill_form(driver, part="region/nroth")
        await driver.press("enter")
        await driver.wait_for_text("A new partition?", 'did you mean "region/north"?')
        await driver.press("enter", "end", "ctrl+u", "right", "enter")
        assert [row.terms.part for row in driver.saved_session.releases] == ["region/north"] * 2


async def test_spend_on_new_partition_needs_confirmation(open_app):
    async with open_app(build_session_toml({"epsilon": 5}, NORTH)) as driver:
        await driver.press("x")
        await fill_form(driver, count="1")
        await driver.wait_for_text("1 of 4", "sensitivity of 1")
        await fill_form(driver, part="region/south")
        await driver.wait_for_text("The planned row stays")
        await driver.press("enter", "escape")
        assert not driver.saved_session.has_spend_history
        await driver.press("enter", "down", "enter")
        assert driver.saved_rows == [("North", "planned", 4), ("North", "spent", 1)]
        assert driver.saved_session.releases[1].terms.part == "region/south"


async def test_spend_completes_team_tags_and_warns_when_plan_exceeds_budget(open_app):
    async with open_app(build_session_toml({"epsilon": 1.4}, COUNTS) + TEAMS) as driver:
        await driver.press("x", "'1'", "tab", "'2'", "tab", "'1'", "enter")
        await driver.wait_for_text("Fill in “Tags”")
        await driver.press("right")
        await driver.wait_for_text("The plan no longer fits")
        await driver.press("enter")
        [spend] = driver.saved_session.get_releases_by_status("spent")
        assert spend.tags == ("team/finance",)


async def test_locked_settings_are_listed_and_unchanged_by_edit(open_app):
    budget = {"epsilon": 5, "delta": 1e-6, "accounting": "rdp", "per": "year"}
    async with open_app(build_session_toml(budget, COUNTS)) as driver:
        await driver.press("x", "enter", "b")
        await driver.wait_for_text("Locked since the first spend", "rdp")
        assert not {"accounting", "per", "adjacency"} & driver.app.screen.form.fields.keys()
        before = driver.saved_session.budget
        await driver.press("'Renamed'", "enter")
        assert (driver.saved_session.name, driver.saved_session.budget) == ("Renamed", before)


async def test_limit_is_added_edited_and_removed_with_reasons(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("B", "a", "'Finance'")
        await fill_form(driver, tag="team/finance", epsilon="1")
        await fill_form(driver, reason="agreed")
        await driver.press("enter")
        assert driver.saved_session.limits == (Limit("Finance", "team/finance", epsilon=1),)
        await driver.wait_for_text("Finance tag team/finance, epsilon 1", "Add a limit")
        await driver.press("home", "enter")
        await fill_form(driver, share="50%")
        await driver.press("enter", "'raised'", "enter")
        assert driver.saved_session.limits == (
            Limit("Finance", "team/finance", share=Fraction(1, 2)),
        )
        await driver.press("d", "'merged'", "enter")
        assert driver.saved_session.limits == ()
        assert [change.reason for change in driver.saved_session.changes] == [
            "agreed",
            "raised",
            "merged",
        ]


async def test_spend_dialog_closes_after_commit_while_help_is_open(open_app, monkeypatch):
    async with open_app(CLINIC) as driver:
        workspace = driver.app.workspace
        commit = workspace.commit

        async def commit_under_the_help(*arguments):
            driver.app.action_help()
            await commit(*arguments)

        monkeypatch.setattr(workspace, "commit", commit_under_the_help)
        await driver.press("x", "'1'", "enter")
        await driver.press("escape")
        await driver.wait_for_text("as spent (1 of 4)")
        assert not driver.app.screen.is_modal


RUN = {
    "name": "Run",
    "mechanism": "dp-sgd",
    "noise_multiplier": 2,
    "batches": "poisson",
    "batch_size": 60,
    "steps": 100,
    "records": 60_000,
    "delta": 1e-7,
    "part": "site/large",
}


@pytest.mark.parametrize("dialog", ["e", "x"])
async def test_changing_partition_of_training_run_prompts_for_record_count(open_app, dialog):
    sites = '[dataset]\nrecords = 66000\n[partitions]\nsite = ["large", "small"]'
    async with open_app(build_session_toml({"epsilon": 5, "delta": 1e-6}, RUN) + sites) as driver:
        await driver.press(dialog)
        await fill_form(driver, part="site/small")
        await driver.press("enter")
        assert driver.app.focused.id == "records"
        await driver.press("'6000'", "enter")
        run = driver.saved_session.releases[-1]
        assert (run.terms.part, run.values()["records"]) == ("site/small", 6000)
