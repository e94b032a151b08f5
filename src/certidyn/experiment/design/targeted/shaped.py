"""A period that is shaped value by value for a tolerance, by the information that it gives once its start is over."""

import math
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.experiment.design.ascent import soft_maximum
from certidyn.experiment.design.limits import lines_within
from certidyn.experiment.design.problem import Grid
from certidyn.experiment.design.shaping import shape
from certidyn.experiment.design.targeted.trial import Trials

STAGES = ((8, 35), (24, 25))  # as in `shape`


def shaped(trials: Trials, start: Array, count: int, hold: int, broadband: float) -> Array | None:
    """A period of `count` values of `hold` rows each, near the moves `start`. None if no line lies in the band."""
    limits, period = replace(trials.limits, hold=hold), count * hold
    lines = lines_within(limits.band, count, hold)
    if not len(lines := lines[lines % 2 == 1]):
        return None
    probes = [one.probe for one in trials.pulses]
    size, harmonics = max(probe.predictor.form.size for probe in probes), np.arange(count // 2 + 1)
    gains = np.zeros((len(harmonics), len(trials.rig.channels.measured), len(probes), size, len(trials.sizes)), complex)
    fixed = np.zeros((len(probes), size, size))
    for index, one in enumerate(trials.pulses):
        own = len(one.each_row)
        gains[:, :, index, :own] = _response(one.informing, period // trials.block)[harmonics]
        fixed[index, :own, :own] = one.resting[-1].T @ one.resting[-1] + one.each_row
    gains *= (np.sinc(harmonics / count) / np.sinc(harmonics / period)).reshape(-1, 1, 1, 1, 1)  # of the holding

    def criterion(information: Array, exponent: float) -> tuple[float, Array]:
        """Less the mean logarithm of the largest variance, and its gradient."""
        value, gradient = 0.0, np.zeros(information.shape)
        for probe, weight, matrix, slope in zip(probes, trials.weights, information, gradient, strict=True):
            own = probe.predictor.form.size
            weighted = probe.weighted(trials.rows * matrix[:own, :own])
            variances = np.abs(np.einsum("kp,pk->k", probe.slopes, weighted)) @ probe.groups * probe.widths**2
            largest, shares = soft_maximum(variances + 1e-300, exponent)
            value -= weight * math.log(largest)
            slope[:own, :own] = weighted * (probe.groups @ (shares * probe.widths**2)) @ weighted.T * trials.rows
        return value, gradient * trials.weights[:, None, None]

    stacked = gains.reshape(*gains.shape[:2], -1, len(trials.sizes))
    grid = Grid(count, lines, stacked, np.zeros(0), _response(trials.watched, period))
    first = np.resize(start, (period // 2, start.shape[1]))[::hold] / trials.sizes
    first = 0.8 * first / np.abs(first).max() + 0.15 * np.random.default_rng(0).uniform(-1, 1, first.shape)
    limits = replace(limits, rate=limits.rate * hold / trials.limits.hold)
    first = np.vstack([first, -first]) * trials.sizes
    half = shape(limits, trials.sizes, grid, fixed, criterion, first, broadband, STAGES)[: count // 2]
    return np.repeat(np.vstack([half, -half]), hold, axis=0)


def _response(pulses: Array, period: int) -> Array:
    """The response at the harmonics of a period, (harmonics, ..., signals). The `pulses` may end at a level."""
    changes = np.diff(pulses, prepend=0)
    padded = np.concatenate([changes, np.zeros((*changes.shape[:-1], -changes.shape[-1] % period))], axis=-1)
    folded = padded.reshape(*changes.shape[:-1], padded.shape[-1] // period, period).sum(axis=-2)
    turns = 2j * np.pi * np.arange(period // 2 + 1).clip(1) / period
    return np.asarray(np.fft.rfft(folded) / -np.expm1(-turns)).swapaxes(0, -1)
