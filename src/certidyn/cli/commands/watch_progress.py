"""What `certidyn watch` keeps and shows while it runs."""

import dataclasses
import json
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.text import printable
from certidyn.estimation.streaming.stream import Window
from certidyn.experiment.monitor.demand import Demand
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.io.live.follow import Follower
from certidyn.io.logs.timing.sampling import JITTER
from certidyn.io.saved.codec import encode
from certidyn.io.saved.saving import load, save

KEEP_EVERY = 30  # seconds


class Feeder:
    """A monitor that is fed from a log and kept in the file `state`.

    On resuming, the log is read from its start, and the rows that the monitor has had are skipped.
    """

    def __init__(self, settings: dict[str, Any], state: Path | None, *, new_run: bool) -> None:
        self.settings, self.state = settings, state
        self.channels: Channels | None = None  # as the log gives them
        self._next_time: float | None = None  # at which the last run would go on
        self._is_new_file = False
        self.monitor, self.kept_at, self.skip = Monitor(**settings), time.monotonic(), 0
        if state is None or not state.exists():
            return
        saved = load(state)
        if not isinstance(saved, Monitor) or _settings(saved) != _settings(self.monitor):
            raise InputError(
                f"{state} is not a monitor with these settings. Repeat the earlier ones, or use a new file."
            )
        self.monitor = saved
        if new_run:
            saved.start_run()
        self.skip = saved.samples - saved.run_start

    def feed(self, windows: Iterable[Window]) -> None:
        for window in windows:
            for number, run in enumerate(window.runs):
                self._check_channels(run.channels)
                if window.continues and not number:
                    self._take(run[1:])
                else:
                    if self._next_time is not None and not self._goes_on(run):
                        self._take(_missing_row(run))
                    self._take(run)
                self._next_time, self._is_new_file = run.start + len(run) * run.dt, False
        if time.monotonic() - self.kept_at > KEEP_EVERY:
            self.keep()

    def begin_file(self) -> None:
        """The log was rotated. On resuming, only the new file will be read again."""
        self.finish()
        self._is_new_file, self.monitor.run_start = True, self.monitor.samples

    def _goes_on(self, run: Trajectory) -> bool:
        """Whether the times of a new file show that no row was lost in the rotation."""
        if not self._is_new_file or self._next_time is None:
            return False
        if abs(run.start - self._next_time) < JITTER * run.dt:
            return True
        self.monitor.run_start += 1  # past the row that marks the break
        return False

    def _check_channels(self, channels: Channels) -> None:
        self.channels, own = channels, self.monitor.channels
        if own is None:
            self.monitor = Monitor(**self.settings, channels=channels)
        elif abs(channels.dt / own.dt - 1) > 0.05 or own != replace(channels, dt=own.dt, disturbances=own.disturbances):
            raise InputError(f"{self.state} is of a log with other channels or another sample time. Use a new file.")

    def _take(self, run: Trajectory) -> None:
        first = min(self.skip, len(run))
        self.skip -= first
        if first and not self.skip:
            self._check_resumed(np.append(run.measured[first - 1], run.drive[first - 1]))
        role: dict[str, Any] = {"outputs" if run.states is None else "states": run.measured[first:]}
        self.monitor.update(**role, inputs=run.drive[first:], modes=None if run.modes is None else run.modes[first:])

    def finish(self) -> None:
        if self.skip and not self.monitor.done:
            raise self._other_log()

    def keep(self) -> None:
        if self.state is not None and self.monitor.samples:
            save(self.monitor, self.state)
        self.kept_at = time.monotonic()

    def _check_resumed(self, row: np.ndarray) -> None:
        last = self.monitor.last_row
        if last is not None and not np.allclose(row, last, rtol=1e-12, atol=0, equal_nan=True):
            raise self._other_log()

    def _other_log(self) -> InputError:
        return InputError(
            f"This log does not start with the rows that {self.state} has had. If it is new data, add --new-run."
        )


def _missing_row(run: Trajectory) -> Trajectory:
    """What separates two runs in a monitor. Its mode is never used."""
    row = run[:1]
    return row.channels.run(row.measured * np.nan, row.drive * np.nan, row.modes)


def _settings(monitor: Monitor) -> list[Any]:
    return [encode(getattr(monitor, field.name)) for field in dataclasses.fields(Demand)]


class Display:
    """JSON lines, a live bar on a terminal, or else a plain line now and then."""

    def __init__(self, as_json: bool) -> None:
        self.as_json, self.shown, self.shown_at = as_json, 0, -float("inf")
        self.bar: Any = None

    def __enter__(self) -> Self:
        if not self.as_json and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
            self.bar = Progress(*columns, console=Console(stderr=True), transient=True)
            self.task = self.bar.add_task("Waiting for rows.", total=1)
            self.bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            with suppress(OSError):  # the terminal may have hung up
                self.bar.stop()

    def tell(self, notes: Iterable[str]) -> None:
        for note in notes:
            print(printable(note), file=sys.stderr)

    def show(self, monitor: Monitor) -> None:
        if monitor.samples == self.shown or monitor.done:
            return
        self.shown = monitor.samples
        if self.as_json:
            _print_event("progress", monitor)
        elif self.bar is not None:
            self.bar.update(self.task, completed=monitor.progress, description=printable(monitor.status()))
        elif time.monotonic() - self.shown_at > 5:
            print(printable(monitor.status()), file=sys.stderr, flush=True)
            self.shown_at = time.monotonic()

    def finish(self, monitor: Monitor, cause: str) -> None:
        if self.as_json:
            _print_event("stop" if monitor.done else cause, monitor)
        elif monitor.done:
            print(printable(monitor.status()), monitor.result(), sep="\n\n")
        else:
            print(printable(f"{cause.capitalize()} before the tolerance was met: {monitor.status()}"))


def _print_event(event: str, monitor: Monitor) -> None:
    names = ("samples", "samples_left", "progress", "shortfall", "failed", "done", "grade", "stopped_at")
    fields = {"event": event} | {name: encode(getattr(monitor, name)) for name in names} | {"status": monitor.status()}
    fields["changed_at"] = monitor.change.since if monitor.change else None
    print(json.dumps(fields, allow_nan=False), flush=True)


@contextmanager
def catching_signals(follower: Follower) -> Iterator[None]:
    """Let an interrupt or a hang-up end the reading between two batches, so that no row is half taken in."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    previous = [signal.signal(number, lambda *_: setattr(follower, "stop", True)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
