"""A sign of life on a terminal while a long step runs."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE, TICK = 2.0, 0.5  # seconds
CLEAR_LINE = "\r\x1b[K"


class _Line:
    """The terminal's last line, which a step with a progress bar of its own may take over."""

    lock = threading.Lock()
    is_shown = False
    is_taken = False

    @classmethod
    def show(cls, text: str) -> None:
        with cls.lock, suppress(OSError):  # the terminal may have hung up
            if not cls.is_taken and (text or cls.is_shown):
                print(CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
                cls.is_shown = bool(text)


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """Show the label and the time on a terminal once the block has run for a while. The block must print nothing."""
    if not sys.stderr.isatty():
        yield
        return
    start, is_over = time.monotonic(), threading.Event()

    def tick() -> None:
        pause = PATIENCE
        while not is_over.wait(pause):
            _Line.show(f"{label}, {time.monotonic() - start:.0f} s so far")
            pause = TICK

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        is_over.set()
        ticker.join()
        _Line.show("")


@contextmanager
def own_progress() -> Iterator[None]:
    """Keep `waiting` quiet while a progress bar is shown."""
    with _Line.lock:
        if _Line.is_shown:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)
        _Line.is_shown, _Line.is_taken = False, True
    try:
        yield
    finally:
        _Line.is_taken = False
