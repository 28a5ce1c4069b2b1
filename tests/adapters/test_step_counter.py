import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from dptui.adapters.step_counter import StepCounter
from dptui.values.errors import AlreadyRecordedError, OverBudgetError, SaveError


def test_concurrent_runs_claim_each_unit_once(tmp_path):
    with StepCounter(tmp_path / "session.toml", "spend").initialize_for_spend():
        pass
    with ThreadPoolExecutor(8) as pool:
        claims = pool.map(
            lambda _: StepCounter(tmp_path / "session.toml", "spend").claim_unit(50), range(80)
        )
    assert sum(claims) == 50
    assert not StepCounter(tmp_path / "session.toml", "another spend").claim_unit(50)


def test_rejected_spend_grants_no_units(tmp_path):
    counter = StepCounter(tmp_path / "session.toml", "spend")
    with pytest.raises(OverBudgetError), counter.initialize_for_spend():
        raise OverBudgetError("over budget")
    assert not counter.claim_unit(50)


def test_unwritable_counter_prevents_spend(tmp_path):
    counter = StepCounter(tmp_path / "missing" / "session.toml", "spend")
    with pytest.raises(SaveError, match="steps not counted"), counter.initialize_for_spend():
        pytest.fail("the body ran without a counter")


def create_counter(directory):
    counter = StepCounter(directory / "session.toml", "spend")
    with counter.initialize_for_spend():
        return counter


def count_claimed_units(counter: StepCounter, attempt_count):
    return sum(counter.claim_unit(50) for _ in range(attempt_count))


@pytest.mark.parametrize("copy_file", [shutil.copy, shutil.copy2])
@pytest.mark.parametrize("is_directory_replaced", [False, True])
@pytest.mark.parametrize("later_steps", [1, 20, 40])
def test_restored_copy_grants_no_units(tmp_path, copy_file, is_directory_replaced, later_steps):
    counter, directory = create_counter(tmp_path), tmp_path / "session.toml.steps"
    assert count_claimed_units(counter, 10) == 10
    shutil.copytree(directory, tmp_path / "backup")
    assert count_claimed_units(counter, later_steps) == later_steps
    if is_directory_replaced:
        shutil.rmtree(directory)
    shutil.copytree(tmp_path / "backup", directory, copy_function=copy_file, dirs_exist_ok=True)
    assert count_claimed_units(counter, 50) == 0


def test_git_ignores_counters_and_checkout_of_forced_ones_grants_no_units(tmp_path):
    def run_git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path, *arguments], text=True)

    run_git("init", "-q")
    counter = create_counter(tmp_path)
    assert count_claimed_units(counter, 5) == 5
    assert run_git("status", "--porcelain") == ""
    run_git("add", "--force", ".")
    assert count_claimed_units(counter, 45) == 45
    run_git("checkout", "--", ".")
    assert count_claimed_units(counter, 50) == 0


def test_duplicate_spend_neither_resets_nor_recreates_counter(tmp_path):
    counter = create_counter(tmp_path)
    for attempt_count, expected in ((20, 20), (50, 30), (50, 0)):
        with pytest.raises(AlreadyRecordedError), counter.initialize_for_spend():
            raise AlreadyRecordedError("duplicate id")
        assert count_claimed_units(counter, attempt_count) == expected
