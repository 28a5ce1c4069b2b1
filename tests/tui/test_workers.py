import asyncio
from threading import Event

from dptui.tui import tuning, type_ahead
from dptui.tui.workers import LatestResultWorker
from tests.tui.ledgers import CLINIC


async def test_fast_result_is_synchronous_and_superseded_result_is_discarded(open_app, monkeypatch):
    async with open_app(CLINIC) as driver:
        results, finish_event = [], Event()
        worker = LatestResultWorker(driver.app.screen, results.append)

        monkeypatch.setattr(tuning, "SAME_FRAME_SECONDS", 60)
        worker.submit(lambda: "quick", results.append, lambda: None)
        assert results == ["quick"]

        monkeypatch.setattr(tuning, "SAME_FRAME_SECONDS", 0)
        worker.submit(finish_event.wait, results.append, lambda: None)
        worker.submit(lambda: "last", results.append, lambda: None)
        finish_event.set()
        await driver.wait_until_idle()
        assert results == ["quick", "last"]


async def test_queued_keys_wait_for_slow_save(open_app, monkeypatch):
    async with open_app(CLINIC) as driver:
        workspace = driver.app.workspace
        commit = workspace.commit

        async def slow_commit(*arguments):
            await asyncio.sleep(0.2)
            await commit(*arguments)

        monkeypatch.setattr(type_ahead, "_SAVE_TIMEOUT_SECONDS", 0)
        monkeypatch.setattr(workspace, "commit", slow_commit)
        await driver.press("a", "'Visits'", "tab", "tab", "'0.1'", "enter", "y")
        assert [name for name, *_ in driver.saved_rows[2:]] == ["Visits", "Visits"]
