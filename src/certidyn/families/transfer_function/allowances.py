"""What the likelihood leaves out of the gains' error: other noise than it assumes, a bend, rounding and a slow mode."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import LEAST_TEMPERATURE
from certidyn.estimation.rounding import quantum, rounding_bias
from certidyn.families.transfer_function.likelihood import NEARLY_EXACT, Likelihood
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search.misfit import BATCHES, CHANCE_DISPERSION, resolution
from certidyn.families.transfer_function.search.walk import FormFit
from certidyn.families.transfer_function.slow_mode import SlowMode, hidden_lag, with_mode
from certidyn.regression.solvers.predictor import Linearisation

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
        least = LEAST_TEMPERATURE
        if fit.form.noise.size:  # it may hide what the form lacks
            least = max(least, 1 + resolution(fit.record, fit.point))
        return max(float(np.mean(robust / classical)) / CHANCE_DISPERSION, least)

    @cached_property
    def bends(self) -> Array:
        """For each path, a quarter of the share by which its gain changes over the input's range, if that shows.

        The fitted gain is a chord. With this deviation, its interval holds the slope anywhere in that range.
        """
        paths = len(self.fit.form.paths)
        kept = np.r_[: len(self._moved) + paths, -1]
        local = Linearisation(self._sums[:, kept[:, None], kept])
        root = local.inverse_root
        shares, errors = (root.T @ (root @ local.score))[-paths:], np.linalg.norm(root[:, -paths:], axis=0)
        is_shown = np.abs(shares) > BENT * errors * math.sqrt(self.temperature / LEAST_TEMPERATURE)
        return np.where(is_shown & self._may_bend, np.minimum(np.abs(shares), MOST_BEND), 0)

    @cached_property
    def roundings(self) -> Array:
        """For each path, the share of its response that a coarse and quiet sensor may add or hide at the two ends."""
        record, form = self.fit.record, self.fit.form
        variance, step = self.fit.point.squares / record.count, quantum(record.output[record.used])
        bias = rounding_bias(step, variance) if step and variance > NEARLY_EXACT**2 else 0
        if bias**2 < variance / record.count:  # which is the noise's own part in a mean
            return np.zeros(len(form.paths))
        point = self.fit.with_signals().point
        spans = np.array([np.ptp(one) for one in self.fit.descent.likelihood.responses(point)])
        is_stable = [not (path.idle or path.unstable) for path in form.paths]
        return np.divide(math.sqrt(2) * bias, spans, out=np.zeros(len(spans)), where=(spans > 0) & is_stable)

    @cached_property
    def slow_modes(self) -> list[SlowMode]:
        """One for each path that could hide one."""
        fit, total, found = self.fit, self._sums.sum(axis=0), []
        kept = np.r_[: len(self._moved), -1]
        root = Linearisation(total[None, kept[:, None], kept]).inverse_root
        for index in np.flatnonzero(self._hidden_lags).tolist():
            own = total[len(self._moved) + len(fit.form.paths) + index]
            imitation = root.T @ (root @ own[kept[:-1]])
            left = (own - imitation @ total[kept[:-1]]) / self.temperature
            change = np.zeros(len(fit.point.values))
            change[self._moved] = -imitation * self._reach
            change[np.flatnonzero(np.equal(*fit.descent.bounds))] = 0
            information = max(left[len(self._moved) + len(fit.form.paths) + index], 0)
            found.append(SlowMode.of(fit, index, information, left[-1], change))
        return found

    @cached_property
    def _hidden_lags(self) -> Array:
        return np.array([hidden_lag(self.fit, index) for index in range(len(self.fit.form.paths))])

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
    def _moved(self) -> Array:
        return np.append(self._plant, len(self.fit.point.shape) + np.arange(len(self.fit.point.weights)))

    @cached_property
    def _reach(self) -> Array:
        point = self.fit.point
        return np.append(self.fit.descent.shape_reach(point.shape)[self._plant], np.ones(len(point.weights)))

    @cached_property
    def _sums(self) -> Array:
        """For each batch, over the plant's shape, the weights, the curvatures, the slow modes and the errors."""
        likelihood, moved, reach, paths = self.fit.descent.likelihood, self._moved, self._reach, len(self._may_bend)
        point = likelihood.at(self.fit.point.shape, None, self.fit.point.weights)
        slopes, errors, shape = likelihood.slopes(point, moved, reach).readings, point.errors.copy(), point.shape
        weights, unit = point.weights, math.sqrt(likelihood.freedom / point.squares)
        del point  # a long record has no room for it beside the others
        table = np.zeros((len(moved) + 2 * paths + 1, len(errors)))
        table[: len(moved)], table[-1] = slopes[:-1], slopes[-1]
        table[: len(moved)] *= reach[:, None]
        del slopes
        records = chain(
            ((index, self._with_curvature(index)) for index in np.flatnonzero(self._may_bend).tolist()),
            (
                (paths + index, with_mode(self.fit.record, index, lag))
                for index, lag in enumerate(self._hidden_lags)
                if lag
            ),
        )
        for row, record in records:
            table[len(moved) + row] = (
                errors - Likelihood(record, self.fit.form).at(shape, None, weights).errors
            ) * unit
        sums = Linearisation.of(table.T, min(BATCHES, len(errors) // 5 + 1)).batches
        loose = np.r_[: len(self._plant), len(moved) : len(moved) + paths]
        sums[:, loose, loose] += 1 / len(sums)
        return sums

    def _with_curvature(self, index: int) -> OutputRecord:
        """The record with one input, on a scale from -1 to 1, raised by its square."""
        record = self.fit.record
        inputs, before = record.inputs.copy(), record.before.copy()
        middle, half = (inputs[index].max() + inputs[index].min()) / 2, np.ptp(inputs[index]) / 2
        for values in (inputs[index], before[:, index]):
            values += (values - middle) ** 2 / half
        return replace(record, inputs=inputs, before=before)
