"""Measures start-up and keystroke latency in a pseudo-terminal, against a minimal Textual app."""

import argparse
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from dptui.accounting.rules import RULES
from dptui.storage import journal
from tests.generated_sessions import generate_session_toml
from tests.terminal import DOWN, DPTUI_COMMAND, LEFT, RIGHT, UP, Terminal

_BASELINE_COMMAND = [sys.executable, Path(__file__).with_name("minimal_app.py")]
_BALANCE_PATTERN = r"[\d.] remaining"
_START_COUNT, _KEY_COUNT = 5, 80
_ROUND_COUNT = 2
"""The fastest round is reported for both apps, because a shared machine stalls in bursts."""
_KEY_INTERVAL = 0.1
"""Seconds between keystrokes, as for a fast typist."""


class KeystrokeLatency(NamedTuple):
    seconds: float
    """The 95th percentile."""
    bytes_sent: float


def measure_first_frame(command: list[str | Path], directory: Path, pattern: str) -> float:
    with Terminal(command, directory) as terminal:
        return terminal.wait_until(lambda text: re.search(pattern, text), 300) - terminal.started_at


def measure_latency(terminal: Terminal, keys: list[str], pattern: str) -> KeystrokeLatency:
    """Measure the time from each of `keys` until the match of `pattern` changes."""

    def find_match(text: str) -> str | None:
        match = re.search(pattern, text)
        return match and match[0]

    terminal.wait_until(find_match, 300)
    terminal.wait_until_idle(0.7)
    latencies, start = [], len(terminal.output_bytes)
    for key in keys:
        before, sent_at = find_match(terminal.text), terminal.send(key)
        updated_at = terminal.wait_until(
            lambda text, old=before: find_match(text) not in (old, None)
        )  # type: ignore[misc]
        latencies.append(updated_at - sent_at)
        while (pause := updated_at + _KEY_INTERVAL - time.perf_counter()) > 0:
            terminal.read(pause)
    round_length = len(latencies) // _ROUND_COUNT
    rounds = (
        latencies[first : first + round_length] for first in range(0, len(latencies), round_length)
    )
    return KeystrokeLatency(
        min(statistics.quantiles(round_latencies, n=20)[-1] for round_latencies in rounds),
        (len(terminal.output_bytes) - start) / len(keys),
    )


