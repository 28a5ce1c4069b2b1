from fractions import Fraction

import pytest

import dptui
from dptui.presentation.worksheets import calibrator
from tests.support import build_session_toml
from tests.tui.form_helpers import fill_form
from tests.tui.ledgers import CLINIC, EMPTY


async def test_calibrator_updates_on_each_key_and_adds_displayed_release(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("2", "tab", "tab", "'0.25'")
        await driver.wait_for_text("Noise scale b 4", "±11.99", "ε 0.95 would remain")
        await driver.press("'e'")
        await driver.wait_for_text("is not a number")
        assert "±11.99" not in driver.text
        await driver.press("backspace", "escape", "a", "1")
        await driver.wait_for_text("0.95 remaining", "▸ Laplace answer")
        assert driver.saved_session.releases[-1].terms.mechanism.innermost.epsilon == Fraction(1, 4)


async def test_calibrator_shows_analytic_and_classic_gaussian_sigma(open_app):
    inputs = '[calibrator]\nmechanism = "gaussian"\nepsilon = "0.1"\ndelta = "1e-5"\n'
    async with open_app(EMPTY + inputs) as driver:
        await driver.press("2")
        await driver.wait_for_text("Noise σ 30.75", "48.45")


async def test_editing_privacy_parameters_of_calibrated_row_updates_noise(open_app):
    async with open_app(EMPTY) as driver:
        await driver.press("2", "right", "a", "1", "e", "tab", "tab", "'0.1'", "tab", "'1e-5'")
        await driver.wait_for_text("Noise σ 30.75", "4.9 remaining")


async def test_take_action_uses_entire_remaining_budget(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("2", "t", "a")
        await driver.wait_for_text("0 remaining", "100%")
        assert dptui.status(driver.saved_session)["epsilon_remaining"] == 0


async def test_every_mechanism_has_valid_default_inputs(open_app):
    budget = build_session_toml({"epsilon": 5, "delta": 1e-6, "accounting": "fixed-plan"})
    tables = '[dataset]\nadjacency = "zero-out"\n'
    tables += '[calibrator]\nbatches = "poisson"\nparticipations = "2"\n'
    async with open_app(budget + tables, size=(120, 40)) as driver:
        await driver.press("2")
        for _ in calibrator.FIELDS["mechanism"].choices:
            await driver.press("right")
            await driver.wait_for_text("It fits")


async def test_saved_training_inputs_without_batches_prompt_for_it(open_app):
    budget = build_session_toml({"epsilon": 5, "delta": 1e-6, "accounting": "fixed-plan"})
    async with open_app(budget + '[calibrator]\nmechanism = "dp-sgd"\n') as driver:
        await driver.press("2")
        await driver.wait_for_text("Fill in “Batches”")
        await driver.press("tab", "tab", "tab", "tab", "right")
        await driver.wait_for_text("poisson", "Noise multiplier")


async def test_planner_computes_error_and_persists_inputs(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("3")
        await driver.wait_for_text("1.87-fold", "Noise/signal f 0.30")
        await driver.press("tab", "tab", "tab", "'60'")
        await driver.wait_for_text("Noise/signal f 0.10", "1.23-fold")
    async with open_app() as driver:
        await driver.press("3")
        await driver.wait_for_text("Subjects N 60", "Noise/signal f 0.10")
        await driver.press("a")
        await driver.wait_for_text("0.7 remaining")


async def test_planner_shows_result_and_switches_views_by_key(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("3")
        await driver.wait_for_text("Short of the target", "4 Errors", "5 What to change")
        assert "More subjects" not in driver.text
        await driver.press("5")
        await driver.wait_for_text("More subjects", "Short of the target")
        await driver.press("enter", "tab", "'2'", "escape", "v")
        await driver.wait_for_text("Quantities d 2", "Change one parameter")


async def test_resize_preserves_inputs_and_result(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("2", "tab", "tab", "'0.2'")
        for size, expected_texts in {
            (200, 50): ("Noise scale b 5", "Margin of error against ε"),
            (120, 40): ("Noise scale b 5", "Margin of error against ε"),
            (80, 24): ("Noise scale b 5",),
        }.items():
            await driver.pilot.resize_terminal(*size)
            await driver.wait_for_text(*expected_texts)
        await driver.press("'5'")
        await driver.wait_for_text("Noise scale b 4")


async def test_help_explains_focused_field_and_palette_runs_actions(open_app):
    async with open_app(CLINIC) as driver:
        await driver.press("3", "tab", "?")
        await driver.wait_for_text("The number of noisy values released")
        await driver.press("escape", "escape", "1", ":", "'ledger: duplicate'")
        await driver.wait_for_text("▸ Ledger: duplicate")
        await driver.press("enter")
        await driver.wait_for_text("2.8 planned")


NOISE_DESCRIPTION_SESSION = build_session_toml(
    {"epsilon": 5}, {"name": "Cells", "epsilon": 0.5, "noise": "scale 2"}
)


async def test_spend_preserves_noise_description(open_app):
    async with open_app(NOISE_DESCRIPTION_SESSION) as driver:
        await driver.press("x", "tab", "'ticket 7'", "enter")
        [spend] = driver.saved_session.releases
        assert (spend.status, spend.note) == ("spent", "ticket 7")
        assert spend.values()["noise"] == "scale 2"


async def test_editing_epsilon_clears_noise_description(open_app):
    async with open_app(NOISE_DESCRIPTION_SESSION) as driver:
        await driver.press("e", "tab", "tab", "'0.1'", "enter")
        assert driver.saved_session.releases[0].terms.values() == {"epsilon": Fraction(1, 10)}


async def test_editing_field_clears_mutually_exclusive_field(open_app):
    async with open_app(EMPTY) as driver:
        await driver.press("3")
        await fill_form(driver, f="0.5")
        assert "Target fold-error 1.5" not in driver.text


async def test_tab_focuses_new_field_before_layout(open_app):
    async with open_app(EMPTY) as driver:
        await driver.press("2")
        screen = driver.app.screen
        screen.panes["calibrator"].form.set_values({"mechanism": "dp-sgd"})
        focused_ids = [screen.focus_next().id for _ in range(4)]  # with no frame in between
        assert focused_ids == ["solve_for", "epsilon", "delta", "batches"]


@pytest.mark.parametrize(("budget", "renews"), [({}, False), ({"per": "year"}, True)])
async def test_period_actions_are_listed_only_for_renewing_budget(open_app, budget, renews):
    async with open_app(build_session_toml({"epsilon": 5, **budget}), size=(100, 70)) as driver:
        await driver.press("?")
        await driver.wait_for_text("Review the session")
        assert ("the privacy loss of each period" in driver.text) == renews
        await driver.press("escape", ":", "'privacy loss'")
        assert ("loss of each period" in driver.text) == renews
