"""Fuzz the app with keys, bytes, clicks and resizes. It must not exit or lose a spend."""

import os
import random

import pytest
from textual import events
from textual.geometry import Size

from dptui.storage import discovery
from dptui.tui.terminal_input import TerminalInput
from tests.tui.ledgers import CLINIC

SEEDS = range(*map(int, os.environ.get("MONKEY_SEEDS", "0 3").split()))
SESSIONS = CLINIC, discovery.get_example_paths()["hospital"].read_text("utf-8")
SPECIAL = [b"\r", b"\t", b"\x7f", b"\x1b", b"\x10", b" "]
SPECIAL += [b"\x1b[" + end for end in (b"A", b"B", b"C", b"D", b"H", b"F", b"Z", b"5~", b"6~")]
# No slash or tilde, so that the app writes only inside the test's temporary directory.
LETTERS = [bytes([x]) for x in b"abcdefghijklmnoprstuvwxyzABCEGJKLPRSTUV123456:?!*"]
PHRASES = [b":theme\r\x1b[6~", b"aRow\t\t0.1\r", b"x\r", b"0.5", b"1e999", b"[b]", b"\x1b\x1b"]
SIZES = [(80, 24), (120, 40), (200, 50), (40, 10), (9, 4), (1, 1)]


def generate_input(rng, size):
    x, y = (rng.randint(1, maximum) for maximum in size)
    mouse = [
        b"\x1b[<0;%d;%dM\x1b[<0;%d;%dm" % (x, y, x, y),
        b"\x1b[M" + bytes([rng.choice(b" #`a"), 32 + x, 32 + y]),
    ]
    raw = [bytes([rng.randrange(128, 256)]), b"\x1b[%du" % rng.randrange(57399, 57409)]
    return rng.choice(rng.choices([LETTERS, SPECIAL, PHRASES, mouse, raw], [6, 8, 2, 1, 1])[0])


@pytest.mark.parametrize("seed", SEEDS)
async def test_random_input_causes_no_exit_or_lost_spend(open_app, seed):
    rng, reader, size = random.Random(seed), TerminalInput(), SIZES[0]
    async with open_app(SESSIONS[seed % 2]) as driver:
        app, spent = (
            driver.app,
            {row.name for row in driver.saved_session.get_releases_by_status("spent")},
        )
        app.action_quit = lambda: None
        for _ in range(12):
            burst = b"".join(generate_input(rng, size) for _ in range(8))
            for message in (*reader.feed(burst), *reader.flush()):
                app.post_message(message.set_sender(app))
            if rng.random() < 0.3:
                size = app._driver._size = Size(*rng.choice(SIZES))
                app.post_message(events.Resize(size, size))
            await driver.wait_until_idle()
            assert app.is_running
            assert not app.has_crashed
    assert spent <= {row.name for row in driver.saved_session.releases if row.status != "planned"}
