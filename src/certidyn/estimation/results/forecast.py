"""The readings to expect after a run, with a band for the noise and the model's error together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_signal
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory, unchecked
from certidyn.estimation.results.draws import Draws, draws_of, longest_warmup
from certidyn.estimation.results.evidence import Evidence
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.scores import FREE_RUN
from certidyn.estimation.results.sections import Printed, Section, Table
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval
from certidyn.systems.actuator import Actuator
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

HISTORY_ROWS = 5000
MOST_PATHS, FEWEST_PATHS = 1000, 200
SIMULATED_VALUES = 2_000_000  # over all paths of a linear system, where that leaves the fewest paths
NONLINEAR_COST = 20
MOST_VALUES = 200_000  # in one forecast
SHOWN_ROWS = 8
FREE_RUN_REACH = (
    1 / 8
)  # of the log: the horizon for which a free run's error stands, half way through the held-out rows
RUNAWAY = 3.0  # spreads of the signal; a larger error is an unstable plant's, whose band grows by itself
HEAVY_TAILS = 5  # degrees of freedom of the errors, where a check rejects the form: its misfit comes in bursts
PROBES, MOST_STRETCH = 8, 3.0  # paths that show how a draw changes the noise's reach; the largest factor on it


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Interval, Printed):
    """The readings at each `time`, (rows, channels). Each lies within its bounds with probability `confidence`."""

    time: Array
    confidence: float
    channels: Channels

    def __repr__(self) -> str:
        return f"Forecast({len(self.time)} rows of {self.channels.measured})"

    def sections(self) -> list[Section]:
        header = ["time"]
        rows = np.unique(np.geomspace(1, len(self.time), SHOWN_ROWS).round().astype(int)) - 1
        cells = [[number(self.time[row], 8)] for row in rows]
        for column, name in enumerate(self.channels.measured[:3]):
            header += [name, f"{self.confidence * 100:g}% band"]
            for line, row in zip(cells, rows, strict=True):
                line += [number(self.value[row, column]), span(self.low[row, column], self.high[row, column])]
        lead = f"{len(self.time)} rows, with an approximate band for the noise and the model's error."
        return [Section("forecast", "Forecast", [Table(cells, header)], lead)]


def forecast(result: Fitted, run: Trajectory, inputs: ArrayLike | None, steps: int | None) -> Forecast:
    """Quantiles of simulations with fresh noise from each rival form, plus the effects of that form's own error.

    That error moves the expected readings, and stretches the noise about them: a short log leaves open how fast a
    disturbance drifts. The band is never narrower than the errors that the model has really made.
    """
    future = _future_inputs(run, inputs, steps)
    if result.actuator is not None:
        run, future = _behind(result.actuator, run, future)
    if not result.is_at_model_rate(run):
        run, future = _decimated(run, future, result.decimation)
    draws, rng = draws_of(result.uncertainty), np.random.default_rng(0)
    outlook = _Outlook(result.system, run, future, longest_warmup(result.system, draws))
    cost = len(future) * len(run.names) * (1 if isinstance(result.system, LinearSystem) else NONLINEAR_COST)
    count = int(np.clip(SIMULATED_VALUES // cost, FEWEST_PATHS, MOST_PATHS))
    tail, paths = (1 - result.certificate.confidence) / 2, []
    with np.errstate(all="ignore"):
        if result.system.modes:
            value = outlook.paths(result.system, count, rng).mean(axis=0)
        else:
            value = np.mean([outlook.expected(system) for system in result.averaged or [result.system]], axis=0)
        for form in draws:
            share = round(count * len(form.near) / sum(len(other.near) for other in draws))
            centre, slopes = form.linearise(outlook.expected)
            errors = np.moveaxis(slopes, -1, 0)
            mixes = rng.standard_normal((share, len(errors))) / np.sqrt(len(errors))
            stretches = np.exp(np.tensordot(mixes, outlook.spread_errors(form), 1)).clip(1 / MOST_STRETCH, MOST_STRETCH)
            noise = outlook.paths(form.centre, share, rng) - centre
            paths.append(centre + stretches * noise + np.tensordot(mixes, errors, 1))
    low, high = value - np.inf, value + np.inf
    if paths:
        ordered = np.concatenate(paths)
        outside = max(round(tail * (len(ordered) + 1)) - 1, 0)
        low = np.sort(np.where(np.isfinite(ordered), ordered, -np.inf), axis=0)[outside]
        high = np.sort(np.where(np.isfinite(ordered), ordered, np.inf), axis=0)[-1 - outside]
    time = run.start + run.dt * (len(run) + np.arange(len(value)))
    quantile = scipy.special.stdtrit(HEAVY_TAILS if Evidence(result).is_rejected else np.inf, 1 - tail)
    least = quantile * _past_errors(result, len(value))
    low, high = np.fmin(low, value - least), np.fmax(high, value + least)
    return Forecast(value, low, high, time, 1 - 2 * tail, result.channels)


def _past_errors(result: Fitted, steps: int) -> Array:
    """The root-mean-square error at each horizon, (steps, channels), interpolated between the fit's worst scores."""
    knots: dict[float, Array] = {}
    for score in result.scores:
        horizon = max(FREE_RUN_REACH * result.rows, 20) if score.horizon == FREE_RUN else score.horizon
        knots[horizon] = np.fmax(knots.get(horizon, 0), np.where(score.rmse <= RUNAWAY * score.spread, score.rmse, 0))
    if not knots:
        return np.zeros((steps, len(result.channels.measured)))
    horizons = sorted(knots)
    errors = np.maximum.accumulate([knots[horizon] for horizon in horizons])
    return np.column_stack([np.interp(np.log1p(np.arange(steps)), np.log(horizons), own) for own in errors.T])


