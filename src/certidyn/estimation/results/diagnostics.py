"""What the plots of a fit need from its data: residuals, their correlations, and the spread of a free run."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import has_diverged
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.switching import SwitchingSystem
from certidyn.systems.system import System

MOST_DRAWS, FEWEST_DRAWS = 200, 40
SIMULATED_VALUES = 6_000_000  # of a linear system, over all draws
NONLINEAR_COST = 10  # of a value of any other system, which may call the user's code at every step
SEGMENT_COST = 1000  # starting a simulation takes as long as this many values


def at_model_rate(result: Result, run: Trajectory) -> Trajectory:
    """A compatible run, decimated as the fitted log was. Each row has the time of the middle of its block."""
    if result.is_at_model_rate(run):
        return run
    run = run[run.first_reading % result.decimation :]
    return replace(run.decimate(result.decimation), start=run.start + run.dt * (result.decimation - 1) / 2)


def correlations(later: Array, earlier: Array, lags: Iterable[int]) -> Array:
    """The correlation of later[t] with earlier[t - lag] at each lag. NaN marks a missing value."""
    first, second = _normalised(later), _normalised(earlier)
    return np.array([first[lag:] @ second[: max(len(second) - lag, 0)] for lag in lags])


def plausible_systems(result: Result, count: int) -> list[Any]:
    """Systems drawn from a fixed seed, or nothing if the fit has no uncertainty."""
    return [] if result.uncertainty is None else result.sample(count, rng=0)


def free_run_bands(result: Result, runs: list[Trajectory]) -> list[Array] | None:
    """For runs at the model's rate, where the model expects each measurement in free run: (2, rows, channels) each.

    The ends are quantiles, at the fit's confidence, of simulations with fresh noise on `plausible_systems`, or on the
    estimate if there are none. There is no band for a fit without a bound, a diverging run or too many rows.
    """
    weight = 1 if isinstance(result.system, LinearSystem) else NONLINEAR_COST
    cost = sum(weight * run.measured.size + SEGMENT_COST for run in runs)
    if result.certificate.grade == "none" or cost * FEWEST_DRAWS > SIMULATED_VALUES:
        return None
    responses = [result.system.free_run(run) for run in runs]
    if any(has_diverged(response, run.measured) for response, run in zip(responses, runs, strict=True)):
        return None
    # A free run carries on through missing measurements, so only missing inputs may split these.
    filled = [
        replace(run, **{"outputs" if run.states is None else "states": response})  # type: ignore[arg-type]
        for run, response in zip(runs, responses, strict=True)
    ]
    parts = [result.system.stretches(run) for run in filled]
    count = min(SIMULATED_VALUES // (cost + SEGMENT_COST * sum(map(len, parts))), MOST_DRAWS)
    if count < FEWEST_DRAWS:
        return None
    systems, rng = plausible_systems(result, count) or [result.system] * count, np.random.default_rng(0)
    tail, bands = (1 - result.certificate.confidence) / 2, []
    warmup = max(system.warmup for system in systems)  # an uncertain dead time makes it vary
    for run, segments in zip(filled, parts, strict=True):
        bands.append(np.full((2, *run.measured.shape), np.nan))
        for segment in segments:
            last, rows = run.row_of(segment) + len(segment), len(segment) - warmup
            if rows > 0:
                with np.errstate(all="ignore"):
                    draws = [_noisy_run(system, segment, rng)[-rows:] for system in systems]
                    bands[-1][:, last - rows : last] = np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull")
    return bands


def _noisy_run(system: System, run: Trajectory, rng: np.random.Generator) -> Array:
    """The rows after the warmup, simulated with noise."""
    start, modes = system.warmup, None
    if isinstance(system, SwitchingSystem) and (run.modes is None or system.has_hidden_modes):
        run = replace(run, modes=system.draw_modes(len(run), rng))
    if run.modes is not None:  # the last row's mode acts on nothing and may be missing, so another stands in for it
        modes = np.append(run.modes[start : len(run) - 1], run.modes[0])
    system, run = system.working_form(run)
    inputs = run.drive[start:]
    noise = system.scale_noise(rng.standard_normal((len(inputs), len(system.disturbance_cov))), modes)
    initial = system.track(run[start - system.warmup : start])[0]
    states = system.rollout(initial, inputs[:-1], noise[:-1], None if modes is None else modes[:-1])
    return system.observe(states, inputs, noise)


def _normalised(values: Array) -> Array:
    present = np.isfinite(values)
    centred = np.where(present, values - values[present].sum() / max(present.sum(), 1), 0)
    return np.asarray(centred / (np.linalg.norm(centred) or 1))
