"""When an adaptive experiment redesigns its input, and what it plays next."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.regress import tally_runs
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.experiment.design.design import period_count, playable, pose
from certidyn.experiment.design.limits import Limits
from certidyn.experiment.design.spectrum import best_spectrum
from certidyn.experiment.design.subject import Subject
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.systems.linear_system import LinearSystem

FIRST_EPOCH = 48  # held values
GROWTH = 0.5  # an epoch's length over that of all before it
PAUSE = 3  # time constants
GENTLE = 0.1  # of the amplitude: what is risked without a model, where the outputs have limits


@dataclass(frozen=True, eq=False)
class Setting:
    """What a schedule may look at. `log` gives the run so far."""

    monitor: Monitor
    log: Callable[[], Trajectory]
    limits: Limits
    feedback: Array | None
    criterion: str
    rng: np.random.Generator

    def pilot(self) -> Result:
        result = self.monitor.result()
        if result.certificate.spread is None:
            raise InputError("The data does not determine the model yet.")
        return result

    def designed(
        self,
        source: LinearSystem | Result,
        limits: Limits,
        broadband: float,
        *,
        period: int | None = None,
        past: Array | float = 0.0,
    ) -> Array:
        """The held values of an epoch of `limits.steps` samples, about the operating point."""
        subject = Subject.of(source, self.monitor.structure, self.feedback)
        subject.require_stable_for(limits)
        problem = pose(subject, limits, self.criterion, past)
        grid = problem.grid(period or period_count(problem))
        values = playable(problem, grid, best_spectrum(problem, grid), broadband)
        assert limits.steps is not None
        length, pause = limits.steps // limits.hold, 0
        if np.isfinite(limits.outputs).any():  # they hold from rest, so the last epoch's response must die out first
            pause = min(int(PAUSE * problem.loops[0].time_constant / limits.hold), length)
        return np.vstack([np.zeros((pause, problem.inputs)), np.resize(values, (length, problem.inputs))])


def tracking(setting: Setting) -> Iterator[Array]:
    """Short epochs, each designed to make up what the information so far lacks, for all systems that still fit.

    The probing share fades as the model firms up. Until there is a model to design for, the input is random and binary.
    """
    limits, monitor = setting.limits, setting.monitor
    has_output_limits = np.isfinite(limits.outputs).any()
    for epoch in count():
        done = monitor.samples / limits.hold
        left = (monitor.samples_left or math.inf) / limits.hold
        length = max(int(min(GROWTH * done, max(left, 0.3 * GROWTH * done))), FIRST_EPOCH)
        steps = length * limits.hold
        try:
            pilot = setting.pilot()
            broadband = float(np.clip(0.3 * math.sqrt(FIRST_EPOCH / max(done, 1)), 0.02, 0.3))
            past = _gathered(pilot, setting.log()) / steps
            values = setting.designed(pilot, replace(limits, steps=steps), broadband, past=past)
            size = min(GENTLE * 1.5**epoch, 1 - math.exp(-PAUSE)) if has_output_limits else 1
        except InputError:
            values = limits.amplitude * setting.rng.choice([-1, 1], (length, len(limits.inputs)))
            size = GENTLE if has_output_limits else 1
        yield size * values


def wagenmaker_jamieson(setting: Setting) -> Iterator[Array]:
    """The schedule of "Active Learning for Identification of Linear Dynamical Systems".

    After 100 samples without input, each epoch is three times as long as the last and has twice the period. Half the
    power goes to the best periodic input for the estimate. The noise gets the other half, to stay within the budget.
    """
    limits = setting.limits
    yield np.zeros((100, len(limits.inputs)))
    for epoch in count(1):
        length = 100 * 3**epoch
        values = setting.rng.standard_normal((length, len(limits.inputs))) * limits.amplitude / math.sqrt(2)
        half = replace(limits, power=limits.power / 2, steps=length * limits.hold)
        try:
            values += setting.designed(setting.pilot().system, half, 0, period=2**epoch)  # type: ignore[arg-type]
        except InputError:
            values *= math.sqrt(2)
        yield values


def _gathered(pilot: Result, run: Trajectory) -> Array:
    """The information in a run: the Gram matrix of its regressors, about their means where an offset is fitted."""
    assert isinstance(pilot.structure, Regression)
    layout = pilot.structure.layout(pilot.channels)
    root = tally_runs(pilot.structure, layout, [run])[0].records[0].whole.root[np.ix_(layout.varying, layout.varying)]
    return root.T @ root


SCHEDULES = {"default": tracking, "wagenmaker-jamieson": wagenmaker_jamieson}
