from fractions import Fraction

import pytest

import dptui
from tests.tui.form_helpers import fill_form


async def create_session(open_app, directory, **values):
    async with open_app(False) as driver:
        await driver.press("n")
        await fill_form(driver, **values)
        await driver.press("enter")
        await driver.wait_for_text("1 Ledger")
    return dptui.load(directory / "budget.toml")


async def test_renewal_on_new_data_sets_budget_period(open_app, tmp_path):
    session = await create_session(
        open_app, tmp_path, epsilon="3", renews="on new data", per="month"
    )
    assert (session.budget.per, session.limits) == ("month", ())


async def test_renewal_on_same_data_creates_resetting_limit(open_app, tmp_path):
    session = await create_session(
        open_app, tmp_path, epsilon="3", renews="on the same data", allowed_epsilon="0.5"
    )
    [limit] = session.limits
    assert (session.budget.per, limit.epsilon, limit.resets) == (None, Fraction(1, 2), "year")


@pytest.mark.parametrize("spent", [1, 4])
async def test_prior_spend_is_recorded_even_over_budget(open_app, tmp_path, spent):
    session = await create_session(open_app, tmp_path, epsilon="3", spent_epsilon=str(spent))
    assert dptui.status(session)["epsilon_spent"] == spent
