"""Fit first and second order plus dead time, with no guesses from the user."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.parameter_grade import bounds_of, weakest_combination
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.families.grey_box.fit import sensor_covariance, simulation_result, usable_segments
from certidyn.families.grey_box.process import LONGEST_DEAD_TIME, Process, sampled_path
from certidyn.families.grey_box.structure import held_to_end
from certidyn.regression.solvers.curve import DEPENDENT, Curve, CurveFit, fit_curve
from certidyn.systems.output_error import usual_warmup
from certidyn.systems.parameters import with_values
from certidyn.systems.system import System

DAMPINGS = (0.1, 0.4, 1.2)
TIME_CONSTANT_RATIO = 1.6  # between the points of the search for a start
SEARCHED_ROWS = 20_000
STARTS = 3


def fit_process(structure: Process, runs: Sequence[Trajectory], options: Options) -> Result:
    own = _ProcessFit(structure, runs)
    start = "in a steady state on its first input" if own.at_rest else "from a state that was estimated"
    notes = [f"Each run starts {start}."]
    source = Source(tuple(runs), partial(_refit, replace(structure, at_rest=own.at_rest)))
    chosen = replace(structure, at_rest=own.at_rest)
    return simulation_result(chosen, own.system, own.fit, own.fitted, own.segments, source, options, notes)


def _refit(structure: Process, runs: Sequence[Trajectory]) -> System:
    return _ProcessFit(structure, runs).system


class _ProcessFit:
    """The unknowns are the free parameters and then, unless at rest, each stretch's earlier inputs and first states."""

    def __init__(self, structure: Process, runs: Sequence[Trajectory]) -> None:
        self.structure, self.channels = structure, runs[0].channels
        layout, self.parameters = structure.layout(self.channels), structure.all_parameters(self.channels)
        self.free = np.array([one.is_free for one in self.parameters])
        self.extra = len(self.channels.inputs) * (structure.order + 1)
        self.segments = usable_segments(runs, self.extra, len(layout.terms))
        self.inputs = [held_to_end(segment.drive) for segment in self.segments]
        self.measured = np.vstack([segment.measured for segment in self.segments])

        fits = [
            fit_curve(self._curve(start, at_rest=True), start[self.free], structure.iterations)
            for start in self._starts()
        ]
        self.fit, self.at_rest = min(fits, key=lambda fit: fit.losses[-1]), True
        if not structure.at_rest:
            start = np.append(self.fit.theta, np.zeros(self.extra * len(self.segments)))
            loose = fit_curve(self._curve(self._filled(start), at_rest=False), start, structure.iterations)
            if structure.at_rest is False or self._is_better(loose):
                self.fit, self.at_rest = loose, False
        self.fitted = with_values(self.parameters, self.fit.theta)
        system = structure.system(layout, self.fit.theta, sensor_covariance(self.fit), self.channels)
        delay = math.ceil(max(one.value for one in self.fitted[2 :: structure.order + 2]) / self.channels.dt)
        window = usual_warmup(len(self.measured) // len(self.segments), self.extra)
        self.system = replace(system, warmup=2 * max(delay, window))

    def _is_better(self, loose: CurveFit) -> bool:
        """Whether estimated initial states are worth their number, by BIC, and leave the parameters determined."""
        rows, count = len(self.measured), len(self.fit.theta)
        gain = 2 * rows / loose.memory * math.log(self.fit.noise[0] / loose.noise[0])
        is_worthwhile = gain > (len(loose.theta) - count) * math.log(rows)
        return is_worthwhile and loose.converged and weakest_combination(loose, count)[0].strength > DEPENDENT

    def _filled(self, values: Array) -> Array:
        """All the parameters, from the unknowns."""
        whole = np.array([one.value for one in self.parameters])
        whole[self.free] = values[: self.free.sum()]
        return whole

    def _curve(self, start: Array, *, at_rest: bool) -> Curve:
        level, swings = self.measured.std() or 1.0, np.vstack(self.inputs).std(axis=0)
        swings, order = np.where(swings > 0, swings, 1.0), self.structure.order
        sizes = np.abs(start)
        paths = sizes[:-1].reshape(-1, order + 2)
        paths[:, 0] = np.maximum(paths[:, 0], 0.1 * level / swings)
        paths[:, 2] = np.maximum(0.1 * paths[:, 1], self.channels.dt)
        sizes[-1] = max(level, 1e-3 * sizes[-1])
        extra = np.column_stack([swings, np.full((len(swings), order), level)])
        extra = np.tile(extra.ravel(), 0 if at_rest else len(self.segments))
        low, high, _ = bounds_of(self.parameters)
        typical = np.append(sizes[self.free], extra)
        return Curve(
            self._predict, self.measured, np.append(low, -np.inf * extra), np.append(high, np.inf * extra), typical
        )

    def _predict(self, values: Array) -> Array:
        whole, order = self._filled(values), self.structure.order
        shifts = np.zeros((len(self.segments), len(self.channels.inputs), order + 1))
        shifts.flat[: len(values) - self.free.sum()] = values[self.free.sum() :]
        paths = whole[:-1].reshape(-1, order + 2)
        shares = [self._respond(path, index, shifts[:, index]) for index, path in enumerate(paths)]
        return whole[-1] + np.sum(shares, axis=0)[:, None]

    def _respond(self, path: Array, channel: int, shifts: Array, rows: int | None = None) -> Array:
        """One input's share of the output. A stretch's `shifts` move its earlier input, then its state, from rest."""
        from certidyn.systems.kernels import propagate

        (A, taps, delay), responses = sampled_path(path, self.channels.dt), []
        for inputs, shift in zip(self.inputs, shifts, strict=True):
            signal = inputs[:rows, channel]
            before = signal[0] + shift[0]
            past = np.append(np.zeros(delay + 1), signal - before)[: len(signal)]
            states = propagate(A, taps, np.zeros(len(A)), shift[1:], np.column_stack([past[1:], past[:-1]]))
            responses.append(states[:, 0] + path[0] * before)
        return np.concatenate(responses)

    def _starts(self) -> list[Array]:
        """The best points of a grid over each input's dynamics, with every whole dead time tried by one correlation."""
        order, dt, count = self.structure.order, self.channels.dt, len(self.channels.inputs)
        longest = max(map(len, self.segments))
        lengths = [min(len(segment), SEARCHED_ROWS) for segment in self.segments]
        target = np.concatenate([segment.measured[:SEARCHED_ROWS, 0] for segment in self.segments])
        given = {one.name for one in self.structure.parameters}
        usual = np.array([one.value for one in self.parameters])[:-1].reshape(count, -1)
        is_given = np.array([one.name in given for one in self.parameters])[:-1].reshape(count, -1)
        times = dt * TIME_CONSTANT_RATIO ** np.arange(-1, math.log(longest, TIME_CONSTANT_RATIO))
        delays = np.arange(min(max(lengths) // 2, LONGEST_DEAD_TIME) + 1)
        rest, shares = np.zeros((len(self.segments), order + 1)), np.zeros((count, len(target)))
        ranked: list[list[Array]] = [[] for _ in range(count)]
        for channel in [*range(count)] * min(count, 2):
            remainder, scored = target - shares.sum(axis=0) + shares[channel], []
            for time_constant, damping in itertools.product(times, DAMPINGS if order == 2 else [1]):
                path = np.where(is_given[channel], usual[channel], [1, time_constant, 0, damping][: order + 2])
                path[0] = 1
                response = self._respond(path, channel, rest, SEARCHED_ROWS)
                explained, gains = _by_delay(
                    response, remainder, lengths, delays[:1] if is_given[channel, 2] else delays
                )
                best = int(np.argmax(explained))
                path[0], path[2] = gains[best], path[2] + best * dt
                scored.append((explained[best], path))
            ranked[channel] = [path for _, path in sorted(scored, key=lambda entry: -entry[0])[:STARTS]]
            shares[channel] = self._respond(ranked[channel][0], channel, rest, SEARCHED_ROWS)
        starts = []
        for paths in zip(*ranked, strict=True):
            total = sum(self._respond(path, channel, rest, SEARCHED_ROWS) for channel, path in enumerate(paths))
            start = np.append(paths, np.mean(target - total))
            start[2 :: order + 2] += dt / 4  # off the kink at each whole sample
            starts.append(np.clip(start, *np.array([(one.low, one.high) for one in self.parameters]).T))
        return starts


def _by_delay(response: Array, target: Array, lengths: list[int], delays: Array) -> tuple[Array, Array]:
    """For each delay of a response, the sum of squares that it explains in a target, and its coefficient."""
    from scipy.fft import irfft, next_fast_len, rfft

    cuts, level = np.cumsum(lengths)[:-1], response.mean()
    products, sums, squares = np.zeros((3, len(delays)))
    for signal, wanted in zip(np.split(response - level, cuts), np.split(target - target.mean(), cuts), strict=True):
        size, kept = next_fast_len(len(signal) + len(delays), True), np.maximum(len(signal) - delays, 0)
        moves = signal - signal[0]
        products += irfft(rfft(wanted, size) * rfft(moves, size).conj(), size)[delays] + signal[0] * wanted.sum()
        sums += np.append(0, signal.cumsum())[kept] + (len(signal) - kept) * signal[0]
        squares += np.append(0, np.square(signal).cumsum())[kept] + (len(signal) - kept) * signal[0] ** 2
    variations = squares - sums**2 / len(target)
    gains = products / np.where(variations > 1e-9 * squares.max() + 1e-24 * level**2, variations, np.inf)
    return gains * products, gains
