"""Improve one period of a signal, value by value, for the information that it gives once its start has died out."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.experiment.design.ascent import ascend, soft_maximum
from certidyn.experiment.design.limits import lines_within
from certidyn.experiment.design.spectrum import spread_lines
from certidyn.experiment.design.targeted.trial import Trials

ITERATIONS = 60
SHARPNESS, PEAK_SHARPNESS = 8, 24  # of the maxima over the quantities, and over the limited signals
PROBES = 10


def polished(trials: Trials, start: Array, count: int, hold: int, broadband: float) -> Array | None:
    """A period of twice `count` values of `hold` rows each, whose second half is its first inverted.

    It begins near the moves `start`. A share `broadband` of the criterion keeps power on lines across the band, which
    expose dynamics that the pilot missed. There is none if no line lies in the band.
    """
    limits, period, signals = trials.limits, 2 * count * hold, len(trials.sizes)
    lines = lines_within(limits.band, 2 * count, hold)
    if not len(lines := lines[lines % 2 == 1]):
        return None
    holding = np.fft.rfft(np.ones(hold), period)[lines] * np.where(2 * lines == period, 1, math.sqrt(2)) / period
    gains = [np.moveaxis(_response(one.informing, period, lines) * holding, -1, 0) for one in trials.pulses]
    late = [one.resting[-1].T @ one.resting[-1] + one.each_row for one in trials.pulses]
    watched = np.moveaxis(_response(trials.watched, period, lines) * np.sinc(lines * (hold - 1) / period), -1, 0)
    saturates = trials.is_direct and limits.band is None and bool(np.isfinite(limits.swing).all())
    swing = limits.swing if trials.is_direct and not saturates else np.full(signals, np.inf)
    probes = spread_lines(np.arange(len(lines)), PROBES)

    def analysed(values: Array) -> Array:
        return np.fft.rfft(values, axis=0)[lines]

    def synthesised(coefficients: Array) -> Array:
        whole = np.zeros((count + 1, coefficients.shape[1]), complex)
        whole[lines] = coefficients
        return np.fft.irfft(whole, 2 * count, axis=0)

    def values_at(point: Array) -> Array:
        half = trials.sizes * (np.sin(point) if saturates else point)
        return np.vstack([half, -half]) if saturates else synthesised(analysed(np.vstack([half, -half])))

    def objective(point: Array) -> tuple[float, Array]:
        values = values_at(point)
        spectrum = analysed(values)
        moved = synthesised(np.einsum("ks,ksw->kw", spectrum, watched))
        loads = [np.square(values).sum() / len(values) / limits.power, float(saturates)]
        load, pulls = soft_maximum(
            np.concatenate([loads, (values / swing).ravel() ** 2, moved.ravel() ** 2]), PEAK_SHARPNESS
        )
        own, through = pulls[2 : 2 + values.size].reshape(values.shape), pulls[2 + values.size :].reshape(moved.shape)
        load_slope = 2 * values * (pulls[0] / len(values) / limits.power + own / swing**2)
        load_slope += 2 * synthesised(np.einsum("kw,ksw->ks", analysed(through * moved), watched.conj()))

        powers = np.abs(spectrum[probes] / trials.sizes) ** 2 + 1e-4 * count
        value, slope, spending = broadband * (np.log(powers).mean() - math.log(load)), 0 * spectrum, broadband
        slope[probes] = 2 * broadband / powers.size * spectrum[probes] / trials.sizes**2 / powers
        for pulses, gain, fixed in zip(trials.pulses, gains, late, strict=True):
            probe, tones = pulses.probe, np.einsum("ks,ksop->kop", spectrum, gain).reshape(-1, gain.shape[-1])
            added = (tones.conj().T @ tones).real / load
            weighted = probe.weighted(trials.rows * (added + fixed))
            variances = np.abs(np.einsum("kp,pk->k", probe.slopes, weighted)) @ probe.groups * probe.widths**2
            largest, shares = soft_maximum(variances + 1e-300, SHARPNESS)
            weights = weighted * (probe.groups @ (shares * probe.widths**2)) @ weighted.T * (trials.rows / len(gains))
            value -= math.log(largest) / len(gains)
            slope += 2 / load * np.einsum("kop,ksop->ks", (tones @ weights).reshape(gain[:, 0].shape), gain.conj())
            spending += float(np.vdot(weights, added))
        gradient = count * synthesised(slope * np.where(lines == count, 2, 1)[:, None]) - spending * load_slope
        if not saturates:
            gradient = synthesised(analysed(gradient))
        return value, (gradient[:count] - gradient[count:]) * trials.sizes * (np.cos(point) if saturates else 1)

    first = np.resize(start, (count * hold, signals))[::hold] / trials.sizes
    first = 0.8 * first / np.abs(first).max() + 0.15 * np.random.default_rng(0).uniform(-1, 1, first.shape)
    values = values_at(ascend(objective, np.arcsin(first) if saturates else first, ITERATIONS))
    # A sine only creeps up on its limit.
    return np.repeat(np.clip(1.02 * values, -trials.sizes, trials.sizes) if saturates else values, hold, axis=0)


def _response(pulses: Array, period: int, lines: Array) -> Array:
    """The response at some lines of a period, from pulse responses on the last axis, which may end at a level."""
    changes = np.diff(pulses, prepend=0)
    padded = np.concatenate([changes, np.zeros((*changes.shape[:-1], -changes.shape[-1] % period))], axis=-1)
    folded = padded.reshape(*changes.shape[:-1], padded.shape[-1] // period, period).sum(axis=-2)
    return np.asarray(np.fft.rfft(folded)[..., lines] / -np.expm1(-2j * np.pi * lines / period))
