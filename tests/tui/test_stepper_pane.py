import datetime as dt
from fractions import Fraction

import dptui
from tests.support import build_session_toml, parse_session
from tests.tui.ledgers import COUNTS, EARLIER

MONTHLY = {**COUNTS, "count": 10, "date": "2027-01-31", "repeat": "monthly"}
OVERSPENT = build_session_toml(
    {"epsilon": 5}, EARLIER, MONTHLY
)  # 2.6 holds seven of 0.35, or ten of 0.26


async def test_stepper_fixes_overspend_spends_and_resumes_after_reopen(open_app):
    async with open_app(OVERSPENT) as driver:
        await driver.press("s", "right", "right", "left")
        await driver.wait_for_text("Step 2 of 10", "due 2027-02-28", "After ε 3.1 at δ 0; 1.9 left")
        await driver.wait_for_text("Step 8 exceeds the budget, on 2027-08-31", "5 more fit like it")
        await driver.press("j")
        await driver.wait_for_text(
            "Step 8 of 10", "over by 0.2", "7 times instead of 10", "ε 0.26 each"
        )
        assert driver.path.read_text() == OVERSPENT
        await driver.press("f", "down", "enter")
        await driver.wait_for_text("0 remaining", "100%")
        await driver.press("home", "x", "enter", "x", "enter")
        await driver.wait_for_text("2.92 spent")
    async with open_app() as driver:
        await driver.press("s")
        await driver.wait_for_text("Step 1 of 8", "due 2027-03-31", "Before ε 2.92")


async def test_count_fix_keeps_queries_that_fit(open_app):
    async with open_app(OVERSPENT) as driver:
        await driver.press("s", "f", "enter")
        assert driver.saved_rows[1] == ("Counts", "planned", 7)


async def test_stale_fix_is_rejected_after_external_spend(open_app):
    async with open_app(OVERSPENT) as driver:
        await driver.press("s", "f")
        dptui.spend(driver.path, "Nightly", epsilon="0.3")
        await driver.press("enter")
        await driver.wait_for_text("The ledger has changed")
        assert ("Counts", "planned", 10) in driver.saved_rows


async def test_skipping_and_editing_steps_preserves_other_dates(open_app):
    async with open_app(OVERSPENT) as driver:
        await driver.press("s", "right", "d", "e", "tab", "tab", "'0.05'")
        await driver.wait_for_text("over by 0.25")
        await driver.press("enter")
        await driver.wait_for_text("Step 2 of 9", "Step 9 exceeds the budget")
        plan = [
            (r.date, r.count, r.terms.mechanism.innermost.epsilon)
            for r in driver.saved_session.releases[1:]
        ]
        assert plan == [
            (dt.date(2027, 1, 31), 1, Fraction("0.35")),
            (dt.date(2027, 3, 31), 1, Fraction("0.05")),
            (dt.date(2027, 4, 30), 7, Fraction("0.35")),
        ]
        await driver.press("u", "u")
        assert driver.saved_session == parse_session(OVERSPENT)


async def test_spending_last_step_shows_empty_plan(open_app):
    async with open_app(build_session_toml({"epsilon": 1}, {"epsilon": 1})) as driver:
        await driver.press("s", "enter", "enter")
        assert driver.saved_rows[0][1] == "planned"  # a held enter key must not spend
        await driver.press("x", "enter")
        await driver.wait_for_text("No planned release is left", "1 spent")
