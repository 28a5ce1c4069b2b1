"""The tutorials in docs/getting-started.md."""

from tests.tui.form_helpers import fill_form


async def test_monthly_statistics_tutorial(open_app):
    async with open_app(False) as driver:
        await driver.press("n", "'Clinic'")
        await fill_form(driver, epsilon="3", unit="patient")
        await driver.press("enter")
        await driver.wait_for_text("No releases yet")
        await driver.press("a", "'Monthly visits'")
        await fill_form(driver, epsilon="0.3", count="12", date="2027-01-31", repeat="monthly")
        await driver.wait_for_text("over by 0.6")
        await driver.press("enter", "s", "j")
        await driver.wait_for_text("Step 11 of 12", "2027-11-30")
        await driver.press("f", "down", "enter")
        await driver.wait_for_text("scale 4")
        await driver.press("home", "x", "enter")
        await driver.wait_for_text("Step 1 of 11", "2027-02-28")


async def test_small_study_tutorial(open_app):
    async with open_app(False) as driver:
        await driver.press("n", "tab", "tab", "'2'", "enter", "3")
        await driver.wait_for_text("1.87-fold", "Worst case 1.83-fold")
        await driver.press("escape", "5")
        await driver.wait_for_text("More subjects")
        await driver.press("enter", "tab", "'1'")
        await driver.wait_for_text("f 0.10")
        await driver.press("escape", "a")
        await driver.wait_for_text("0.5 planned")


async def test_training_runs_tutorial(open_app):
    async with open_app(False) as driver:
        await driver.press("n")
        await fill_form(driver, delta="1e-6", epsilon="8", accounting="fixed-plan")
        await driver.press("enter", "2", "space", "'dp-sgd'", "enter")
        await fill_form(driver, epsilon="3", batches="poisson")
        await driver.wait_for_text("Noise multiplier 0.865")
        await driver.press("escape", "a", "1", "y", "y")
        await driver.wait_for_text("4.93")
        await driver.press("a", "'Class counts'")
        await fill_form(driver, mechanism="gaussian", sigma="20", count="10")
        await driver.press("enter")
        await driver.wait_for_text("4.99")


async def test_renewing_budget_tutorial(open_app):
    async with open_app(False) as driver:
        await driver.press("n")
        await fill_form(driver, epsilon="1", renews="on new data", per="day")
        await driver.press("enter", "a", "'Daily count'")
        await fill_form(driver, epsilon="0.1", count="365", date="2027-01-01", repeat="daily")
        await fill_form(driver, reads="last 7 days")
        await driver.wait_for_text("ε 0.7")
        await driver.press("enter")
        await driver.wait_for_text("ε 255.5")
