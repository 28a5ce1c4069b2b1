"""A budget that renews, its limits, and an overspend of either."""

from tests.support import build_session_toml
from tests.tui.ledgers import CLINIC

YEARLY = build_session_toml(
    {"epsilon": 2, "per": "year"},
    {"name": "Old", "status": "spent", "epsilon": 1.5, "reads": "2025", "date": "2026-02-01"},
    {"name": "New", "epsilon": 0.5, "reads": "2026", "date": "2027-02-01", "tags": ["team/a"]},
    {"name": "Owed", "epsilon": 0.25, "reads": "2026", "date": "2027-03-01", "reserved": True},
)


async def test_header_shows_period_of_current_row_or_step(open_app):
    async with open_app(YEARLY) as driver:
        await driver.wait_for_text("ε 2 per person-year", "over all years: ε 2.25", "reserved")
        await driver.wait_for_text("2026 ▒", "0 spent 0.75 planned 1.25 remaining 2 more fit")
        await driver.press("up")
        await driver.wait_for_text(
            "2025 █", "1.5 spent 0 planned 0.5 remaining", "the data of 2025"
        )
        await driver.press("P")
        await driver.wait_for_text("1.5 of 2", "0.75 of 2")
        await driver.press("s")
        await driver.wait_for_text("2026 ▒", "ε 0.5 at δ 0 on the data of 2026")


async def test_header_shows_overspend_in_another_period(open_app):
    async with open_app(YEARLY.replace("0.5\n", "1.9\n")) as driver:
        await driver.press("up")
        await driver.wait_for_text("2025 █", "0.5 remaining", "f fix")
        assert "2026" in driver.lines[2]


async def test_limit_usage_is_shown_and_overspend_can_be_fixed(open_app):
    limit = '[[limit]]\nname = "Team A"\ntag = "team/a"\nepsilon = 0.4\n'
    async with open_app(YEARLY + limit) as driver:
        await driver.wait_for_text("f fix", 'overspend is "New"', "Press f to fix it")
        await driver.press("L")
        await driver.wait_for_text("0.5 of 0.4")
        await driver.press("f", "down", "enter")
        await driver.wait_for_text("0.4 of 0.4")
        assert "f fix" not in driver.text


async def test_running_totals_and_first_overspend_follow_date_order(open_app):
    late = {"name": "Late", "epsilon": 0.7, "date": "2027-09-01"}
    early = {"name": "Early", "epsilon": 0.6, "date": "2027-02-01"}
    async with open_app(build_session_toml({"epsilon": 1}, late, early)) as driver:
        await driver.wait_for_text(
            "ε 0.7 1.3 -0.3 over", "ε 0.6 0.6 0.4 planned", 'overspend is "Late"'
        )


async def test_simple_session_hides_period_and_limit_features(open_app):
    async with open_app(CLINIC, size=(200, 50)) as driver:
        await driver.wait_for_text("Cumulative")
        unexpected_terms = ("period", "limit", "tag", "reserve", "approv", "parts", "over all")
        assert [term for term in unexpected_terms if term in driver.text.lower()] == []


async def test_header_keeps_step_period_after_ledger_change(open_app):
    async with open_app(YEARLY) as driver:
        await driver.press("up", "s", "d")
        await driver.wait_for_text("2026 ▒", "0 spent 0.25 planned")


async def test_late_rolling_window_asks_for_its_date(open_app, set_time):
    set_time("2027-03-05T02:00")
    row = {"epsilon": 1, "count": 9, "date": "2027-03-01", "repeat": "daily", "reads": "last day"}
    async with open_app(build_session_toml({"epsilon": 1, "per": "day"}, row)) as driver:
        await driver.press("x", "enter")
        await driver.wait_for_text("Fill in “Date”")
        await driver.press("'2027-03-01'", "enter")
        assert str(driver.saved_session.releases[-1].reads) == "2027-02-28"
