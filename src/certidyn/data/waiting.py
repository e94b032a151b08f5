"""Progress on standard error while a long step runs. A step within another adds its line to the same display."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

PATIENCE = 2.0  # seconds
_displays: list[Any] = []


def waiting(label: str) -> AbstractContextManager[object]:
    """Show the label and the time on a terminal once the block has run for a while. The block must print nothing."""
    return progress_bar(label, None, is_shown=sys.stderr.isatty(), is_kept=False, delay=PATIENCE)


@contextmanager
def progress_bar(
    label: str, total: float | None, *, is_shown: bool, is_kept: bool, delay: float = 0.0
) -> Iterator[Callable[..., None]]:
    """A function that moves the bar, given `completed` or `advance`. The bar `is_kept` on the screen at the end."""
    if not is_shown:
        yield lambda **amount: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    if not _displays:
        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        display = Progress(*columns, console=Console(stderr=True), transient=not is_kept, redirect_stdout=False)
    else:
        display = _displays[-1]
    _displays.append(display)
    task, timer = display.add_task(label, total=total), threading.Timer(delay, display.start)
    timer.start()
    try:
        if not delay:
            timer.join()
        yield partial(display.update, task)
        display.update(task, completed=total)
    finally:
        timer.cancel()
        timer.join()
        _displays.pop()
        if _displays:
            display.remove_task(task)
        elif display.live.is_started:
            with suppress(OSError):  # the terminal may have hung up
                display.stop()
