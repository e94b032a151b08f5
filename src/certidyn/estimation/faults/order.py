"""Whether the measurements of a log follow its inputs better once those are moved earlier, or time is reversed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.symptoms import Symptom

MOST_LEAD, LAGS, BLOCK = 40, 6, 16  # errors are taken to be independent from one block of rows to the next
DECISIVE, AS_GOOD = 30.0, 4.0  # in deviance
EXPLAINED = 0.2  # the most of the variance that the right order leaves
HALVED = 0.5  # slow disturbances differ between the two directions of time, so a reversal must do this much
SLIGHT = 1e-5  # of the variance; a bank of lags fits no plant more closely


@dataclass(frozen=True)
class Misfit:
    """The `share` of the variance that a model leaves, in errors that are worth so many independent `rows`."""

    share: float
    rows: float

    def gain_over(self, other: "Misfit") -> float:
        return self.rows * math.log(other.share / self.share)


@dataclass(frozen=True, eq=False)
class LagModel:
    """`measured` (outputs, rows) as the response to `inputs` (inputs, rows) through a bank of lags, with a start."""

    measured: Array
    inputs: Array

    def misfit(self, leads: Array) -> Misfit:
        """With each input moved earlier by so many rows, or later."""
        from certidyn.regression.elimination_kernels import eliminate

        rows = np.arange(self._rows)
        shifted = [bank[:, (rows + lead).clip(0)] for bank, lead in zip(self._banks, leads, strict=True)]
        errors = []
        for values in self.measured[:, rows]:
            table = np.vstack([self._starts, *shifted, (values - values.mean()) / (values.std() + 1e-300)])
            eliminate(table, 0, np.array([[0, len(rows)]]))
            errors.append(table[-1])
        share = float(np.mean(np.square(errors))) + SLIGHT
        slow = float(np.mean(np.reshape(errors, (-1, BLOCK)).mean(axis=1) ** 2)) + SLIGHT
        return Misfit(share, len(rows) / max(BLOCK * slow / share, 1))

    def causal(self, count: int) -> Misfit:
        """The least behind some dead times."""
        delays = np.unique(np.geomspace(1, len(self.measured.T) / 8, count).astype(int)) - 1
        return min((self.misfit(np.full(len(self.inputs), -delay)) for delay in delays), key=lambda one: one.share)

    def late(self, chosen: Array, count: int) -> tuple[int, Misfit]:
        """Of some leads for the `chosen` inputs, the shortest that does as well as the best."""
        leads = np.unique(np.geomspace(1, min(MOST_LEAD, len(self.measured.T) - self._rows), count).round().astype(int))
        misfits = {lead: self.misfit(chosen * lead) for lead in leads.tolist()}
        best = min(misfits.values(), key=lambda one: one.share)
        return next(lead for lead, one in misfits.items() if best.gain_over(one) < AS_GOOD), best

    @cached_property
    def _rows(self) -> int:
        return (len(self.measured.T) - min(MOST_LEAD, len(self.measured.T) // 8)) // BLOCK * BLOCK

    @cached_property
    def _scales(self) -> Array:
        return np.geomspace(1, self._rows / 8, max(min(LAGS, self._rows // (20 * len(self.inputs))), 2))

    @cached_property
    def _starts(self) -> Array:
        time = np.arange(self._rows)
        return np.vstack([time**0, time, np.exp(-time / self._scales[:, None])])

    @cached_property
    def _banks(self) -> Array:
        """Each input as it is, and through each lag once and twice: (inputs, signals, rows)."""
        from certidyn.systems.actuator_kernels import lag

        moves = np.ascontiguousarray(self.inputs - self.inputs[:, :1])
        once = [lag(moves, scale) for scale in self._scales]
        return np.stack([moves, *once, *map(lag, once, self._scales)], axis=1)


def out_of_order(run: Trajectory, unexplained: float) -> list[Symptom]:
    """A "late input" or a "reversed" log, whichever explains a run without gaps decisively better than its own order.

    It must also leave less of the variance than the fitted model leaves `unexplained`.

    A few shifts are tried first, and all of them only where those show something. Inputs that answer the measurements
    explain them better too, but they go on answering once the log is mended.
    """
    forwards = LagModel(run.measured.T, run.drive.T)
    backwards = LagModel(run.measured[::-1].T, run.drive[::-1].T)
    groups = np.unique(np.vstack([np.eye(len(run.input_names)), np.ones(len(run.input_names))]).astype(int), axis=0)
    for count in (5, 3 * MOST_LEAD):
        own, turned = forwards.causal(min(count, MOST_LEAD)), backwards.causal(min(count, MOST_LEAD))
        chosen, lead, late = min(((one, *forwards.late(one, count)) for one in groups), key=lambda one: one[2].share)
        is_late = late.share < min(EXPLAINED, unexplained) and late.gain_over(own) > DECISIVE
        is_reversed = (
            turned.share < min(EXPLAINED, unexplained, HALVED * own.share) and turned.gain_over(own) > DECISIVE
        )
        if not (is_late or is_reversed):
            return []
    if late.share < turned.share:
        rows = np.arange(len(run) - lead - 1)
        mended = run.measured[rows], np.take_along_axis(run.drive, rows[:, None] + (lead + 1) * chosen, axis=0)
        names = [run.input_names[index] for index in np.flatnonzero(chosen * is_late)]
        found = [Symptom("late input", name, float(lead)) for name in names]
    else:
        mended, found = (run.measured[::-1], run.drive[::-1]), [Symptom("reversed")] if is_reversed else []
    return found if found and not fed_back_inputs([run.channels.run(*mended)]) else []
