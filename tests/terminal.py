"""Runs a program in a pseudo-terminal and emulates its screen."""

import os
import select
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import pexpect
import pyte

DPTUI_COMMAND = [sys.executable, "-m", "dptui"]
UP, DOWN, RIGHT, LEFT = (f"\x1b[{letter}" for letter in "ABCD")


class Terminal:
    def __init__(
        self,
        command: Sequence[str | Path],
        directory: Path,
        size: tuple[int, int] = (80, 24),
        env: Mapping[str, str] = frozendict(),
        ignore_hangup: bool = False,
    ) -> None:
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self.output_bytes = b""
        defaults = {"TERM": "xterm-256color", "LANG": "C.UTF-8", "XDG_STATE_HOME": str(directory)}
        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
        self.last_output_at = self.started_at = time.perf_counter()
        self.child = pexpect.spawn(
            str(command[0]),
            [str(argument) for argument in command[1:]],
            cwd=directory,
            env={**inherited, **defaults, **env},
            dimensions=size[::-1],
            ignore_sighup=ignore_hangup,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.close(force=True)

    @property
    def text(self) -> str:
        rows = self._screen.buffer
        columns = range(self._screen.columns)
        return "\n".join(
            "".join([rows[y][x].data for x in columns]) for y in range(self._screen.lines)
        )

    def send(self, keys: str) -> float:
        """Write `keys` to the terminal, and return the `perf_counter` time of the write."""
        sent_at = time.perf_counter()
        os.write(self.child.child_fd, keys.encode())
        return sent_at

    def read(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for output, and return whether any arrived."""
        if not select.select([self.child.child_fd], [], [], timeout)[0]:
            return False
        data = b""
        try:
            while select.select([self.child.child_fd], [], [], 0)[0]:
                data += os.read(self.child.child_fd, 1 << 16)
                self.last_output_at = time.perf_counter()
        except OSError:  # the program has exited
            time.sleep(0 if data else timeout)
        self.output_bytes += data
        self._stream.feed(data)
        return bool(data)

    def wait_until(self, predicate: Callable[[str], object], timeout: float = 60) -> float:
        """Return the time of the output that made `predicate` true of the screen's text.

        Raises ChildProcessError if the program exits first, and TimeoutError after `timeout` s.
        """
        deadline = time.monotonic() + timeout
        while True:
            has_exited = not self.child.isalive()
            if has_exited:
                self.wait_until_idle(0)
            if predicate(self.text):
                return self.last_output_at
            if has_exited:
                raise ChildProcessError(
                    f"the program exited with status {self.child.exitstatus}:\n{self.text}"
                )
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {timeout} s; the screen shows:\n{self.text}")
            self.read(0.05)

    def wait_for_text(self, expected_text: str) -> float:
        return self.wait_until(lambda text: expected_text in text)

    def wait_until_idle(self, timeout: float) -> None:
        while self.read(timeout):
            pass

    def wait_for_exit(self) -> int | None:
        self.wait_until(lambda _: not self.child.isalive())
        self.wait_until_idle(0)
        return self.child.exitstatus
