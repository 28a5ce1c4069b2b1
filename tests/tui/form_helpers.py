"""Keyboard helpers that fill in a form independently of its field order."""


async def focus_field(driver, key):
    screen = driver.app.screen
    tab_stops = [widget.id for widget in screen.focus_chain]
    if key not in tab_stops:
        await focus_field(driver, "more")
        await driver.press("enter")
        tab_stops = [widget.id for widget in screen.focus_chain]
    steps = tab_stops.index(key) - tab_stops.index(screen.focused.id)
    await driver.press(*["down" if steps > 0 else "up"] * abs(steps))
    assert screen.focused.id == key
    return screen.focused


async def fill_form(driver, **values):
    for key, text in values.items():
        editor = await focus_field(driver, key)
        if choices := ["", *editor.field.choices] * bool(editor.field.choices):
            steps = choices.index(text) - choices.index(editor.value)
            await driver.press(*["right" if steps > 0 else "left"] * abs(steps))
        else:
            await driver.press(*["end", "ctrl+u"] * bool(editor.value), f"'{text}'")
        assert editor.value == text
