"""Performance settings. docs/contributing.md lists the effect of each."""

import gc
import os
import sys

SAME_FRAME_SECONDS = 0.004
"""How long the UI thread blocks for a result, to render it in the frame of its key press."""
PAUSE_SECONDS = 0.15
"""The debounce delay for a worksheet's views, which take several times as long as its result."""


def configure_textual() -> None:
    os.environ.setdefault("TEXTUAL_FPS", "240")  # limits the delay of a result that misses a frame


def configure_runtime() -> None:
    """Freeze the loaded objects: garbage collection blocks all threads while it traverses them."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 200)
    gc.enable()
    sys.setswitchinterval(0.0005)  # keeps input responsive while accounting runs in a thread
