"""How long a signal takes to pin a known plant down, by the Cramer-Rao limit and without certidyn."""

from dataclasses import replace

import numpy as np
from scipy.signal import max_len_seq

REST = 20  # rows before the first move


def rows_needed(truth, signal, share, wanted=lambda plant: [0]):
    """The rows of a (rows, inputs) signal after which the `wanted` values of each plant are within a `share`, at 95%.

    Past the signal's end, the variance is taken to fall as one over the rows. A gain under a fifth of an output's
    largest is measured against that fifth.
    """
    moves = np.vstack([np.zeros((REST, signal.shape[1])), signal])
    ends = np.unique(np.geomspace(8, len(signal), 150).astype(int))
    worst = np.zeros(len(ends))
    for plants in truth.plants:
        columns, limits = [np.ones(len(moves))], [np.inf]
        floor = 0.2 * max(abs(plant.gain) for plant in plants)
        for plant, own in zip(plants, moves.T, strict=True):
            columns.append(replace(plant, gain=1.0).simulate(own))
            for step in 1e-5 * np.diag(np.abs(plant.values))[1:] if plant.gain else []:
                above, below = (plant.with_values(plant.values + side).simulate(own) for side in (step, -step))
                columns.append((above - below) / (2 * step.sum()))
            sizes = np.abs([max(abs(plant.gain), floor), *plant.values[1:]])[: None if plant.gain else 1]
            limits += [share * size if index in wanted(plant) else np.inf for index, size in enumerate(sizes)]
            if plant.integrates:
                columns.append(np.arange(len(moves)))
                limits.append(np.inf)
        table = truth._whitened(np.column_stack(columns))
        kept = table.any(axis=0)
        table, limits = table[:, kept], np.array(limits)[kept]
        norms = np.linalg.norm(table, axis=0)
        parts = np.split(table / norms, ends[:-1] + len(table) - len(signal))
        grams = np.cumsum([part.T @ part for part in parts], axis=0) + 1e-13 * np.eye(len(norms))
        errors = np.sqrt(np.abs(np.linalg.inv(grams).diagonal(axis1=1, axis2=2))) / norms
        worst = np.maximum(worst, 1.96 * (errors / limits).max(axis=1))
    if worst[-1] > 1:
        return ends[-1] * worst[-1] ** 2
    return float(np.exp(np.interp(0, -np.log(worst), np.log(ends))))


def square_waves(period, inputs, rows):
    """Of size 1: with the inputs a quarter of a period apart, and with each at twice the rate of the one before."""
    phase, index = np.arange(rows)[:, None] / period, np.arange(inputs)
    yield 1 - 2.0 * ((phase + index / (2 * inputs)) % 1 >= 0.5)
    for rates in (2**index, 2 ** index[::-1]) if inputs > 1 else ():
        yield 1 - 2.0 * (phase * rates % 1 >= 0.5)


def best_square_wave(truth, size, share, rows):
    """The rows that the best square wave of this size needs, among periods of up to so many `rows`."""
    inputs, periods = len(truth.plants[0]), np.unique(2 * np.geomspace(2, rows / 2, 40).round())
    waves = (wave for period in periods for wave in square_waves(period, inputs, rows))
    return min(rows_needed(truth, size * wave, share) for wave in waves)


def best_prbs(truth, size, share, rows, wanted):
    """The same for maximum-length sequences of any hold and order."""
    sequences = [2.0 * max_len_seq(order)[0] - 1 for order in (6, 8, 10)]
    signals = (np.repeat(one, hold) for one in sequences for hold in np.unique(np.geomspace(1, 60, 14).astype(int)))
    return min(rows_needed(truth, size * np.resize(one, rows)[:, None], share, wanted) for one in signals)
