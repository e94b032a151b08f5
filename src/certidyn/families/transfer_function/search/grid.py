"""First guesses of a path: the best of a grid of lags and resonances, each tried at every whole delay."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function import kernels
from certidyn.families.transfer_function.likelihood import NoiseSignals
from certidyn.families.transfer_function.record import OutputRecord

LAG_RATIO, FREQUENCY_RATIO = 2.8, 1.8  # between neighbours on the grid
DAMPING = 0.25
LONGEST_DELAY = 0.4  # of the record


def best_on_grid(
    record: OutputRecord, index: int, noise: NoiseSignals, target: Array, delays: tuple[float, float]
) -> list[tuple[float, Array]]:
    """The best lag and the best resonance from one input to a whitened `target`, with a delay between `delays`.

    Each comes as the squares that it explains, and its denominator and delay.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    lags = LAG_RATIO ** np.arange(0, math.log(record.longest, LAG_RATIO))
    swings = 0.6 * FREQUENCY_RATIO ** np.arange(0, math.log(max(record.longest / 12, 2), FREQUENCY_RATIO))
    denominators = [np.array([lag]) for lag in lags] + [np.array([2 * DAMPING * one, one**2]) for one in swings]
    table, start = np.empty((len(denominators), len(record))), np.zeros((len(record.edges), 3))
    moves = record.moves[index]
    for row, denominator in enumerate(denominators):
        carry, read, shift = kernels.sampled(denominator, 0, 0, float(delays[0]))
        kernels.respond(carry, read, start, moves, shift, record.edges, table[row : row + 1])
    table = record.passed(noise.whitener.steady(table)).astype(np.float32)  # which commutes with a delay

    level = noise.ends[0] / (np.linalg.norm(noise.ends[0]) + 1e-300)
    target = target - (target @ level) * level
    unit = np.linalg.norm(target) + 1e-300
    count = int(max(min(delays[1], LONGEST_DELAY * record.longest) - delays[0], 0)) + 1
    size = next_fast_len(len(record) + count, True)
    spectra = rfft(table, size).conj()
    products, sums = (
        irfft(spectra * rfft(one.astype(np.float32), size), size)[:, :count] for one in (target / unit, level)
    )
    squares = np.square(table, dtype=float).cumsum(axis=1)[:, ::-1][:, :count]
    variations = squares - np.square(sums)
    explained = np.square(products) / np.where(variations > 1e-4 * squares[:, :1] + 1e-30, variations, np.inf)

    found = []
    for rows in (slice(0, len(lags)), slice(len(lags), None)):
        row, delay = np.unravel_index(explained[rows].argmax(), explained[rows].shape)
        values = np.append(denominators[rows][row], min(delays[0] + delay + 0.25, delays[1]))
        found.append((float(explained[rows][row, delay]) * unit**2, values))
    return found
