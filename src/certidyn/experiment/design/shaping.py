"""Make a period obey limits sample by sample, and use all the room that they leave."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.experiment.design.ascent import ascend, soft_maximum
from certidyn.experiment.design.limits import Limits, thrifty_start
from certidyn.experiment.design.problem import DesignProblem, Grid, Tones
from certidyn.experiment.design.waveform import analyse, probe_lines, synthesise

STAGES = ((4, 40), (16, 60), (64, 80), (256, 40))  # sharpness of the minima and maxima, and iterations
SETTLING = 12  # time constants
MOST_SETTLING = 200_000  # samples


def shape(
    limits: Limits,
    unit: Array,
    grid: Grid,
    fixed: Array,
    criterion: Callable[[Array, float], tuple[float, Array]],
    values: Array,
    probe_share: float,
    stages: tuple[tuple[int, int], ...] = STAGES,
) -> Array:
    """Raise a softened `criterion` of the information over the samples of a period, from a start of about size `unit`.

    `fixed` is the information without any signal, for each system.

    Without a band, each sample is swing * sin(angle), so it can rest on its limit. With one, the period is a sum of the
    allowed lines. It is then scaled down to its tightest limit. A term in the logarithms of the probing lines' powers
    keeps about `probe_share` of the power on those.
    """
    count, lines = grid.count, grid.lines
    saturates = limits.band is None and bool(np.isfinite(limits.swing).all())
    tones, probes = Tones(grid.gains[lines], len(fixed)), probe_lines(np.arange(len(lines)), fixed.shape[1] + len(unit))
    if np.isfinite(limits.rate).all():
        steps = -np.expm1(-2j * np.pi * np.arange(len(grid.watched)) / (count * limits.hold))
        grid = replace(grid, watched=np.hstack([grid.watched, steps[:, None, None] * np.diag(1 / limits.rate)]))

    def period_of(point: Array) -> Array:
        return limits.swing * np.sin(point) if saturates else unit * synthesise(count, lines, analyse(point)[lines])

    def objective(point: Array, exponent: float) -> tuple[float, Array]:
        period = period_of(point)
        load, load_slope = _soft_load(limits, grid, period, exponent, saturates)
        amplitudes = analyse(period)[lines]
        added = tones.information(amplitudes) / load
        value, weights = criterion(fixed + added, exponent)
        # Where the noise gives most of the information, the probes must not outbid the rest.
        powers = np.abs(amplitudes[probes]) ** 2 + 1e-6 * unit**2 / len(probes)
        value += probe_weight * (np.log(powers).mean() - math.log(load))
        slope = tones.slope(weights / load)
        slope[probes] += 2 * probe_weight / powers.size * amplitudes[probes] / powers
        gradient = synthesise(count, lines, slope) / count - (np.vdot(weights, added) + probe_weight) * load_slope
        return value, gradient * limits.swing * np.cos(point) if saturates else period_of(gradient)

    added = tones.information(analyse(values)[lines])
    probe_weight = probe_share * float(np.vdot(criterion(fixed + added, 4)[1], added))
    point = np.arcsin(np.clip(values / limits.swing, -0.9, 0.9)) if saturates else values / unit
    for exponent, iterations in stages:
        point = ascend(partial(objective, exponent=exponent), point, iterations)
    # A sine only creeps up on its limit.
    return np.clip(1.002 * period_of(point), -limits.swing, limits.swing) if saturates else period_of(point)


def started(problem: DesignProblem, values: Array) -> Array:
    """The period from its best first sample, scaled to the tightest limit, the response from rest included.

    Under a power budget, it starts where no opening stretch has more than the mean power. Otherwise it starts where
    the limited signals are nearest to rest.
    """
    limits = problem.limits
    if limits.power < math.inf:
        starts = [thrifty_start(values)]
    else:
        watched = _watched(limits, problem.grid(len(values)), values)[:: limits.hold]
        sizes = np.sum(watched**2 + np.roll(watched, 1, axis=0) ** 2, axis=1) + np.sum((values / limits.rate) ** 2, 1)
        starts = list(np.argsort(sizes, kind="stable")[:8])
    options = [limits.slewed(np.roll(values, -start, axis=0)) for start in starts]
    excesses = [excess(problem, option) for option in options]
    return options[int(np.argmin(excesses))] / min(excesses)


def excess(problem: DesignProblem, values: Array) -> float:
    """The factor by which a period, repeated from rest, must shrink to meet the tightest limit."""
    limits, factors = problem.limits, [problem.limits.excess(values)]
    for loop, rooms in zip(problem.loops, problem.rooms, strict=True):
        if np.isfinite(rooms).any():
            from certidyn.systems.kernels import propagate

            system, signal = loop.system, np.repeat(values, limits.hold, axis=0)
            steps = len(signal) + int(min(SETTLING * loop.time_constant, MOST_SETTLING)) + system.state_size
            signal, zero = np.resize(signal, (steps, problem.inputs)), np.zeros(system.state_size)
            states = propagate(system.A, system.B, zero, zero, signal)[:-1]
            moves = states @ system.C[problem.terms :].T + signal @ system.D[problem.terms :].T
            factors.append(np.abs(moves / rooms).max())
    return float(max(factors))


def _watched(limits: Limits, grid: Grid, values: Array) -> Array:
    """The periodic response of the limited signals, in units of their room."""
    signal = np.repeat(values, limits.hold, axis=0)
    return np.fft.irfft((grid.watched @ np.fft.rfft(signal, axis=0)[:, :, None])[:, :, 0], len(signal), axis=0)


def _soft_load(limits: Limits, grid: Grid, values: Array, exponent: float, saturates: bool) -> tuple[float, Array]:
    """A smooth bound on the squared excess of a period, and the gradient of its logarithm."""
    watched = _watched(limits, grid, values)
    own = np.ones(1) if saturates else (values / limits.swing).ravel() ** 2
    power = np.sum(values**2) / len(values) / limits.power
    load, slopes = soft_maximum(np.concatenate([[power], own, watched.ravel() ** 2]), exponent)
    pulled = np.fft.rfft(slopes[1 + len(own) :].reshape(watched.shape) * watched, axis=0)
    gradient = np.fft.irfft((pulled[:, None].conj() @ grid.watched)[:, 0].conj(), len(watched), axis=0)
    gradient = gradient.reshape(len(values), limits.hold, -1).sum(axis=1)
    gradient += slopes[0] * values / len(values) / limits.power
    if not saturates:
        gradient += slopes[1 : 1 + len(own)].reshape(values.shape) * values / limits.swing**2
    return load, 2 * gradient
