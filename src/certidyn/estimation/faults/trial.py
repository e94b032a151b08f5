"""How well a linear model would explain a log if one of its inputs were another signal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.gaps import stretches
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import feedback_in, is_closed_loop
from certidyn.estimation.results.predictor import residuals_of
from certidyn.regression.spans import liveliest_stretches
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.output_error import held_to_end

MOST_ROWS, MOST_BLOCKS, MOST_STRETCHES = 100_000, 4000, 8
LOOP_ROWS = 3000  # of each stretch that is taken from a long log under feedback
FEWEST_ROWS = 50
LAGS = (0.3, 1.0, 4.0)  # of the plant's time scale; with a delay of one row, they let its response change shape
RIDGE = 1e-11  # of each regressor's squares
EXACT = 1e-8  # errors below this share of the response all count as none


class Stretch(NamedTuple):
    """A `run` with its `commands` and the model's one-step `errors` in blocks: (inputs, rows), (outputs, blocks).

    `progress` runs from 0 to 1 over all stretches.
    """

    run: Trajectory
    progress: Array
    commands: Array
    errors: Array


Signals = Callable[[Stretch], Array]  # gives (signals, rows) for each stretch


def tried_rows(runs: Sequence[Trajectory]) -> Sequence[Trajectory]:
    """The runs on which faults are tried: all, or a few lively stretches of a long log that cannot be averaged."""
    count, rows = MOST_STRETCHES // 2, sum(map(len, runs))
    if rows < 2 * count * LOOP_ROWS or not is_closed_loop(runs):
        return runs
    parts = []
    for run in sorted(runs, key=len, reverse=True)[:count]:
        commands = run.drive / (np.nanstd(run.drive, axis=0) + 1e-300)
        firsts = liveliest_stretches(commands, min(LOOP_ROWS, len(run)), math.ceil(count * len(run) / rows))
        parts += [run[first : first + LOOP_ROWS] for first in firsts]
    feedback_in(parts := parts[:count], logged=runs)
    return parts


@dataclass(frozen=True, eq=False)
class Trial:
    """The one-step errors of a `system` on some `runs`, where it was fitted to the inputs of the `driven` runs.

    A model's errors are linear in its inputs. So each other signal costs one convolution and one small regression, in
    which the gain and the lags adjust to it. A long log is averaged in blocks, which leaves white errors white. Under
    feedback it is not, since a block's inputs answer that block's own errors.
    """

    system: LinearSystem
    runs: Sequence[Trajectory]
    driven: Sequence[Trajectory]

    @cached_property
    def stretches(self) -> list[Stretch]:
        found, first, rows = [], 0, sum(len(run) for run, _ in self._pairs)
        for run, driven in self._pairs:
            errors = self._blocks(residuals_of(self.system, driven).T)
            found.append(Stretch(run, np.arange(first, first + len(run)) / rows, held_to_end(run.drive).T, errors))
            first += len(run)
        return found

    @cached_property
    def time_scale(self) -> Array:
        """For each input, the rows that the plant takes from the start of its response to two thirds of it."""
        with np.errstate(all="ignore"):
            steps = np.abs(self.system.step_response(min(self._longest // 4, MOST_BLOCKS)))
            shares = np.nan_to_num(steps / steps.max(axis=0)).max(axis=1)
        return np.maximum(np.argmax(shares > 0.63, axis=0) - np.argmax(shares > 0.02, axis=0), 2.0)

    @cached_property
    def is_possible(self) -> bool:
        """Whether there are enough errors of each output, and those are more than rounding."""
        if not self._pairs or np.isfinite(self._errors).sum(axis=1).min() < FEWEST_ROWS:
            return False
        spreads = np.nanstd(np.vstack([run.measured for run, _ in self._pairs]), axis=0)
        sizes = np.nanmax(np.abs(self._errors), axis=1)
        return bool(((sizes > EXACT**0.5 * spreads / 10) & (sizes < spreads / EXACT)).all())

    def gain_over(self, other: "Trial") -> float:
        """By how much the deviance of this system's errors is below another's, as both stand."""
        own, theirs = (np.nanmean(one._errors**2, axis=1) for one in (self, other))
        return float(np.isfinite(self._errors).sum(axis=1) @ np.log(theirs / own))

    @cached_property
    def _errors(self) -> Array:
        return np.hstack([stretch.errors for stretch in self.stretches])

    def deviances(self, index: int, rivals: Signals) -> Array:
        """The deviance with each of some signals in place of an input."""
        return self._regress(index, rivals, None)[0]

    def with_terms(self, index: int, signal: Signals, terms: Signals) -> tuple[float, Array]:
        """The deviance with one signal in place of an input and some terms added to it, and the weight of each term."""
        deviances, weights = self._regress(index, signal, terms)
        return float(deviances[0]), weights

    def _regress(self, index: int, rivals: Signals, terms: Signals | None) -> tuple[Array, Array]:
        responses = self._responses(index, rivals)
        added = None if terms is None else self._responses(index, terms)
        deviances, weights, strongest = np.zeros(responses[0].shape[1]), np.empty(0), 0.0
        for output, (used, others, targets) in enumerate(self._targets):
            table = np.concatenate([self._shapes(index, part[output]) for part in responses], axis=-1)
            shapes = table.shape[1]
            if added is not None:
                table = np.hstack([table, np.hstack([part[output] for part in added])[None]])
            table *= used
            target, overlaps = targets[index], table @ others[index]
            gram = table @ table.transpose(0, 2, 1)
            floor = RIDGE * gram * np.eye(table.shape[1]) + 1e-200 * np.eye(table.shape[1])
            moments = table @ target
            solved = np.linalg.solve(gram - overlaps @ overlaps.transpose(0, 2, 1) + floor, moments[..., None])[..., 0]
            squares = np.maximum(target @ target - (solved * moments).sum(axis=1), 0) + EXACT * (target @ target)
            deviances += used.sum() * np.log(squares + 1e-300)
            if (share := target @ target / (squares[0] + 1e-300)) > strongest:
                strongest, weights = share, solved[0, shapes:] / (solved[0, :shapes].sum() or math.inf)
        return deviances, weights

    def _shapes(self, index: int, responses: Array) -> Array:
        """Each response as it is, a row later, and through each lag: (signals, shapes, blocks)."""
        from certidyn.systems.actuator_kernels import lag

        responses = np.ascontiguousarray(responses)
        later = np.zeros(responses.shape)
        later[:, 1:] = responses[:, :-1]
        lagged = (lag(responses, share * self.time_scale[index] / self._factor) for share in LAGS)
        return np.stack([responses, later, *lagged], axis=1)

    def _responses(self, index: int, signals: Signals) -> list[Array]:
        return [self._convolved(index, signals(stretch)) for stretch in self.stretches]

    def _convolved(self, index: int, signals: Array) -> Array:
        """What the moves of some signals add to the predictions, in place of an input: (outputs, signals, blocks)."""
        moves = self._blocks(signals - signals[:, :1])
        size, pulses = self._pulses
        return np.asarray(scipy.fft.irfft(pulses[index][:, None] * scipy.fft.rfft(moves, size)))[..., : moves.shape[1]]

    @cached_property
    def _targets(self) -> list[tuple[Array, list[Array], list[Array]]]:
        """For each output, its used blocks, and for each input a basis of all else and what that leaves to explain."""
        inputs = range(self.system.input_size)
        driven = [held_to_end(run.drive).T for _, run in self._pairs]
        own = [[self._convolved(index, part[index : index + 1]) for part in driven] for index in inputs]
        found = []
        for output, errors in enumerate(self._errors):
            used, bases, targets = np.isfinite(errors), [], []
            shapes = [np.hstack([self._shapes(one, part[output])[0] for part in own[one]]) for one in inputs]
            for index in inputs:
                others = used * np.vstack([self._starts(index, output), *shapes[:index], *shapes[index + 1 :]])
                others /= np.linalg.norm(others, axis=1, keepdims=True) + 1e-300
                values, vectors = np.linalg.eigh(others @ others.T)
                basis = others.T @ (vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]))
                target = used * (np.nan_to_num(errors) + shapes[index][0])
                bases.append(basis)
                targets.append(target - basis @ (target @ basis))
            found.append((used, bases, targets))
        return found

    def _starts(self, index: int, output: int) -> Array:
        """In each stretch: a level, a ramp, a decay, and the response to another input before it."""
        parts = []
        for stretch in self.stretches:
            time = np.arange(stretch.errors.shape[1])
            step = self._convolved(index, np.arange(len(stretch.run))[None].clip(0, 1))[output, 0]
            parts.append(np.array([time**0, time, np.exp(-time * self._factor / self.time_scale[index]), step]))
        return np.asarray(scipy.linalg.block_diag(*parts))

    @cached_property
    def _pulses(self) -> tuple[int, Array]:
        """The length of a transform, and the transform of what a pulse of each input adds to the predictions."""
        system, first = self.system, self.system.warmup
        run, rows = self._pairs[0][0], first + self._longest
        measured, rest = np.zeros((rows, system.output_size)), np.zeros((rows, system.input_size))
        quiet, pulses = residuals_of(system, run.channels.run(measured, rest))[first:], []
        for index, height in enumerate(np.nanmax(np.abs(run.drive), axis=0) + 1e-100):
            inputs = rest.copy()
            inputs[first : first + self._factor, index] = height
            pulses.append((quiet - residuals_of(system, run.channels.run(measured, inputs))[first:]).T / height)
        size = 2 * scipy.fft.next_fast_len(self._longest // self._factor, real=True)
        return size, scipy.fft.rfft(np.nan_to_num(self._blocks(np.array(pulses))), size)

    def _blocks(self, table: Array) -> Array:
        if (factor := self._factor) == 1:
            return table
        blocks = table[..., : table.shape[-1] // factor * factor].reshape(*table.shape[:-1], -1, factor)
        if np.isfinite(means := blocks @ np.full(factor, 1 / factor)).all():
            return means
        counts = np.isfinite(blocks).sum(axis=-1)
        return np.asarray(np.nansum(blocks, axis=-1) / np.where(counts, counts, np.nan))

    @cached_property
    def _pairs(self) -> list[tuple[Trajectory, Trajectory]]:
        """The longest stretches, each as it was logged and as it was driven."""
        logged, driven = ([part for run in runs for part in stretches(run)] for runs in (self.runs, self.driven))
        lengths = sorted(map(len, logged))[-MOST_STRETCHES:] or [0]
        shortest = max(FEWEST_ROWS + self.system.warmup, lengths[0], lengths[-1] / 20)
        pairs = [pair for pair in zip(logged, driven, strict=True) if len(pair[0]) >= shortest][:MOST_STRETCHES]
        return [(run[: MOST_ROWS // len(pairs)], other[: MOST_ROWS // len(pairs)]) for run, other in pairs]

    @cached_property
    def _longest(self) -> int:
        return max(len(run) for run, _ in self._pairs)

    @cached_property
    def _factor(self) -> int:
        if is_closed_loop(self.runs):
            return 1
        return math.ceil(sum(len(run) for run, _ in self._pairs) / MOST_BLOCKS)
