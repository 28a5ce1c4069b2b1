"""Sorting, grouping, and changing many rows at once."""

from fractions import Fraction

from dptui.storage.discovery import get_example_paths
from tests.support import build_session_toml, parse_session


def build_laplace_row(name, epsilon, team, **extra_fields):
    return {
        "name": name,
        "mechanism": "laplace",
        "epsilon": epsilon,
        "tags": [team],
        **extra_fields,
    }


TEAMS = build_session_toml(
    {"epsilon": 4},
    build_laplace_row("Audit", 0.5, "team/a", status="spent"),
    build_laplace_row("Beds", 0.2, "team/a", count=5),
    build_laplace_row("Costs", 0.1, "team/b"),
    build_laplace_row("Deaths", 0.4, "team/b"),
)
NAMES = ("Audit", "Beds", "Costs", "Deaths")


def get_listed_names(driver):
    rows = [line[1:].strip("▸● ") for line in driver.lines[5:12]]
    return [name for row in rows for name in NAMES if row.startswith(name)]


def get_saved_epsilons(driver):
    return [row.terms.values()["epsilon"] for row in driver.saved_session.releases]


async def test_sorting_by_menu_or_heading_does_not_modify_file(open_app):
    async with open_app(TEAMS) as driver:
        await driver.press("O", "enter")
        assert get_listed_names(driver) == ["Costs", "Beds", "Deaths", "Audit"]
        await driver.wait_for_text("▸ Costs", "±95% ↓")
        assert "Running" not in driver.text  # it means nothing out of order
        await driver.click("Cost ε")
        assert get_listed_names(driver) == ["Beds", "Audit", "Deaths", "Costs"]
        await driver.click("Cost ε")
        assert get_listed_names(driver) == ["Costs", "Deaths", "Audit", "Beds"]
        await driver.press("J")
        await driver.wait_for_text("neither sorted nor grouped")
        await driver.click("Cost ε")
        assert get_listed_names(driver) == list(NAMES)
    assert driver.path.read_text() == TEAMS


async def test_groups_have_subtotals_and_collapse(open_app):
    async with open_app(TEAMS) as driver:
        await driver.press("g")
        await driver.wait_for_text("grouped by team", "▿ a (2)", "37.5%, ε 1.5", "12.5%, ε 0.5")
        await driver.press("down", "left")
        await driver.wait_for_text("▸ ▹ a (2)")
        assert get_listed_names(driver) == ["Costs", "Deaths"]
        await driver.press("z")
        assert get_listed_names(driver) == []
        await driver.press("enter", "/", "'beds'")
        await driver.wait_for_text("a (1)", "25%, ε 1 ")


async def test_share_transfer_between_groups_is_one_undo_step(open_app):
    async with open_app(TEAMS) as driver:
        await driver.press("g", "M", "'25%'")
        await driver.wait_for_text("ε 0.15", "±15 → ±20", "ε 0.4 → ε 0.6")
        await driver.press("enter")
        assert get_saved_epsilons(driver) == [*map(Fraction, ("0.5", "0.15", "0.15", "0.6"))]
        await driver.press("u")
        assert driver.saved_session.releases == parse_session(TEAMS).releases


async def test_bulk_edits_apply_to_filtered_rows(open_app):
    async with open_app(TEAMS) as driver:
        await driver.press("/", "'team/b'", "enter", "*")
        await driver.wait_for_text("2 selected", "F scale")
        await driver.press("F", "'2'", "enter", "t", "'public'", "enter", "H", "enter")
        assert get_saved_epsilons(driver)[1:] == [*map(Fraction, ("0.2", "0.2", "0.8"))]
        assert [
            (row.tags.has_tag("public"), row.reserved) for row in driver.saved_session.releases[1:]
        ] == [
            (False, False),
            *[(True, True)] * 2,
        ]
        await driver.press("d")
        await driver.wait_for_text("Remove 2 releases", "2.5 → 1.5")
        await driver.press("escape")
        assert len(driver.saved_rows) == 4
        await driver.press("d", "enter")
        assert len(driver.saved_rows) == 2
        assert "selected" not in driver.text
        await driver.press(*"uuuu")
        assert driver.saved_session.releases == parse_session(TEAMS).releases


async def test_selection_excludes_spends_and_survives_external_edit(open_app):
    async with open_app(TEAMS) as driver:
        await driver.press("home", "space", "space")
        await driver.wait_for_text("F scale")
        driver.path.write_text("# edited\n" + TEAMS.replace("0.4", "0.3"))
        await driver.wait_for_text("1.4 planned", "2 selected")
        await driver.press("A", "enter")
        assert get_saved_epsilons(driver) == [*map(Fraction, ("0.5", "0.62", "0.1", "0.3"))]
        await driver.press("escape")
        assert "selected" not in driver.text


async def test_alternative_is_saved_compared_and_adopted(open_app):
    async with open_app(TEAMS) as driver:
        await driver.press("C", "'First'", "enter", "F", "'2'", "enter", "C")
        await driver.wait_for_text("● First", "75%", "50%")
        await driver.press("3")
        await driver.wait_for_text("Beds", "±7.49", "±15")
        await driver.press("enter")
        assert driver.saved_session.releases == parse_session(TEAMS).releases
        await driver.press("u")
        assert get_saved_epsilons(driver)[1] == Fraction("0.4")
        await driver.press("C", "d", "enter")
        assert driver.saved_session.alternatives
        await driver.press("d", "down", "enter")
        await driver.wait_for_text('Discarded "First"')
        assert not driver.saved_session.alternatives


async def test_header_flags_change_after_approval(open_app):
    async with open_app(TEAMS) as driver:
        assert "approv" not in driver.text
        await driver.press("Y", "'The board'", "enter")
        await driver.wait_for_text("approved saved")
        await driver.press("d", "h")
        await driver.wait_for_text("changed since approval", "by The board", "removed")
        await driver.press("u")
        await driver.wait_for_text("approved saved")


async def test_census_example_sorts_by_margin_of_error(open_app):
    async with open_app(get_example_paths()["census-2020"].read_text()) as driver:
        await driver.wait_for_text("Share of the budget by level")
        await driver.press("O", "enter")
        await driver.wait_for_text("▸ Block: total population ρ 1.256e-4 ±175")