def _future_inputs(run: Trajectory, inputs: ArrayLike | None, steps: int | None) -> Array:
    """A row for each step, with the last one held."""
    if inputs is None and steps is None:
        raise InputError("Give the inputs to come, or the number of steps for which the last ones are held.")
    size = len(run.input_names)
    if inputs is not None:
        given = as_signal(inputs, "inputs")
    else:
        given = np.empty((1, 0)) if run.inputs is None else run.inputs[-1:]
    if given.shape[1] != size or not len(given) or not np.isfinite(given).all():
        raise InputError(
            f"The inputs to come have shape {given.shape}; they need a row for each step and a column for each of "
            f"{run.input_names}, with no missing value."
        )
    steps = len(given) if steps is None else as_count(steps, "steps", 1)
    if steps * len(run.names) > MOST_VALUES:
        raise InputError(f"A forecast of {steps:,} rows exceeds {MOST_VALUES:,} values. Forecast fewer rows.")
    return given[np.minimum(np.arange(steps), len(given) - 1)]


def _behind(actuator: Actuator, run: Trajectory, future: Array) -> tuple[Trajectory, Array]:
    """Both as the plant gets them. The actuator goes on from where the run leaves it."""
    assert run.inputs is not None
    inputs = actuator.passed(np.vstack([run.inputs, future]), run.dt)
    return unchecked(run, inputs=inputs[: len(run.inputs)]), inputs[len(run.inputs) :]


