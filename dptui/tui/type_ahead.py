"""Dispatch key events strictly in order.

Over a slow connection, keys arrive in bursts. Textual would send the entire burst to the initially
focused widget, so a name typed after `a` would run as ledger commands.
"""

import asyncio
from collections import deque
from contextlib import suppress
from time import monotonic

from textual import events
from textual.dom import DOMNode
from textual.worker import Worker

from dptui.tui.textual_hooks import RedactedTracebackApp

SAVE_WORKER_GROUP = "saving"
"""The next key is dispatched only after the workers in this group finish."""

_SAVE_TIMEOUT_SECONDS = 2.0
_POLL_INTERVAL_SECONDS = 0.005


class TypeAheadApp(RedactedTracebackApp):
    def __init__(self, ansi_color: bool | None = None) -> None:
        super().__init__(ansi_color=ansi_color)
        self._key_queue: deque[events.Event] = deque()
        self._last_key_time = 0.0

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self._key_queue.append(event)
            self._last_key_time = monotonic()
            if len(self._key_queue) == 1:
                self.run_worker(self._dispatch_queued_keys(), group="keys")
        else:
            await super().on_event(event)

    def before_key(self) -> None:
        """Hook that is called before each queued key is dispatched."""

    async def _dispatch_queued_keys(self) -> None:
        while self._key_queue:
            existing_workers, screen_depth = set(self.workers), len(self.screen_stack)
            self.before_key()
            self.call_later(super().on_event, self._key_queue[0])
            await self._wait_until_idle()
            await self._wait_for_saves(
                [w for w in set(self.workers) - existing_workers if w.group == SAVE_WORKER_GROUP],
                screen_depth,
            )
            if len(self._key_queue) > 1:
                await self._wait_until_idle()
            self._key_queue.popleft()

    async def _wait_for_saves(self, workers: list[Worker[object]], screen_depth: int) -> None:
        """Wait for `workers` to finish, so that queued keys act on the saved state.

        After `_SAVE_TIMEOUT_SECONDS`, the wait ends if a new key arrives or the last queued key is
        escape or ctrl+c. It also ends when the screen stack exceeds `screen_depth`, because the
        new screen is a prompt that needs key input.
        """
        deadline = monotonic() + _SAVE_TIMEOUT_SECONDS
        while (
            not all(worker.is_finished for worker in workers)
            and len(self.screen_stack) <= screen_depth
            and self._last_key_time < deadline
            and not (monotonic() > deadline and self._is_cancel_requested())
        ):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _is_cancel_requested(self) -> bool:
        return len(self._key_queue) > 1 and getattr(self._key_queue[-1], "key", "") in (
            "escape",
            "ctrl+c",
        )

    async def _wait_until_idle(self) -> None:
        """Wait until the key has bubbled to the app, and the screen and the focus are stable."""
        await _drain_messages(self)
        previous_state = None
        while self.screen_stack and previous_state != (state := (self.screen, self.focused)):
            previous_state = state
            for node in (self.focused or self.screen).ancestors_with_self:
                await _drain_messages(node)


async def _drain_messages(node: DOMNode) -> None:
    """Wait until `node` has processed its queued messages or is detached."""
    done_event = asyncio.Event()
    was_sent = node.call_later(done_event.set)
    while was_sent and node.is_attached and not done_event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                await done_event.wait()
