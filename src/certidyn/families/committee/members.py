"""Fit each set of poles in several ways, and score each fit on blocks of rows that are left out of it in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.committee.modes import mode_table, state_count
from certidyn.families.state_space.signals import Signals
from certidyn.systems.disturbance import DRIFT, Whitener, values_of

BLOCKS = 5
LOAD_MEMORIES = (0.98, 0.9, 0.5)  # for each row, of the drifting loads that a fit may ignore; it may also ignore none
RIDGES = np.array([1e-8, 1e-6, 1e-4, 1e-2])  # on the coefficients, as shares of the output's variance
START_RIDGE = 0.1  # likewise, on a start away from rest
EXACT = 1e-12  # squared errors below this share of the variance all count as none


@dataclass(frozen=True, eq=False)
class Members:
    """The fits of one set of `poles` to one output, each under another load and ridge.

    `coefficients` is (fits, terms, 1 + blocks): from all the rows, and then without each block. `errors` is
    (fits, blocks), and holds the mean squared error on the block that was left out. `starts` gives the first state of
    each stretch, less that at rest, as (fits, stretches, states).
    """

    poles: Array
    coefficients: Array
    starts: Array
    errors: Array


@dataclass(frozen=True, eq=False)
class Blocks:
    """The rows of some `outputs` that are read at the same times, cut into blocks with as many readings each."""

    signals: Signals
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, signals: Signals) -> list["Blocks"]:
        groups: dict[bytes, list[int]] = {}
        for output, is_read in enumerate(signals.is_read.T):
            groups.setdefault(is_read.tobytes(), []).append(output)
        return [cls(signals, tuple(outputs)) for outputs in groups.values()]

    @cached_property
    def is_read(self) -> Array:
        return np.ascontiguousarray(self.signals.is_read[:, self.outputs[0]])

    @cached_property
    def cuts(self) -> Array:
        rows = np.flatnonzero(self.is_read)
        return np.concatenate([[0], rows[np.arange(1, BLOCKS) * len(rows) // BLOCKS], [len(self.is_read)]])

    @cached_property
    def counts(self) -> Array:
        return np.asarray(np.add.reduceat(self.is_read, self.cuts[:-1], dtype=float))

    def squared_errors(self, errors: Array) -> Array:
        """The mean squares in each block of some errors, (any, rows), about their level in the other blocks."""
        errors = np.where(self.is_read, errors, 0)
        sums, squares = (np.add.reduceat(one, self.cuts[:-1], axis=-1) for one in (errors, errors**2))
        levels = (sums.sum(axis=-1, keepdims=True) - sums) / (self.counts.sum() - self.counts)
        return np.asarray((squares - 2 * levels * sums) / self.counts + levels**2 + EXACT)

    def resolved(self, pole_sets: Sequence[Array]) -> Sequence[Array]:
        """Without the poles beyond the Nyquist rate of sparse readings: such a mode could do anything between them."""
        spacing = round(len(self.is_read) / self.counts.sum())
        if spacing == 1:
            return pole_sets
        kept = [poles[np.abs(np.log(poles)) * spacing <= np.pi] for poles in pole_sets]
        return [poles for poles in kept if len(poles)] or [np.exp([-1 / spacing + 0j])]

    def members(self, poles: Array) -> Iterator[Members]:
        """Those of each output."""
        signals, states = self.signals, state_count(poles)
        outputs, is_direct = signals.outputs[:, self.outputs], np.array(signals.delays) == 0
        table = mode_table(poles, signals.inputs, outputs, signals.edges, is_direct)
        table[-1 - len(self.outputs)] = signals.offset
        table *= self.is_read
        fits = zip(*(self._fitted(table, states, whitener) for whitener in self._loads), strict=True)
        for own in zip(*(np.moveaxis(np.concatenate(parts), -1, 0) for parts in fits), strict=True):
            yield Members(poles, *own)

    @cached_property
    def _loads(self) -> list[Whitener | None]:
        drifts = (values_of([], [memory]).tolist() for memory in LOAD_MEMORIES)
        return [None, *(Whitener.of(DRIFT, values, self.signals.edges, self.is_read) for values in drifts)]

    def _fitted(self, table: Array, states: int, whitener: Whitener | None) -> tuple[Array, Array, Array]:
        """For each ridge: the coefficients, the starts and the errors, each with a last axis for the outputs."""
        count, spans = len(self.outputs), list(map(slice, self.cuts[:-1], self.cuts[1:]))
        white = table.copy() if whitener is None else whitener(table)
        variance = float(np.mean(white[-count:] ** 2)) + EXACT
        raw, shifts = table[states:].copy(), []
        for first, last in self.signals.edges:  # the start is no part of the model, so every fit finds it afresh
            decays, rest = white[:states, first:last], white[states:, first:last]
            shift = np.linalg.solve(decays @ decays.T + START_RIDGE * variance * np.eye(states), decays @ rest.T)
            rest -= shift.T @ decays
            raw[:, first:last] -= shift.T @ table[:states, first:last]
            shifts.append(shift)
        charge = START_RIDGE * variance * sum(shift.T @ shift for shift in shifts)
        grams = np.array([white[states:, span] @ white[states:, span].T for span in spans])
        grams = grams.sum(axis=0) + charge - np.concatenate([0 * grams[:1], grams])
        penalties = np.multiply.outer(RIDGES * variance * self.counts.sum(), np.eye(len(raw) - count))
        penalties[:, -1, -1] = penalties[0, 0, 0]  # the level is free
        solved = np.linalg.solve(grams[:, :-count, :-count] + penalties[:, None], grams[:, :-count, -count:])
        # A row of `signed` turns the table into errors: (ridges, 1 + blocks, outputs, signals).
        signed = np.concatenate([-solved.mT, np.broadcast_to(np.eye(count), (*solved.shape[:2], count, count))], -1)
        total, errors = raw.sum(axis=1), np.empty((len(RIDGES), BLOCKS, count))
        for block, (span, size) in enumerate(zip(spans, self.counts, strict=True)):
            left = signed[:, 1 + block].reshape(-1, len(raw)) @ raw[:, span]
            level = (signed[:, 1 + block].reshape(-1, len(raw)) @ total - left.sum(axis=1)) / (self.counts.sum() - size)
            left = (left - level[:, None]) * self.is_read[span]
            errors[:, block] = np.einsum("ij,ij->i", left, left).reshape(-1, count) / size + EXACT
        if self.signals.offset:  # under a drift, the level is that of the first rows; a model needs the mean one
            solved[:, :, -1] += signed @ total / self.counts.sum()
        return solved.swapaxes(1, 2), np.array(shifts) @ signed[:, :1].mT, errors