def _decimated(run: Trajectory, future: Array, factor: int) -> tuple[Trajectory, Array]:
    """Both at the model's rate, with the blocks ending where the run does."""
    if len(future) < factor:
        raise InputError(f"This model steps {factor} rows at a time. Forecast at least that many.")
    blocks = future[: len(future) // factor * factor].reshape(len(future) // factor, factor, future.shape[1])
    return run[len(run) % factor :].decimate(factor), blocks.mean(axis=1)


class _Outlook:
    """The end of a run, joined to the inputs that follow it."""

    def __init__(self, system: System, run: Trajectory, future: Array, warmup: int) -> None:
        recent = run[-max(HISTORY_ROWS, 2 * warmup) :]
        parts = system.stretches(recent) if recent.missing_rows else [recent]
        self.past = parts[-1] if parts else recent[:0]
        is_at_end = recent.row_of(self.past) + len(self.past) == len(recent)
        if not is_at_end or len(self.past) < warmup:
            raise InputError(
                f"A forecast with this model starts from the run's last {warmup} rows, and those lack "
                "too many values. Give a longer run, or cut it at a complete stretch."
            )
        # If the run's last input is missing, the first that is given takes its place.
        known = self.past.drive[: len(self.past) - bool(np.isnan(self.past.drive[-1]).any())]
        self.steps, rows = len(future), len(self.past) + len(future)
        measured = np.pad(self.past.measured, ((0, self.steps), (0, 0)), "edge")
        self.joined = run.channels.run(measured, np.vstack([known, future, future[-1:]])[:rows])

    def expected(self, system: System) -> Array:
        """The readings without noise. A system that switches takes one fixed path of modes."""
        return self.paths(system, 1, np.random.default_rng(0), noisy=False)[0]

    def spread_errors(self, form: Draws) -> Array:
        """For each draw, the logarithm of the factor by which it changes the spread of the readings."""
        if form.centre.modes:
            return np.zeros((len(form.near), self.steps, len(self.past.names)))
        centre, *others = (
            self.paths(system, PROBES, np.random.default_rng(0)).std(axis=0) for system in (form.centre, *form.near)
        )
        return np.asarray(np.nan_to_num(np.log(others / centre), posinf=0, neginf=0) / form.step)

    def paths(self, system: System, count: int, rng: np.random.Generator, *, noisy: bool = True) -> Array:
        if isinstance(system, LinearSystem) and not (system.are_states or system.is_output_error):
            system = system.innovation_form()
        core, run = system.working_form(self.joined)
        # Where the state itself is measured, the noise of the step from the last row belongs to the future too.
        early = int(core.are_states and core.state_size == len(run.names))
        end = len(self.past)
        initial = run.measured[end - 1] if early else core.track(run[system.warmup - core.warmup : end])[-1]
        inputs, paths = run.drive[end - early :], np.empty((count, self.steps, len(run.names)))
        kicked = core.observe(initial[None], inputs[:1], np.ones((1, len(core.disturbance_cov))))
        is_late = np.array_equal(kicked, core.observe(initial[None], inputs[:1]))  # noise shows from the next row on
        for path, modes in zip(paths, self._modes(system, count, rng), strict=True):
            noise = core.scale_noise(noisy * rng.standard_normal((len(inputs), len(core.disturbance_cov))), modes)
            first = initial
            if is_late and not early:  # a state of several rows, whose newest lacks that step's noise
                kick = core.scale_noise(noisy * rng.standard_normal((1, noise.shape[1])), None)
                first = initial + core.rollout(initial, inputs[:1], kick)[1] - core.rollout(initial, inputs[:1])[1]
            states = core.rollout(first, inputs[:-1], noise[:-1], None if modes is None else modes[:-1])
            path[:] = core.observe(states, inputs, noise)[early:]
        return paths

    def _modes(self, system: Any, count: int, rng: np.random.Generator) -> list[Any]:
        """For each path, the modes from the run's last row on."""
        if not system.modes:
            return [None] * count
        past, chances = self.past, system.stationary_distribution
        if system.has_hidden_modes and len(past) > 1:
            chances = system.mode_probabilities(past, smoothed=False)[-1] @ system.transition
        elif past.modes is not None and len(past.modes):
            chances = np.array([mode == past.modes[-1] for mode in system.modes], float)
            chances = chances if chances.any() else system.stationary_distribution
            chances = chances if len(past.modes) == len(past) else chances @ system.transition
        ends, indices = np.broadcast_to(np.cumsum(chances), (count, len(chances))), []
        for _ in range(self.steps + 1):
            indices.append(np.minimum((rng.random((count, 1)) > ends).sum(axis=1), len(chances) - 1))
            ends = np.cumsum(system.transition, axis=1)[indices[-1]]
        return list(np.array(system.modes)[np.transpose(indices)])
