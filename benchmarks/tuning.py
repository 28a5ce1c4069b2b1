"""Measures keystroke latency with each of the app's performance settings disabled in turn."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.app import generate_digit_keys
from tests.generated_sessions import generate_session_toml
from tests.terminal import Terminal

_KEY_COUNT, _KEY_INTERVAL = 40, 0.1
_DISABLING_CODE = {
    "nothing": "",
    "240 frames a second": "os.environ['TEXTUAL_FPS'] = '60'",
    "infrequent GC": "gc.freeze = gc.set_threshold = lambda *_: None",
    "short switch interval": "sys.setswitchinterval = lambda _: None",
    "same-frame results": "tuning.SAME_FRAME_SECONDS = 0",
    "debounced views": "tuning.PAUSE_SECONDS = 0",
}


def _measure_keystrokes(terminal: Terminal, pattern: str) -> Iterator[float]:
    """Yield the seconds from each keystroke until the matches of `pattern` change."""
    terminal.wait_until(lambda text: re.search(pattern, text))
    terminal.wait_until_idle(0.7)
    for key in generate_digit_keys()[:_KEY_COUNT]:
        unchanged = [], re.findall(pattern, terminal.text)
        sent_at = terminal.send(key)
        yield (
            terminal.wait_until(
                lambda text, unchanged=unchanged: re.findall(pattern, text) not in unchanged
            )
            - sent_at
        )  # type: ignore[misc]
        while time.perf_counter() < sent_at + _KEY_INTERVAL:
            terminal.read(0.01)


def _measure_scenarios(path: Path, disabling_code: str) -> Iterator[tuple[str, list[float]]]:
    program = (
        f"import gc, os, sys\nfrom dptui.tui import tuning\n{disabling_code}\nimport dptui.__main__"
    )
    with Terminal([sys.executable, "-c", program, path], path.parent) as terminal:
        terminal.wait_for_text("remaining")
        terminal.send("2\t\t0.1")
        yield "result", list(_measure_keystrokes(terminal, r"95% margin +\S+"))
        terminal.send(
            "\x1b[Z\x1b[Z dp-sgd\r\t\t\t\t\x1b[C\x1b[Z\x1b[Z1.1"
        )  # selects Poisson batches
        yield "echo during a search", list(_measure_keystrokes(terminal, r"▌1\.1\d*"))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args(argv).rounds
    latencies: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as directory:
        for number in range(rounds):
            for name, disabling_code in _DISABLING_CODE.items():
                path = Path(directory, f"{number} {name}.toml")
                path.write_text(generate_session_toml("basic", 1_000, seed=1))
                for scenario, seconds in _measure_scenarios(path, disabling_code):
                    latencies[name][scenario] += seconds
    print("Keystroke latency: the median of all rounds, in ms.")
    for name, scenarios in latencies.items():
        figures = (
            f"{scenario} {statistics.median(x) * 1000:5.1f}" for scenario, x in scenarios.items()
        )
        print(f"Without {name:27}", *figures, sep="   ")


if __name__ == "__main__":
    main()
