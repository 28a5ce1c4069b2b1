from fractions import Fraction

import pytest

from tests.support import build_session_toml
from tests.tui.form_helpers import fill_form
from tests.tui.ledgers import CLINIC, COUNTS, EARLIER, EMPTY

ADD_VISITS = ("a", "'Visits'", "tab", "tab", "'0.5'")


async def test_balance_is_displayed_and_browsing_does_not_modify_file(open_app):
    async with open_app(CLINIC) as driver:
        await driver.wait_for_text(
            "ε 5 budget 2.4 spent 1.4 planned 1.2 remaining 3 more fit", "76%"
        )
        await driver.wait_for_text("noise scale 2.858, within ±8.56", "Cumulative ε")
        await driver.press("up")
        await driver.wait_for_text("0 more fit")
        await driver.press("2", "3", "1", "s", "right", "escape")
    assert driver.path.read_text() == CLINIC


async def test_form_previews_balance_and_saves_on_enter(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press(*ADD_VISITS)
        await driver.wait_for_text("ε 4.3 at δ 0, 0.7 remaining", "1.2 remaining")
        await driver.press("'x'")
        await driver.wait_for_text('"0.5x" is not a number')
        assert "0.7 remaining" not in driver.text
        await driver.press("enter")
        assert len(driver.saved_rows) == 2
        await driver.press("backspace", "enter")
        await driver.wait_for_text("1.9 planned 0.7 remaining 1 more fits", "▸ Visits")
    async with open_app() as driver:
        await driver.wait_for_text("0.7 remaining", "Visits")


async def test_typed_ahead_text_is_not_run_as_commands(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("a", "'dxq u2'", "tab", "tab", "'0.1'", "enter", "y", "K", "K")
        assert [name for name, *_ in driver.saved_rows] == ["Earlier", "dxq u2", "Counts", "dxq u2"]


async def test_plan_edits_can_be_undone_and_redone(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("enter", "tab", "tab", "'0.7'", "enter")
        await driver.wait_for_text("-0.2 remaining", "ε is over by 0.2", "over")
        await driver.press("y", "l", "K", "d")
        await driver.wait_for_text('Removed "Counts"')
        await driver.press(*["u"] * 5)
        assert CLINIC in driver.path.read_text()
        await driver.press("u")
        await driver.wait_for_text("Nothing to undo")
        await driver.press("U")
        assert driver.saved_session.releases[1].terms.mechanism.innermost.epsilon == Fraction("0.7")


async def test_spend_records_user_and_noise_and_can_only_be_voided(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("x", "'1'", "tab", "'2'")
        await driver.wait_for_text("Fill in “Sensitivity”")
        await driver.press("tab", "'1'")
        await driver.wait_for_text("Spent after this: ε 2.9")
        await driver.press("enter")
        spend = driver.saved_session.releases[-1]
        assert (spend.status, spend.terms.mechanism.innermost.scale, bool(spend.by)) == (
            "spent",
            2,
            True,
        )
        await driver.press("up", "d")
        await driver.wait_for_text("Press v to void")
        await driver.press("u", "v", "enter")
        await driver.wait_for_text("say why nothing was published")
        await driver.press("'job crashed'", "enter", "h")
        await driver.wait_for_text("2.4 spent", "job crashed")
        assert driver.saved_rows[1:] == [("Counts", "planned", 3), ("Counts", "void", 1)]


async def test_over_budget_spend_is_refused_unless_already_published(open_app):
    async with open_app(build_session_toml({"epsilon": 3}, EARLIER, COUNTS)) as driver:
        await driver.press("x", "enter")
        await driver.wait_for_text("Refused", "over by 0.8", "Why it went out")
        assert driver.saved_rows[1] == ("Counts", "planned", 4)
        await driver.press("up", "'sent by mistake'", "enter")
        assert driver.saved_session.releases[1].over_budget_reason == "sent by mistake"


async def test_raising_cap_requires_reason_and_accountant_is_locked(open_app):
    async with open_app(
        build_session_toml({"epsilon": 5, "delta": 1e-6}, EARLIER, COUNTS)
    ) as driver:
        await driver.press("b")
        await fill_form(driver, epsilon="6")
        await driver.wait_for_text("Locked since the first spend: Accountant")
        await driver.press("enter")
        assert not driver.saved_session.changes
        await driver.press("'board approved'", "enter")
        await driver.wait_for_text("ε 6 budget")
        [change] = driver.saved_session.changes
        assert (change.old, change.new, change.reason) == ("5", "6", "board approved")


async def test_allocation_reaches_target_in_one_undo_step(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("A", "tab", "'0.6'")
        await driver.wait_for_text("3.8 → 4.4")
        await driver.press("enter")
        assert driver.saved_session.releases[1].terms.mechanism.innermost.epsilon == Fraction(1, 2)
        await driver.press("u")
        assert CLINIC in driver.path.read_text()


async def test_filter_finds_row_in_large_ledger(open_app):
    rows = [{"name": f"Query {n}", "epsilon": "1/1000"} for n in range(2000)]
    async with open_app(build_session_toml({"epsilon": 5}, *rows)) as driver:
        await driver.press("end")
        await driver.wait_for_text("▸ Query 1999", "2,000/2,000")
        await driver.press("/", "'query 1234'", "enter")
        await driver.wait_for_text(
            "▸ Query 1234 declared ε 0.001 1.235 3.765", "1 found", "esc clear"
        )
        await driver.press("escape")
        await driver.wait_for_text("▸ Query 1234", "1,235/2,000")
        assert "esc clear" not in driver.text


async def test_each_view_displays_its_result(open_app):
    repeated_release = {
        "mechanism": "laplace",
        "epsilon": 0.1,
        "count": 100,
        "part": "region/north",
    }
    async with open_app(
        build_session_toml({"epsilon": 12, "delta": 1e-6}, repeated_release)
    ) as driver:
        for key, expected_texts in {
            "m": ("basic 10", "zCDP 5.", "PLD 4.69", "at each δ"),
            "p": ("Worst case: a person in region/north",),
            "w": ("50%",),
            "r": ("Review (3)", "unit"),
        }.items():
            await driver.press(key)
            await driver.wait_for_text(*expected_texts)


async def test_fixed_plan_is_computed_in_background_and_frozen_by_spend(open_app):
    repeated_release = {"mechanism": "laplace", "epsilon": 0.1, "count": 100}
    async with open_app(
        build_session_toml(
            {"epsilon": 5, "delta": 1e-6, "accounting": "fixed-plan"}, repeated_release
        )
    ) as driver:
        await driver.wait_for_text("4.69", "largest that fits: ε 0.")
        await driver.press("x", "'1'")
        await driver.wait_for_text("freezes the whole plan")
        await driver.press("enter")
        await driver.wait_for_text("frozen plan")


@pytest.mark.parametrize("name", ["age [years] [/data]", "[b]x \x1b[31m red"])
async def test_markup_and_control_characters_in_names_are_escaped(open_app, name):
    escaped_name = name.replace("\x1b", "␛")
    async with open_app(build_session_toml({"epsilon": 5}, {"name": name, "epsilon": 1})) as driver:
        for keys in (["c"], ["s"], ["x"], ["escape", "escape", "enter"], ["enter", "d"]):
            await driver.press(*keys)
            await driver.wait_for_text(escaped_name)
            assert "\x1b" not in driver.text
        await driver.press("u")
        assert driver.saved_rows == [(name, "planned", 1)]


async def test_empty_ledger_shows_instructions_and_handles_every_key(open_app):
    async with open_app(EMPTY) as driver:
        await driver.wait_for_text("Press a to plan one")
        await driver.press("enter", *"xvdyJKlmpwrhcs", *"xedjm", "right", "escape", "A")
        await driver.wait_for_text("add one first")
    assert driver.path.read_text() == EMPTY


async def test_mouse_selects_rows_views_and_panes(open_app):
    async with open_app(CLINIC) as driver:
        await driver.click("Earlier")
        await driver.wait_for_text("▸ Earlier")
        await driver.click("Risk")
        await driver.wait_for_text("50%")
        await driver.click("Calibrator")
        await driver.wait_for_text("Noise scale")


LONG_LEDGER = build_session_toml(
    {"epsilon": 50}, *({**COUNTS, "name": f"Query {n}", "count": 1} for n in range(30))
)


async def test_small_screen_shows_ten_rows_and_scrolls_to_new_row(open_app):
    async with open_app(LONG_LEDGER) as driver:
        assert driver.text.count("planned") > 10  # the header says it once
        await driver.wait_for_text("Query 9 ", "Running ε")
        await driver.press(*ADD_VISITS, "enter")
        await driver.wait_for_text("▸ Visits", "31/31")
