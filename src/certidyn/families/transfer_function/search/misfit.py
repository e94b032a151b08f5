"""How far a fit's errors are from the noise that its likelihood assumes."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import DECISIVE
from certidyn.families.transfer_function.likelihood import Likelihood, Point
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search.descent import Descent
from certidyn.regression.elimination_kernels import project

BATCHES = 24
CHANCE_DISPERSION = 1.5  # which so many batches often show when the form is true
LINEAR_WITHIN = 0.05  # of the output's spread: no plant is linear to much less


class Misfit(NamedTuple):
    """`dispersion` is the factor by which a needless pole or zero gains more deviance than if the form were true.

    It `is_decisive` if the errors are not white (Box and Pierce), or follow the square of the response (Ramsey).
    """

    dispersion: float
    is_decisive: bool

    @classmethod
    def of(cls, descent: Descent, point: Point) -> "Misfit":
        """The scatter is Takeuchi's trace: how much more the plant's scores vary over batches than they should."""
        record, errors, scores = descent.likelihood.record, point.errors, _scores(descent, point)
        scatter = float(np.square(scores[:-1]).sum(axis=1).mean()) / CHANCE_DISPERSION
        correlations = np.array([errors[1 + lag :] @ errors[: -1 - lag] for lag in range(BATCHES)]) / point.squares
        statistics = [record.count * correlations @ correlations, scores[-1].sum() ** 2]
        is_decisive = bool(scipy.special.chdtrc([BATCHES, 1], statistics).min() < DECISIVE) or scatter > 2
        return cls(max(scatter, 1 + resolution(record, point)), is_decisive)


def resolution(record: OutputRecord, point: Point) -> float:
    """The logarithm of the factor by which the errors' variance is below what nonlinearity usually leaves."""
    return math.log(max(LINEAR_WITHIN**2 * record.readings_variance * record.count / point.squares, 1))


def _scores(descent: Descent, point: Point) -> Array:
    """For each batch, along orthonormal combinations of the plant's numbers, and last along the curvature."""
    moved, rows = descent.free[descent.free < descent.likelihood.form.spans[-1].start], len(point.errors)
    slopes = descent.likelihood.slopes(point, moved, descent.shape_reach(point.shape)[moved]).readings
    table = np.vstack(
        [point.regression.table[point.regression.local : -2], slopes[:-1], _curvature(descent.likelihood, point)]
    )
    gram, size = table @ table.T, rows // BATCHES + 1
    norms = np.sqrt(gram.diagonal())[:, None] + 1e-150
    table *= slopes[-1]
    scores = np.add.reduceat(table, np.arange(0, rows, size), axis=1) / norms
    return np.linalg.solve(np.linalg.cholesky(gram / norms / norms.T + 1e-8 * np.eye(len(table))), scores)


def _curvature(likelihood: Likelihood, point: Point) -> Array:
    """The whitened square of the response, less what the weights take up. An unstable plant has no response."""
    record = likelihood.record
    if likelihood.form.paths[0].unstable:
        return np.zeros((1, len(record)))
    response = record.output - likelihood.disturbance(point)
    square = record.passed(point.noise.whitener(np.square(response - response.mean())[None]))
    project(point.regression.table[:-1], point.regression.local, record.edges, square)
    return square
