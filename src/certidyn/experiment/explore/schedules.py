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
from certidyn.experiment.design.design import BROADBAND, period_count, playable
from certidyn.experiment.design.limits import Limits
from certidyn.experiment.design.spectrum import best_spectrum
from certidyn.experiment.design.subject import pose
from certidyn.experiment.design.targeted.search import Search
from certidyn.experiment.information.rig import static_feedback
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure

FIRST_EPOCH = 48  # held values
GROWTH = 0.5  # an epoch's length over that of all before it
AIMED_GROWTH = 1.0  # the same for an input that is aimed at a tolerance, whose moves may be long
FIRST_HOLDS = (4, 4, 12, 12, 36, 36)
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
        if result.uncertainty is None:
            raise InputError("The data does not determine the model yet.")
        return result

    def designed(
        self,
        source: LinearSystem | Result,
        structure: Structure,
        limits: Limits,
        broadband: float,
        *,
        period: int | None = None,
        past: Array | float = 0.0,
    ) -> Array:
        """The held values of an epoch of `limits.steps` samples, about the operating point."""
        problem = pose(source, structure, self.feedback, limits, self.criterion, past)
        grid = problem.grid(period or period_count(problem))
        values = playable(problem, grid, best_spectrum(problem, grid), broadband)
        return _epoch(values, limits, problem.loops[0].time_constant)

    def aimed(self, pilot: Result, limits: Limits) -> Array:
        """The same for the input that meets the tolerance soonest. It starts on the side that has been played less."""
        demand, level = self.monitor.criterion(pilot), limits.operating_point
        level = np.zeros(len(limits.inputs)) if level is None else level
        loop = None if self.feedback is None else static_feedback(self.feedback, pilot.channels)
        tolerance = demand if isinstance(demand, Tolerance) else None
        search = Search(
            pilot, tolerance, replace(limits, operating_point=level), loop, self.feedback, BROADBAND["tolerance"]
        )
        design = search.design()
        values = (design.waveform - design.level)[:: limits.hold]
        epoch = _epoch(values, limits, search.scale)
        played = np.nansum(self.log().drive - level, axis=0)
        return -epoch if played @ epoch[: len(epoch) // 2].sum(axis=0) > 0 else epoch


def tracking(setting: Setting) -> Iterator[Array]:
    """Short epochs, each designed to make up what the information so far lacks, for all systems that still fit.

    The probing share fades as the model firms up. Until there is a model to design for, the input is random and binary.
    """
    limits, monitor = setting.limits, setting.monitor
    has_output_limits = np.isfinite(limits.outputs).any()
    for epoch in count():
        try:
            values = _next_epoch(setting, setting.pilot())
            size = min(GENTLE * 1.5**epoch, 1 - math.exp(-PAUSE)) if has_output_limits else 1
        except InputError:
            done = monitor.samples // limits.hold
            if monitor.tolerance.is_about_behaviour or done > 4 * FIRST_EPOCH:
                values = limits.amplitude * _ever_slower(setting.rng, done, len(limits.inputs))
            else:
                shape = max(int(GROWTH * done), FIRST_EPOCH), len(limits.inputs)
                values = limits.amplitude * setting.rng.choice([-1, 1], shape)
            size = GENTLE if has_output_limits else 1
        yield size * values


def _next_epoch(setting: Setting, pilot: Result) -> Array:
    limits, monitor = setting.limits, setting.monitor
    done, demand = monitor.samples / limits.hold, monitor.criterion(pilot)
    left = (monitor.samples_left or math.inf) / limits.hold
    is_regression = isinstance(pilot.structure, Regression) and pilot.structure.linear_in
    is_aimed = isinstance(demand, Tolerance) and demand.is_about_behaviour and pilot.certificate.grade != "proven"
    if is_aimed or not is_regression:
        if not pilot.verdict.usable_for_control:
            raise InputError("The model cannot be relied on yet.")
        length = int(max(min(AIMED_GROWTH * done, left), GROWTH * done, FIRST_EPOCH))
        return setting.aimed(pilot, replace(limits, steps=length * limits.hold))
    steps = max(int(min(GROWTH * done, max(left, 0.3 * GROWTH * done))), FIRST_EPOCH) * limits.hold
    broadband = float(np.clip(0.3 * math.sqrt(FIRST_EPOCH / max(done, 1)), 0.02, 0.3))
    past = _gathered(pilot, setting.log()) / steps
    return setting.designed(pilot, pilot.structure, replace(limits, steps=steps), broadband, past=past)


def _ever_slower(rng: np.random.Generator, done: int, inputs: int) -> Array:
    """Binary moves for a plant whose time scale is not known yet. They last longer the longer nothing has shown."""
    holds = [done // 3 + 1] * 2 if done else FIRST_HOLDS
    signs = (-1.0) ** np.arange(len(holds))
    wave = np.repeat(signs, holds)
    # Each further input is shifted and has its own sign, so that their effects can be told apart.
    shifts = np.arange(inputs) * max(holds) // inputs
    return np.column_stack([np.roll(wave, shift) * (rng.choice([-1, 1]) if shift else 1) for shift in shifts])


def _epoch(period: Array, limits: Limits, time_scale: float) -> Array:
    """Output limits hold from rest, so under them the last epoch's response must die out first."""
    assert limits.steps is not None
    length, inputs = limits.steps // limits.hold, period.shape[1]
    pause = min(int(PAUSE * time_scale / limits.hold), length) * bool(np.isfinite(limits.outputs).any())
    return np.vstack([np.zeros((pause, inputs)), np.resize(period, (length, inputs))])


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
            pilot = setting.pilot()
            values += setting.designed(pilot.system, pilot.structure, half, 0, period=2**epoch)  # type: ignore[arg-type]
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
