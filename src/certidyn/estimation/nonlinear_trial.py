"""A quick trial of what nonlinear terms would add to a linear model.

To first order, a nonlinearity at a plant's input, at its output or within it adds a static function of a linear signal
to the free run, either at once or through the plant's own dynamics. So the errors are regressed on such terms.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.gaps import stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.output_error import held_to_end

MOST_ROWS, FEWEST_READINGS = 4000, 100
MOST_PAIRS = 16  # of inputs and outputs
BLOCKS = 5
RIDGES = np.array([1e-5, 1e-3, 1e-1, 1e9])  # on terms of unit variance, for each row; the last leaves them out
BENDS = np.array([-2 / 3, 0, 2 / 3])  # where the terms bend, in a range from -1 to 1
WORTHWHILE = 0.9  # of the error, below which the gain is more than luck


def with_nonlinear_trial(result: Result, runs: Sequence[Trajectory]) -> Result:
    """A linear result with a finding of what the trial gains, if the checks find that the plant is not linear."""
    is_open = result.certificate.grade != "none" and result.actuator is None
    is_called_for = is_open and "nonlinearity" in result.certificate.failed
    if not (is_called_for and isinstance(result.system, LinearSystem) and isinstance(result.source, Source)):
        return result
    if (share := remaining_error(result.system, runs)) is None:
        return result
    if share < WORTHWHILE:
        text = f"cut the free-run error on held-out rows by {1 - share:.0%}. Keep to a narrower range, or fit"
    else:
        text = f"gained under {1 - WORTHWHILE:.0%} on held-out rows. If the error is too large, try"
    note = Note(
        "nonlinear",
        f"The plant is not linear over this range. In a quick trial, a few nonlinear terms {text} "
        "NonlinearStateSpace() (--model nonlinear-statespace).",
    )
    return replace(result, source=replace(result.source, remedies=(note,)))


def remaining_error(system: LinearSystem, runs: Sequence[Trajectory]) -> float | None:
    """The share of the held-out error that those terms leave, on the longest stretch; None if it cannot be tried."""
    parts = [part for run in runs for part in stretches(run)]
    if not parts or not 0 < system.input_size * system.output_size <= MOST_PAIRS or system.spectral_radius > 1 + 1e-6:
        return None
    run = max(parts, key=len)[:MOST_ROWS]
    if len(run) < system.warmup + FEWEST_READINGS:
        return None
    response, inputs = system.free_run(run)[system.warmup :], held_to_end(run.drive)[system.warmup :]
    errors, impulses, shares = run.measured[system.warmup :] - response, system.impulse_response(len(inputs)), []
    for output, is_read in enumerate(np.isfinite(errors).T):
        if is_read.sum() >= FEWEST_READINGS:
            signals = np.column_stack([inputs, response[:, output]])
            linear, bent = _terms(
                np.where(np.isnan(signals), np.nanmean(signals, axis=0), signals), impulses[:, output]
            )
            own = errors[is_read, output]
            shares.append(_held_out(own, linear[is_read], np.hstack([linear, bent])[is_read]))
    return float(np.exp(np.mean(np.log(shares)))) if shares else None


def _terms(signals: Array, impulses: Array) -> tuple[Array, Array]:
    """The linear terms and the bent ones, from the inputs and last the response, each as it is and through the plant.

    The response takes the path of the strongest input.
    """
    low, high = signals.min(axis=0), signals.max(axis=0)
    scaled = (2 * signals - low - high) / np.where(high > low, high - low, 1)
    table = np.concatenate([scaled[..., None], np.tanh(2 * (scaled[..., None] - BENDS))], axis=2)
    strongest = np.argmax(np.linalg.norm(impulses, axis=0) * signals[:, :-1].std(axis=0))
    paths, size = np.column_stack([impulses, impulses[:, strongest]]), scipy.fft.next_fast_len(2 * len(table), True)
    spectra = scipy.fft.rfft(table - table[0], size, axis=0) * scipy.fft.rfft(paths, size, axis=0)[..., None]
    table = np.hstack([table, scipy.fft.irfft(spectra, size, axis=0)[: len(table)]])
    return table[..., 0], table[..., 1:].reshape(len(table), -1)


def _held_out(errors: Array, fewer: Array, more: Array) -> float:
    """The error that `more` terms leave over that with `fewer`, each with its best ridge, on held-out blocks."""
    scores = []
    for terms in (fewer, more):
        terms = (terms - terms.mean(axis=0)) / (terms.std(axis=0) + 1e-300)
        table = np.column_stack([np.ones(len(terms)), terms, errors])
        grams = np.array([block.T @ block for block in np.array_split(table, BLOCKS)])
        others, charges = grams.sum(axis=0) - grams, np.diag(np.append(0, np.full(terms.shape[1], len(terms))))
        solved = np.linalg.solve(others[:, :-1, :-1] + RIDGES[:, None, None, None] * charges, others[:, :-1, -1:])
        signed = np.concatenate([-solved[..., 0], np.ones((len(RIDGES), BLOCKS, 1))], axis=2)
        squares = np.einsum("rbi,bij,rbj->rb", signed, grams, signed)
        scores.append(np.log(squares.clip(1e-300)).mean(axis=1).min())
    return float(np.exp((scores[1] - scores[0]) / 2))