def generate_digit_keys() -> list[str]:
    """Return keys that alternately type and delete a digit, so that each changes the result."""
    return [key for _ in range(_KEY_COUNT // 2) for key in (random.choice("3456789"), "\x7f")]


def measure_baseline_echo(directory: Path) -> KeystrokeLatency:
    with Terminal(_BASELINE_COMMAND, directory) as terminal:
        terminal.wait_for_text("remaining")
        terminal.wait_until_idle(0.3)
        terminal.send("0.1")
        return measure_latency(terminal, generate_digit_keys(), r"0\.1\d*")


def measure_pane_latencies(
    terminal: Terminal, is_closed_form: bool
) -> Iterator[tuple[str, KeystrokeLatency]]:
    """Yield the latency in each pane. Unless `is_closed_form`, time the echo during accounting."""

    def send_and_wait(keys: str, expected_pattern: str) -> None:
        terminal.send(keys)
        terminal.wait_until(lambda text: re.search(expected_pattern, text), 300)

    def press_escape(expected_pattern: str) -> None:
        send_and_wait("\x1b", expected_pattern)
        terminal.wait_until_idle(0.3)

    send_and_wait("\x1b[H", r" 1/\d")
    yield "table", measure_latency(terminal, [DOWN, UP] * (_KEY_COUNT // 2), r" \d+/[\d,]+ ─╯")
    send_and_wait("aTrial\t\t0.1", r"ε +▌0\.1")
    pattern = r"With the plan: .*|Over budget: .*" if is_closed_form else r"▌0\.1\d*"
    yield "form", measure_latency(terminal, generate_digit_keys(), pattern)
    press_escape("Calibrator")
    send_and_wait("2\t\t0.1", r"ε +▌0\.1")
    yield "calibrator", measure_latency(terminal, generate_digit_keys(), r"95% margin +\S+")
    press_escape("a add to")
    send_and_wait("3\t\t0.1", r"ε +▌0\.1")
    yield "planner", measure_latency(terminal, generate_digit_keys(), r"Noise/signal f +\S+")
    press_escape("a add to")
    send_and_wait("1s", "Before")
    pattern = r"(?s)Release  .*Capacity[^\n]*" if is_closed_form else r"Step \d+ of"
    yield "step", measure_latency(terminal, [RIGHT, LEFT] * (_KEY_COUNT // 2), pattern)


def measure_echo_during_search(terminal: Terminal) -> KeystrokeLatency:
    terminal.send(f"2{LEFT}\t\t1.1")
    return measure_latency(terminal, generate_digit_keys(), r"▌1\.1\d*")


def _read_cpu_seconds(terminal: Terminal) -> float:
    fields = Path(f"/proc/{terminal.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def count_output_bytes(terminal: Terminal, action: Callable[[], object]) -> int:
    terminal.wait_until_idle(1.5)
    start = len(terminal.output_bytes)
    action()
    terminal.wait_until_idle(1)
    return len(terminal.output_bytes) - start


def report_bandwidth_and_idle_usage(path: Path, baseline: KeystrokeLatency) -> None:
    with Terminal([*DPTUI_COMMAND, path], path.parent) as terminal:
        terminal.wait_for_text("remaining")
        switches = [count_output_bytes(terminal, lambda k=key: terminal.send(k)) for key in "231"]  # type: ignore[misc]
        print("\nBytes for a pane switch:", ", ".join(f"{size:,}" for size in switches))
        cpu_before = _read_cpu_seconds(terminal)
        byte_count = count_output_bytes(terminal, lambda: time.sleep(17.5))
        cpu_usage = (_read_cpu_seconds(terminal) - cpu_before) / 20
        print(f"Idle for 20 s: {byte_count} bytes, {cpu_usage:.2%} of a core")
        ratio = measure_echo_during_search(terminal).seconds / baseline.seconds
        print(f"Echo while DP-SGD noise is searched for: {ratio:.2f}×")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 1_000, 10_000, 100_000])
    parser.add_argument("--rules", nargs="+", default=list(RULES), choices=RULES)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        path = directory / "session.toml"
        echoes = [measure_baseline_echo(directory) for _ in range(3)]
        baseline = sorted(echoes)[1]
        echo_ms = baseline.seconds * 1000
        print(f"Minimal app: echo {echo_ms:.1f} ms, with {baseline.bytes_sent:.0f} bytes.")
        print("Ratios to it: the first frame, then keystrokes (with bytes sent for each).\n")
        for size in options.sizes:
            for accountant in options.rules:
                journal.get_journal_path(path).unlink(missing_ok=True)
                path.write_text(generate_session_toml(accountant, size, random.randrange(10**9)))
                starts = [
                    (
                        measure_first_frame([*DPTUI_COMMAND, path], directory, _BALANCE_PATTERN),
                        measure_first_frame(_BASELINE_COMMAND, directory, "remaining"),
                    )
                    for _ in range(_START_COUNT if size <= 10_000 else 1)
                ]
                dptui_seconds, baseline_seconds = map(statistics.median, zip(*starts, strict=True))
                print(
                    f"{accountant:10} {size:7,}  start {dptui_seconds / baseline_seconds:5.2f}×",
                    end="",
                    flush=True,
                )
                with Terminal([*DPTUI_COMMAND, path], directory) as terminal:
                    terminal.wait_until(lambda text: re.search(_BALANCE_PATTERN, text), 300)
                    for pane, latency in measure_pane_latencies(
                        terminal, accountant != "fixed-plan"
                    ):
                        ratio = latency.seconds / baseline.seconds
                        print(
                            f"  {pane} {ratio:.2f}× ({latency.bytes_sent:,.0f})", end="", flush=True
                        )
                print()
        journal.get_journal_path(path).unlink(missing_ok=True)
        path.write_text(generate_session_toml("basic", 10, random.randrange(10**9)))
        report_bandwidth_and_idle_usage(path, baseline)


if __name__ == "__main__":
    main()
