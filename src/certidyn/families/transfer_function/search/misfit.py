"""How far a fit's errors are from the noise that its likelihood assumes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import DECISIVE
from certidyn.families.transfer_function.likelihood import Point
from certidyn.families.transfer_function.search.descent import Descent
from certidyn.regression.elimination_kernels import project

BATCHES = 24
CHANCE_DISPERSION = 1.5  # which so many batches often show when the form is true
LINEAR_WITHIN = 0.05  # of the output's spread: no plant is linear to much less


@dataclass(frozen=True, eq=False)
class Misfit:
    descent: Descent
    point: Point

    @property
    def dispersion(self) -> float:
        """The factor by which a needless pole or zero gains more deviance than it would if the form were true."""
        return max(self.scatter, 1 + self.resolution)

    @property
    def scatter(self) -> float:
        """How much more the plant's scores vary over batches of rows than the likelihood expects: Takeuchi's trace."""
        return float(np.square(self._scores[:-1]).sum(axis=1).mean()) / CHANCE_DISPERSION

    @property
    def resolution(self) -> float:
        """The logarithm of the factor by which the errors' variance is below what nonlinearity usually leaves."""
        record = self.descent.likelihood.record
        return math.log(max(LINEAR_WITHIN**2 * record.readings_variance * record.count / self.point.squares, 1))

    @cached_property
    def is_decisive(self) -> bool:
        """Whether the errors are not white (Box and Pierce), or follow the square of the response (Ramsey)."""
        errors, count = self.point.errors, self.descent.likelihood.record.count
        correlations = np.array([errors[1 + lag :] @ errors[: -1 - lag] for lag in range(BATCHES)]) / self.point.squares
        statistics = [count * correlations @ correlations, self._scores[-1].sum() ** 2]
        return bool(scipy.special.chdtrc([BATCHES, 1], statistics).min() < DECISIVE) or self.scatter > 2

    @cached_property
    def _scores(self) -> Array:
        """For each batch, along orthonormal combinations of the plant's numbers, and last along the curvature."""
        descent, point, rows = self.descent, self.point, len(self.point.errors)
        moved = descent.free[descent.free < descent.likelihood.form.spans[-1].start]
        slopes = descent.likelihood.slopes(point, moved, descent.shape_reach(point.shape)[moved]).readings
        table = np.vstack([point.regression.table[point.regression.local : -2], slopes[:-1], self._curvature()])
        table /= np.linalg.norm(table, axis=1)[:, None] + 1e-300
        scores = np.add.reduceat(table * slopes[-1], np.arange(0, rows, rows // BATCHES + 1), axis=1)
        return np.linalg.solve(np.linalg.cholesky(table @ table.T + 1e-8 * np.eye(len(table))), scores)

    def _curvature(self) -> Array:
        """The whitened square of the response, less what the weights take up. An unstable plant has no response."""
        likelihood, record, point = self.descent.likelihood, self.descent.likelihood.record, self.point
        if likelihood.form.paths[0].unstable:
            return np.zeros((1, len(record)))
        response = record.output - likelihood.disturbance(point)
        square = record.passed(point.noise.whitener(np.square(response - response.mean())[None]))
        project(point.regression.table[:-1], point.regression.local, record.edges, square)
        return square
