"""All uses of Textual's private API. Review this file when upgrading Textual."""

import os
import select
import signal
import traceback
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol, TextIO, cast

from rich.console import RenderableType
from rich.text import Text
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Input

_POLL_INTERVAL_SECONDS = 0.1


class SequenceParser:
    """A wrapper for Textual's parser that takes one character or one complete escape sequence."""

    MAX_SEQUENCE_LENGTH = 32
    """Textual emits a longer sequence as individual keys."""

    def __init__(self) -> None:
        self._parser = XTermParser()

    def parse(self, sequence: str) -> list[Message]:
        """Return the messages for `sequence`; none if it is unknown or malformed."""
        try:
            messages = (
                list(self._parser.feed(sequence))
                if len(sequence) <= self.MAX_SEQUENCE_LENGTH
                else []
            )
            if not messages:
                list(self._parser.feed("\x1b[I"))  # a known sequence resets the parser state
        except ValueError, ArithmeticError:
            self._parser = XTermParser()
            return []
        return messages


class InputReader(Protocol):
    @property
    def flush_timeout(self) -> float: ...
    def feed(self, data: bytes) -> Iterable[Message]: ...
    def flush(self) -> Iterable[Message]: ...


class _ErrorSuppressingWriter:
    """A stream wrapper that ignores `OSError`, which occurs after the terminal is closed.

    A failed write would terminate Textual's writer thread, and the app would then block
    indefinitely on that thread's full queue.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()


class TerminalDriver(LinuxDriver):
    """A driver that delegates input decoding to `reader`, and raises SIGHUP at end of input."""

    reader: InputReader

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._file = cast("Any", _ErrorSuppressingWriter(cast("TextIO", self._file)))

    def run_input_thread(self) -> None:
        last_read = monotonic()
        while not self.exit_event.is_set():
            messages: Iterable[Message] = ()
            if select.select([self.fileno], [], [], _POLL_INTERVAL_SECONDS)[0]:
                if not (data := self._read_input()):
                    os.kill(os.getpid(), signal.SIGHUP)  # a hang-up does not always deliver it
                    return
                last_read, messages = monotonic(), self.reader.feed(data)
            elif monotonic() - last_read >= self.reader.flush_timeout:
                messages = self.reader.flush()
            for message in messages:
                self.process_message(message)

    def _run_input_thread(self) -> None:
        """Report an input thread exception as a crash. Textual would exit with status 0."""
        try:
            self.run_input_thread()
        except Exception as error:
            self._loop.call_soon_threadsafe(self._app._handle_exception, error)

    def _read_input(self) -> bytes:
        with suppress(OSError):
            return os.read(self.fileno, 1 << 16)
        return b""


class RedactedTracebackApp(App[None]):
    """Sets `has_crashed`, and prints tracebacks without locals, which contain ledger data."""

    has_crashed = False

    def panic(self, *renderables: RenderableType) -> None:
        self.has_crashed = True
        super().panic(*renderables)

    def _fatal_error(self) -> None:
        error = getattr(self._exception, "error", self._exception)  # unwrap `WorkerFailed`
        trace = "".join(traceback.format_exception(error))
        self.panic(Text(f"{trace}\ndptui exited on an internal error. Saved data is intact."))


class StableFocusScreen[Result](Screen[Result]):
    """A screen with focus order by DOM position, and no full repaint on a focus change."""

    focused: Reactive[Widget | None] = Reactive(None, repaint=False)

    @property
    def focus_chain(self) -> list[Widget]:
        """Use DOM order. Textual sorts by position, which a newly mounted field lacks."""
        focusable = set(super().focus_chain)
        return [widget for widget in self.walk_children(Widget) if widget in focusable]


class FixedSizeInput(Input):
    """An `Input` whose size is independent of its text, so a keystroke triggers no layout."""

    virtual_size = Reactive(Size(0, 0), layout=False)
