"""What the likelihood leaves out of the gains' error: other noise, a bend, rounding, and modes that the form lacks."""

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
BORROWED = 0.5  # the deviation of the share of one path's response that may belong to another input
LOAN_ODDS = 2.0  # for such a share, before the data


@dataclass(frozen=True, eq=False)
class Allowances:
    fit: FormFit

    def changes(self, rival: FormFit) -> Array:
        """Further errors of a rival's values, to be summed with standard Gaussian weights."""
        sizes, first = np.hypot(self.bends, self.roundings), len(rival.point.shape)
        changes = np.zeros((len(sizes) + len(self.exchanges), len(rival.point.values)))
        for index, (path, span) in enumerate(zip(rival.form.paths, rival.form.weight_spans, strict=False)):
            changes[index, first:][span] = sizes[index] * rival.point.weights[span]
            if not path.integrators:
                changes[len(sizes) :, first + span.start] = self.exchanges[:, index]
        return changes[changes.any(axis=1)]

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
    def exchanges(self) -> Array:
        """The root of what the gains' covariance grows by if each input may also act through another's path.

        After an input's last move, the log does not tell whose modes are dying out. The search settles on one answer.
        What the least temperature already allows for is not counted twice.
        """
        count, paths, weights = len(self._moved), len(self.fit.form.paths), self.fit.point.weights
        if not self._lenders:
            return np.zeros((0, paths))
        kept = np.r_[:count, count + 2 * paths : count + 3 * paths]
        information = self._sums.sum(axis=0)[kept[:, None], kept] / self.temperature
        root = Linearisation(np.pad(information[None, :count, :count], ((0, 0), (0, 1), (0, 1)))).inverse_root
        imitation = root.T @ root @ information[:count, count:]
        left = information[count:, count:] - information[count:, :count] @ imitation + np.eye(paths) / BORROWED**2
        gains = np.array([span.start for span in self.fit.form.weight_spans[:-1]])
        lent = weights[gains[self._lenders]] * self._ranges[self._lenders] / self._ranges
        values, vectors = np.linalg.eigh(left)
        moves = np.diag(lent) - imitation[len(self._plant) + gains].T
        deviations = values.clip(BORROWED**-2) ** -0.5
        chances = np.minimum(LOAN_ODDS * deviations / BORROWED, 1)  # Occam's factor, as if the log showed no loan
        moves = (vectors * deviations * np.sqrt(chances)).T @ moves
        allowed = (LEAST_TEMPERATURE - 1) * np.square(root[:, len(self._plant) + gains]).sum(axis=0)
        return np.asarray(moves * np.sqrt(np.maximum(1 - allowed / (np.square(moves).sum(axis=0) + 1e-150), 0)))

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
    def _lenders(self) -> list[int]:
        """For each path, the strongest of the others. There are none unless the plant settles and all inputs move."""
        form = self.fit.form
        if len(form.paths) == 1 or form.integrators or not self._ranges.all():
            return []
        effects = np.abs(self.fit.point.weights[[span.start for span in form.weight_spans[:-1]]]) * self._ranges
        second, first = np.argsort(effects)[-2:].tolist()
        return [second if index == first else first for index in range(len(form.paths))]

    @cached_property
    def _ranges(self) -> Array:
        return np.asarray(np.ptp(self.fit.record.inputs, axis=1))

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
        """For each batch, over the plant's shape, the weights, the curvatures, slow and lent modes, and the errors."""
        likelihood, moved, reach, paths = self.fit.descent.likelihood, self._moved, self._reach, len(self._may_bend)
        point = likelihood.at(self.fit.point.shape, None, self.fit.point.weights)
        slopes, errors, shape = likelihood.slopes(point, moved, reach).readings, point.errors.copy(), point.shape
        weights, unit = point.weights, math.sqrt(likelihood.freedom / point.squares)
        del point  # a long record has no room for it beside the others
        table = np.zeros((len(moved) + 2 * paths + len(self._lenders) + 1, len(errors)))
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
            ((2 * paths + index, self._with_loan(index, lender)) for index, lender in enumerate(self._lenders)),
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

    def _with_loan(self, index: int, lender: int) -> OutputRecord:
        """The record with one input added to another, on the scale of that one."""
        record = self.fit.record
        inputs, before = record.inputs.copy(), record.before.copy()
        for table in (inputs, before.T):
            table[lender] += table[index] * self._ranges[lender] / self._ranges[index]
        return replace(record, inputs=inputs, before=before)
