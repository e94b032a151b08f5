"""The history of a monitor's bound. A monitor keeps none, so its log is passed through a fresh one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory, as_runs
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.monitor.streaming import SHORTEST_STEP


class History(NamedTuple):
    """The `shortfalls` at the decisions of `monitor`, and the `samples` at each, to within half a percent.

    `failures` gives the samples at which each failed check first failed.
    """

    monitor: Monitor
    samples: Array
    shortfalls: Array
    failures: dict[str, int]


def held_log(monitor: Monitor) -> Trajectory | None:
    """All the rows that a monitor has taken, if it has not yet had to forget any."""
    checkpoint = monitor.checkpoint
    if checkpoint is None or len(checkpoint.measured) < checkpoint.count:
        return None
    return checkpoint.channels.run(checkpoint.measured, checkpoint.inputs, checkpoint.labels)


def replay(monitor: Monitor, data: Trajectory | Iterable[Trajectory] | None = None) -> History:
    """Pass `data`, or else the rows that `monitor` holds, through a new monitor with the same settings."""
    log = held_log(monitor) if data is None else data
    if log is None:
        raise InputError(
            f"The monitor has taken {monitor.samples} rows and does not hold its log. Pass the log as data."
        )
    runs = as_runs(log)
    settings = ("confidence", "noise_cov", "sensor_noise", "input_noise", "rule")
    options = {name: getattr(monitor, name) for name in settings}
    fresh = Monitor(monitor.structure, monitor.tolerance, channels=runs[0].channels, **options)
    decisions: dict[float, int] = {}
    failures: dict[str, int] = {}
    for run in runs:
        fresh.start_run()
        first = 0
        while first < len(run) and not fresh.done:
            part = run[first : first + max(int(SHORTEST_STEP * fresh.samples), 1)]
            fresh.update(part.states, part.inputs, outputs=part.outputs, modes=part.modes)
            first += len(part)
            if np.isfinite(fresh.shortfall):
                decisions.setdefault(fresh.shortfall, fresh.samples)
            failures = dict.fromkeys(fresh.failed, fresh.samples) | failures
    return History(fresh, np.array(list(decisions.values())), np.array(list(decisions)), failures)
