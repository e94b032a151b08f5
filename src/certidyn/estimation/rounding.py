"""What the rounding of a logged signal can account for. It is noise of a known size, and no excitation."""

import numpy as np
import scipy

from certidyn.data.arrays import Array

EXACT = 1e-6  # of a signal's range: finer rounding counts as this
FEWEST_LEVELS = 5  # a signal with fewer is made of steps, and was not rounded to them
FEWEST_VALUES = 32
HELD = 0.3  # of the rows
WITHIN = 1.6  # times the standard deviation of rounding


def quantum(signal: Array) -> float:
    """The step to which a signal was rounded. Where significant digits were kept, it is that of the largest values."""
    levels = np.unique(signal[np.isfinite(signal)])
    if len(levels) < 2:
        return 0.0
    gaps, sizes = np.diff(levels), np.minimum(np.abs(levels[1:]), np.abs(levels[:-1]))
    largest = gaps[sizes >= 10 ** np.floor(np.log10(sizes.max() + 1e-300))]
    step = largest.min() if len(largest) >= FEWEST_VALUES else gaps.min()
    return float(max(step, EXACT * np.ptp(levels)))


def rounding_noise(signal: Array) -> float:
    """The standard deviation of that rounding. The levels of steps are taken to be exact."""
    return float(EXACT * (np.nanmax(signal) - np.nanmin(signal)) if is_stepped(signal) else quantum(signal) / 12**0.5)


def rounding_bias(step: float, variance: float) -> float:
    """The root mean square, over all levels, of the rounding that no mean of readings removes.

    The readings scatter with this `variance`. What exceeds the rounding's own is noise, which dithers the sensor
    (Widrow and Kollar, "Quantization noise"): at half a step, next to no bias is left.
    """
    harmonics, dither = np.arange(1, 20), max(variance / step**2 - 1 / 12, 0)
    sizes = step / (np.pi * harmonics) * np.exp(-2 * (np.pi * harmonics) ** 2 * dither)
    return float(np.sqrt(sizes @ sizes / 2))


def is_held(signal: Array) -> bool:
    """Whether a signal often stays put."""
    return bool(np.count_nonzero(np.diff(signal) == 0) > HELD * len(signal))


def is_stepped(signal: Array) -> bool:
    """Whether it stands still and then jumps, which no linear function of a moving measurement does."""
    return is_held(signal) and not is_coarse(signal)


def is_coarse(signal: Array) -> bool:
    """Whether it stays put and else creeps by one quantum, as a smooth signal does that was rounded."""
    moves = np.abs(np.diff(signal[np.isfinite(signal)]))
    if not is_held(signal) or len(np.unique(signal[np.isfinite(signal)])) < FEWEST_LEVELS:
        return False
    return bool(np.median(moves[moves > 0]) < 1.5 * quantum(signal))


def is_sinusoid(signal: Array) -> bool:
    """Whether a signal is one sinusoid, of a cycle or more, but for its rounding."""
    time, signal = np.flatnonzero(np.isfinite(signal)), signal[np.isfinite(signal)]
    if len(time) < FEWEST_VALUES:
        return False
    size = scipy.fft.next_fast_len(3 * (time[-1] + 1), real=True)
    powers = np.abs(scipy.fft.rfft(np.bincount(time, signal - signal.mean()), size)) ** 2
    if powers.max() <= len(time) ** 2 * signal.var() / 4:  # which is half of what a sinusoid has
        return False
    frequency, weights, time = 2 * np.pi * powers.argmax() / size, np.zeros(2), time - time.mean()
    for _ in range(8):  # of Gauss and Newton
        cosine, sine = np.cos(frequency * time), np.sin(frequency * time)
        columns = np.column_stack([cosine, sine, time * (weights[1] * cosine - weights[0] * sine), time**0])
        solved = np.linalg.lstsq(columns, signal)[0]
        frequency, weights = frequency + solved[2], solved[:2]
        if np.std(signal - columns @ solved) > signal.std() / 2:
            return False
    noise = min(rounding_noise(signal), signal.std() / 10)  # a few steps follow a sinusoid roughly
    return bool(np.std(signal - columns @ solved) < WITHIN * noise and frequency * np.ptp(time) > 2 * np.pi)
