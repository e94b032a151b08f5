"""What the rounding of a logged signal can account for. It is noise of a known size, and no excitation."""

import numpy as np
import scipy

from certidyn.data.arrays import Array

EXACT = 1e-6  # of a signal's range: finer rounding counts as this
FEWEST_LEVELS = 8  # a signal with fewer is made of steps, and was not rounded to them
WITHIN = 1.6  # times the standard deviation of rounding


def quantum(signal: Array) -> float:
    """The step to which a signal was rounded. Where significant digits were kept, it is that of the largest values."""
    levels = np.unique(signal[np.isfinite(signal)])
    if len(levels) < 2:
        return 0.0
    gaps, sizes = np.diff(levels), np.minimum(np.abs(levels[1:]), np.abs(levels[:-1]))
    largest = gaps[sizes >= 10 ** np.floor(np.log10(sizes.max() + 1e-300))]
    step = largest.min() if len(largest) >= 4 * FEWEST_LEVELS else gaps.min()
    return float(max(step, EXACT * np.ptp(levels)))


def rounding_noise(signal: Array) -> float:
    """The standard deviation of that rounding."""
    return quantum(signal) / 12**0.5


def is_coarse(signal: Array) -> bool:
    """Whether a signal often stays put and else creeps by one quantum, as a smooth one does that was rounded."""
    moves = np.abs(np.diff(signal[np.isfinite(signal)]))
    has_levels = 2 * len(np.unique(signal[np.isfinite(signal)])) > FEWEST_LEVELS
    return bool(has_levels and (moves == 0).any() and np.median(moves[moves > 0]) < 1.5 * quantum(signal))


def is_sinusoid(signal: Array) -> bool:
    """Whether a signal is one sinusoid, of a cycle or more, but for its rounding."""
    time, signal = np.flatnonzero(np.isfinite(signal)), signal[np.isfinite(signal)]
    if len(time) < 4 * FEWEST_LEVELS:
        return False
    size = scipy.fft.next_fast_len(8 * (time[-1] + 1), real=True)
    powers = np.abs(scipy.fft.rfft(np.bincount(time, signal - signal.mean()), size)) ** 2
    if powers.max() <= len(time) ** 2 * signal.var() / 4:  # which is half of what a sinusoid has
        return False
    frequency, weights, time = 2 * np.pi * powers.argmax() / size, np.zeros(2), time - time.mean()
    for _ in range(8):  # of Gauss and Newton
        cosine, sine = np.cos(frequency * time), np.sin(frequency * time)
        columns = np.column_stack([cosine, sine, time * (weights[1] * cosine - weights[0] * sine), time**0])
        solved = np.linalg.lstsq(columns, signal)[0]
        frequency, weights = frequency + solved[2], solved[:2]
    noise = rounding_noise(signal) if len(np.unique(signal)) >= FEWEST_LEVELS else EXACT * np.ptp(signal)
    return bool(np.std(signal - columns @ solved) < WITHIN * noise and frequency * np.ptp(time) > 2 * np.pi)
