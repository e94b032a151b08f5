"""What the likelihood leaves out of the gains' error: noise that is not as it assumes, and a plant that bends."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import LEAST_TEMPERATURE
from certidyn.families.transfer_function.likelihood import Likelihood
from certidyn.families.transfer_function.search.misfit import BATCHES, CHANCE_DISPERSION
from certidyn.families.transfer_function.search.walk import FormFit
from certidyn.regression.solvers.predictor import Linearisation

SLOW_NOISE_TEMPERATURE = 0.4  # more under a strong slow disturbance, whose size a record shows only a few times
BENT = 2.0  # standard errors, from which a curvature is believed
MOST_BEND = 0.25


@dataclass(frozen=True, eq=False)
class Allowances:
    fit: FormFit

    @cached_property
    def temperature(self) -> float:
        """The factor by which the variance of the gains exceeds what the likelihood says, by a block jackknife.

        It is large where the innovations are not the white noise of one size that the likelihood takes them for.
        """
        fit, sums, plant = self.fit, self._sums, len(self._plant)
        kept = np.r_[: plant + len(fit.point.weights), -1]
        local = Linearisation(sums[:, kept[:, None], kept])
        gains = [plant + span.start for span in fit.form.weight_spans[:-1]]
        robust, classical = (np.square(one[:, gains]).sum(axis=0) for one in (local.jackknife(), local.inverse_root))
        least = LEAST_TEMPERATURE + SLOW_NOISE_TEMPERATURE * min(fit.descent.likelihood.colour(fit.point) / 2, 1)
        if fit.form.noise.size:  # it may hide what the form lacks
            least = max(least, 1 + fit.misfit.resolution)
        return max(float(np.mean(robust / classical)) / CHANCE_DISPERSION, least)

    @cached_property
    def bends(self) -> Array:
        """For each path, a quarter of the share by which its gain changes over the input's range, if that shows.

        The fitted gain is a chord. With this deviation, its interval holds the slope anywhere in that range.
        """
        local, paths = Linearisation(self._sums), len(self.fit.form.paths)
        root = local.inverse_root
        shares, errors = (root.T @ (root @ local.score))[-paths:], np.linalg.norm(root[:, -paths:], axis=0)
        is_shown = np.abs(shares) > BENT * errors * math.sqrt(self.temperature / LEAST_TEMPERATURE)
        return np.where(is_shown & self._may_bend, np.minimum(np.abs(shares), MOST_BEND), 0)

    @cached_property
    def _may_bend(self) -> Array:
        """An input with two levels cannot show it."""
        inputs, paths = self.fit.record.inputs, self.fit.form.paths
        has_levels = ((inputs > inputs.min(axis=1)[:, None]) & (inputs < inputs.max(axis=1)[:, None])).any(axis=1)
        return np.asarray(has_levels & [not (path.idle or path.unstable) for path in paths])

    @cached_property
    def _plant(self) -> Array:
        return np.flatnonzero([not path.idle for path in self.fit.form.paths for _ in range(path.poles + 1)])

    @cached_property
    def _sums(self) -> Array:
        """For each batch, over the plant's shape, the weights, the curvature of each input, and the errors."""
        descent, likelihood = self.fit.descent, self.fit.descent.likelihood
        point = likelihood.at(self.fit.point.shape, self.fit.point, self.fit.point.weights)
        reach = np.append(descent.shape_reach(point.shape)[self._plant], np.ones(len(point.weights)))
        moved = np.append(self._plant, len(point.shape) + np.arange(len(point.weights)))
        slopes, errors = likelihood.slopes(point, moved, reach).readings, point.errors
        table = np.zeros((len(moved) + len(self._may_bend) + 1, len(errors)))
        table[: len(moved)], table[-1] = slopes[:-1] * reach[:, None], slopes[-1]
        for index in np.flatnonzero(self._may_bend).tolist():
            other = self._with_curvature(index).at(point.shape, None, point.weights)
            table[len(moved) + index] = (errors - other.errors) * math.sqrt(likelihood.freedom / point.squares)
        sums = Linearisation.of(table.T, min(BATCHES, len(errors) // 5 + 1)).batches
        loose = np.r_[: len(self._plant), len(moved) : len(table) - 1]
        sums[:, loose, loose] += 1 / len(sums)
        return sums

    def _with_curvature(self, index: int) -> Likelihood:
        """The likelihood with one input, on a scale from -1 to 1, raised by its square."""
        record = self.fit.record
        inputs, before = record.inputs.copy(), record.before.copy()
        middle, half = (inputs[index].max() + inputs[index].min()) / 2, np.ptp(inputs[index]) / 2
        for values in (inputs[index], before[:, index]):
            values += (values - middle) ** 2 / half
        return Likelihood(replace(record, inputs=inputs, before=before), self.fit.form)
