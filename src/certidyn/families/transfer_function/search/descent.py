"""One form's likelihood as the solver takes it."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.likelihood import Likelihood, Point, Slopes
from certidyn.regression.solvers.levenberg import PROSPECT, Minimum, minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor

FASTEST_LAG = 0.03  # samples; anything quicker is part of the dead time
RESTRAINT = 0.3  # the deviance that a step of a whole reach is taken to cost, so that an idle number stays where it is
TOLERANCE = 0.1  # in deviance, for each path


@dataclass(frozen=True, eq=False)
class Descent(Predictor[Point]):
    """Its theta is the form's shape, within the bounds that hold near `start`. With `part`, only that slice moves."""

    likelihood: Likelihood
    choices: Choices
    start: Array
    part: slice | None = None

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        form, start = self.likelihood.form, self.start
        low, high = np.empty((2, len(start)))
        low[form.spans[-1]], high[form.spans[-1]] = form.noise.bounds
        is_held = np.zeros(len(start), bool)
        for path, span, own in zip(form.paths, form.spans, self.choices.paths, strict=False):
            delay = span.stop - 1
            low[span], high[span] = -np.inf if path.unstable else 0, np.inf
            if path.poles and not path.unstable:
                low[delay - 1] = min(FASTEST_LAG * (start[delay - 2] if path.poles > 1 else 1), start[delay - 1])
            low[delay], high[delay] = own.delays[0], min(own.delays[1], own.delays[0] + self.likelihood.record.longest)
            is_held[span], is_held[delay] = path.idle, path.idle or path.is_direct
        if self.part is not None:
            is_held[: self.part.start] = is_held[self.part.stop :] = True
        low[is_held] = high[is_held] = start.clip(low, high)[is_held]
        return low, high

    @cached_property
    def free(self) -> Array:
        return np.flatnonzero(np.less(*self.bounds))

    def reach(self, theta: Array) -> Array:
        """How far each number may go before a linear model of its effect means nothing."""
        return self.shape_reach(theta)

    def shape_reach(self, shape: Array) -> Array:
        form, reach = self.likelihood.form, [0.0] * len(shape)
        reach[form.spans[-1]] = form.noise.reach(self.likelihood.record.longest)
        for span in form.spans[:-1]:
            sizes = [1.0, *map(abs, shape[span].tolist()[:-1])]
            time = max([size ** (1 / power) for power, size in enumerate(sizes) if power], default=0)
            reach[span] = [*(size + lower * time / 4 for lower, size in itertools.pairwise(sizes)), time + 1]
        return np.array(reach)

    def evaluate(self, theta: Array, near: Point | None = None) -> Point:
        return self.likelihood.at(theta, near)

    def linearise(self, point: Point, batches: int = 1) -> Linearisation:
        """In one batch, whatever is asked for."""
        reach = self.reach(point.theta)[self.free]
        gram = self.slopes(point, reach).gram
        gram.flat[: -1 : len(gram) + 1] += RESTRAINT / reach**2
        if len(gram) > len(point.theta):
            return Linearisation(gram[None])
        sums, rows = np.zeros((1, len(point.theta) + 1, len(point.theta) + 1)), np.append(self.free, -1)
        sums[0, rows[:, None], rows] = gram
        return Linearisation(sums)

    def slopes(self, point: Point, reach: Array) -> Slopes:
        """The derivatives along each free number, which has that `reach`."""
        return self.likelihood.slopes(point, self.free, reach)

    def changes(self, point: Point, slopes: Slopes) -> Array:
        """How the shape and the weights change along each free number."""
        changes, known = np.eye(len(point.values))[self.free], np.flatnonzero(point.root.diagonal())
        triangle = point.root[known[:, None], known]
        changes[:, len(point.shape) + known] = -np.linalg.solve(triangle, slopes.absorbed[:, known].T).T
        return changes

    def minimise(self, point: Point, iterations: int, needed: float = math.inf) -> Minimum[Point]:
        """Go downhill, but give up where the cost shows no sign of coming down to what is `needed`."""
        if not (len(self.free) and iterations):
            return Minimum(point, 0, True)
        tolerance, freedom = TOLERANCE * len(self.choices.paths), self.likelihood.freedom
        if point.cost > needed:  # a score test, which spares most fits that cannot become rivals
            gap = -freedom * math.expm1((needed - point.cost) / freedom)
            first = minimise(self, point, iterations=1, tolerance=max(gap / PROSPECT, tolerance), bounds=self.bounds)
            if not first.iterations or iterations == 1:
                return first
            point = first.point
        return minimise(self, point, iterations=iterations, tolerance=tolerance, bounds=self.bounds, hope=needed)

    def only(self, part: slice) -> "Descent":
        return replace(self, part=part)
