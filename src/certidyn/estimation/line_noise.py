"""The errors of a model on Fourier lines: their variance, their correlation, and whether they still follow an input.

A sensor's noise changes gently with frequency, but for its drift. Nonlinear distortion, and forces that were not
logged, peak at the resonances and grow with the response. Distortion is the same in every period, so the scatter
between periods misses it (Pintelon and Schoukens, "System Identification: A Frequency Domain Approach"). The variance
is therefore fitted to the model's own errors, as a sum of such parts.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.lines import Lines
from certidyn.guarantees.checks.rules import FALSE_ALARM_RATE, Check

UPDATES = 16
RIDGES = (1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)  # as shares of the information on each parameter of a model
ENDLESS = 10**9  # rows: a steady response has no record whose length could limit what is said of slow poles
NEIGHBOURS = 8  # lines, over which a fault in a response keeps its sign
MISFIT = Note(
    "past inputs",
    "Within the band, the errors still follow the inputs. Use a larger model, state the delay, or narrow the band.",
)


@dataclass(frozen=True, eq=False)
class LineNoise:
    """The `variance` of each complex error, (lines, outputs)."""

    variance: Array

    @classmethod
    def of(cls, lines: Lines, errors: Array, peaks: Array, leverage: Array | float = 0.0) -> "LineNoise":
        """The likeliest sum of a floor, a peak at each of the rates in `peaks`, and a share of the model's response.

        The fit has taken the share `leverage` out of each squared error. The updates are multiplicative.
        """
        squares, own = np.abs(errors) ** 2 + 1e-30, np.abs(lines.outputs - errors) ** 2 + 1e-30
        drifts = (lines.angles[0] / lines.angles[:, None]) ** np.array([2, 4])
        shapes = np.hstack([lines.tents, drifts, np.abs(lines.points[:, None] - lines.poles(peaks)) ** -2.0])
        heights = shapes.T @ squares / np.einsum("lk,lk->k", shapes, shapes)[:, None] / 3
        shares, kept = squares.sum(axis=0) / own.sum(axis=0) / 3, 1 - np.minimum(leverage, 0.95)
        for _ in range(UPDATES):
            precision = 1 / (lines.least_variance + shapes @ heights + shares * own)
            found, expected = squares * precision**2, kept * precision
            heights *= (shapes.T @ found) / (shapes.T @ expected)
            shares *= np.einsum("lo,lo->o", own, found) / np.einsum("lo,lo->o", own, expected)
        return cls(lines.least_variance + shapes @ heights + shares * own)

    @property
    def weights(self) -> Array:
        """The inverse deviations of the real and imaginary parts."""
        return np.asarray(np.sqrt(2 / self.variance))

    def deviance(self, errors: Array) -> float:
        """Twice the negative log-likelihood."""
        return float(2 * np.sum(np.log(self.variance) + np.abs(errors) ** 2 / self.variance))


def correlation_root(errors: Array, leverage: Array) -> Array:
    """An S for which S S^H is the outputs' correlation on some lines, where each counts by its effect on the fit."""
    weighted = errors * np.sqrt(leverage.sum(axis=1, keepdims=True)) + 1e-150
    return np.asarray(np.linalg.qr(weighted / np.linalg.norm(weighted, axis=0), mode="r")).T


def misfit_check(errors: Array, weights: Array, inputs: Array) -> tuple[Check, float]:
    """Whether a correction to a response, over each few neighbouring lines, would explain more than chance does.

    All three have a row for each line. The number is by how many times it does, for the worst output.
    """
    starts, weighted = np.arange(0, len(errors), NEIGHBOURS), weights[:, :, None] * inputs[:, None]
    overlaps = np.add.reduceat(weighted.conj() * (weights * errors)[:, :, None], starts)
    gains = np.abs(overlaps) ** 2 / (np.add.reduceat(np.abs(weighted) ** 2, starts) + 1e-300)
    freedom, worst = 2 * gains[:, 0].size, float(gains.sum(axis=(0, 2)).max())
    chance = min(float(scipy.special.chdtrc(freedom, worst)) * errors.shape[1], 1)
    passed = chance > FALSE_ALARM_RATE
    return Check("past inputs", passed, chance, True, "" if passed else MISFIT), 1.0 if passed else worst / freedom
