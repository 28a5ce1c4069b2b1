"""Forms, menus and the palette."""

from dptui.mechanisms.privacy_parameters import get_mechanism_keys
from dptui.mechanisms.registry import MECHANISMS
from dptui.presentation.blocks import Note
from dptui.tui.dialogs.choice import ChoiceDialog
from tests.tui.form_helpers import fill_form
from tests.tui.ledgers import CLINIC, EMPTY


async def test_advanced_fields_are_hidden_until_expanded(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("a", "'Visits'", "tab", "tab", "'0.5'")
        assert not {"part", "tags", "reads", "weight"} & driver.app.screen.form.editors.keys()
        await fill_form(driver, weight="3")
        await driver.wait_for_text("more above")
        await driver.press("enter")
        assert driver.saved_session.releases[-1].weight == 3
        await driver.press("e")
        assert "weight" in driver.app.screen.form.editors


async def test_form_has_all_mechanism_fields_and_help(open_app):
    async with open_app(EMPTY, size=(120, 40)) as driver:
        await driver.press("a", "tab")
        for name, kind in MECHANISMS.items():
            await driver.press("space", f"'{name}'", "enter")
            assert set(get_mechanism_keys(name)) <= driver.app.screen.form.fields.keys()
            await driver.wait_for_text(" ".join(kind.help.split()[:5]))


async def test_active_value_stays_visible_after_mechanism_change(open_app):
    async with open_app(EMPTY, size=(120, 40)) as driver:
        await driver.press("a")
        await fill_form(driver, mechanism="dp-sgd", sampling_rate="0.01")
        await fill_form(driver, mechanism="laplace")
        await driver.wait_for_text("Sampling rate 0.01")


async def test_field_error_is_inline_or_below_field(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("a", "tab", "tab", "'-1'")
        await driver.wait_for_text("-1 ✗ must be", "Fix “")
        await driver.press("'x'")
        await driver.wait_for_text('↑ "-1x" is not a number')
        await driver.press("ctrl+u", "'1'", "enter")
        await driver.wait_for_text("✗ required", "Fill in “Name”")
        assert driver.app.focused.id == "name"


async def test_wrapped_menu_item_has_one_pointer(open_app):
    async with open_app(CLINIC) as driver:
        await driver.app.push_screen(ChoiceDialog("Q", [Note("?")], ["long words " * 12, "b"]))
        await driver.press("pagedown", "up")
        assert sum("long words" in line for line in driver.lines) == 2
        assert sum("▸" in line for line in driver.lines) == 1


async def test_palette_filters_and_runs_typed_ahead_input(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press(":", "'theme'", "enter", "pagedown", "'dptui-light'", "enter")
        assert driver.app.theme == "dptui-light"
        await driver.press(":")
        await driver.wait_for_text("↓ more below")
        await driver.press("'no such words'", "pagedown", "enter")
        await driver.wait_for_text("No matches")
