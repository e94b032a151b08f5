"""An input design problem, and its numbers on a grid of frequencies."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.experiment.design.criteria import DesignCriterion
from certidyn.experiment.design.limits import NOISE_MARGIN, Limits, lines_within, room, rooms_about
from certidyn.experiment.design.loop import ExcitedPlant
from certidyn.regression.layout import Layout

TIME_CONSTANTS_PER_PERIOD = 32  # the nearest line is then within 1% of a resonance's peak
MOST_VALUES = 3 * 10**7  # complex numbers in the responses on one grid
LONGEST_CHOSEN_PERIOD = 2**14  # held values


@dataclass(frozen=True, eq=False)
class Grid:
    """The harmonics 0 to `count // 2` of a period of `count` held values, of which a design may use `lines`.

    A sinusoid is a complex vector f over the inputs, of power |f|^2. Holding it makes images at higher frequencies:
    `gains` is (harmonics, images, systems * terms, inputs). It loads each limit by f* `costs` f, and a limit's loads
    may add up to 1. `watched` is the response of the limited measurements and inputs, in units of their room.
    """

    count: int
    lines: Array
    gains: Array
    costs: Array
    watched: Array

    def is_real(self, lines: Array) -> Array:
        """Whether each line is a constant or an alternating sign, which have no phase."""
        return 2 * lines % self.count == 0

    def load(self, lines: Array, amplitudes: Array) -> float:
        """The largest share of a limit that these sinusoids use."""
        return float(np.einsum("ai,ajik,ak->j", amplitudes.conj(), self.costs[lines], amplitudes).real.max())


class Tones:
    """The information that sinusoids give, for the `gains` of their lines."""

    def __init__(self, gains: Array, systems: int) -> None:
        self.gains = gains.reshape(len(gains), -1, gains.shape[-1])
        self.shape = -1, systems, gains.shape[2] // systems

    def information(self, amplitudes: Array) -> Array:
        """One matrix per system. It keeps the regressors' amplitudes for `slope`."""
        self.regressors = (self.gains @ amplitudes[:, :, None]).reshape(self.shape).swapaxes(0, 1)
        return (self.regressors.swapaxes(1, 2) @ self.regressors.conj()).real

    def slope(self, weights: Array) -> Array:
        """The gradient in the amplitudes of the sum of weights * information."""
        pulled = (self.regressors.conj() @ weights).swapaxes(0, 1).reshape(len(self.gains), 1, -1)
        return 2 * (pulled @ self.gains)[:, 0].conj()


@dataclass(frozen=True, eq=False)
class DesignProblem:
    """Excite `loops`, the best estimate and then other plausible systems, within `limits`.

    They run under any `feedback`. `past` is information that is already there, per sample of the coming experiment.
    """

    loops: tuple[ExcitedPlant, ...]
    layout: Layout
    criterion: DesignCriterion
    limits: Limits
    feedback: Array | None
    notes: tuple[str, ...]
    past: Array | float = 0.0
    _grids: dict[int, Grid] = field(default_factory=dict, init=False)

    @property
    def terms(self) -> int:
        return len(self.layout.varying)

    @property
    def inputs(self) -> int:
        return len(self.limits.inputs)

    @cached_property
    def level(self) -> Array:
        """The constant signal that holds the inputs at the operating point."""
        point, loop, zero = self.limits.operating_point, self.loops[0], np.zeros(self.inputs)
        if point is None or self.feedback is None:
            return zero if point is None else point
        left, values, right = np.linalg.svd(loop.system.gain[-self.inputs :])
        kept = values > 1e-8  # along an integrator, the plant alone decides the input at rest
        return right[kept].T @ (left[:, kept].T @ (point - loop.rest(zero)[-self.inputs :]) / values[kept])

    @cached_property
    def _means(self) -> Array:
        """The regressors at rest, for each system, unless a fitted offset absorbs them."""
        if self.layout.has_constant:
            return np.zeros((len(self.loops), self.terms))
        return np.array([loop.rest(self.level)[: self.terms] for loop in self.loops])

    @cached_property
    def fixed(self) -> Array:
        """The information without any signal, for each system."""
        noise = np.array([loop.covariance[: self.terms, : self.terms] for loop in self.loops])
        return noise + self._means[:, None] * self._means[:, :, None] + self.past

    @cached_property
    def rooms(self) -> Array:
        """How far the signal may move each measurement and then each input, (systems, channels)."""
        inputs = self.limits.inputs if self.feedback is not None else np.tile([-np.inf, np.inf], (self.inputs, 1))
        ranges, own = np.vstack([self.limits.outputs, inputs]), slice(self.terms, None)
        rests = np.array([loop.rest(self.level)[own] for loop in self.loops])
        noise = np.sqrt(np.abs(self.loops[0].covariance.diagonal()[own]))
        names = (*self.layout.targets, *(f"input {k}" for k in range(self.inputs)))
        least = rooms_about(rests[0], ranges, noise, names) / 2
        return np.maximum([room(ranges, rest) - NOISE_MARGIN * noise for rest in rests], least)

    @property
    def most_count(self) -> int:
        """The most held values in a period whose grid fits in memory."""
        system = self.loops[0].system
        width = max(len(system.C), system.state_size) * self.inputs * len(self.loops)
        limited = np.isfinite(self.rooms).sum() + self.inputs
        return int(MOST_VALUES // (self.limits.hold * width + limited * self.inputs**2))

    @cached_property
    def natural_count(self) -> int:
        """The held values in a period that resolves the slowest pole and the band."""
        hold, (low, high) = self.limits.hold, self.limits.band or (0, 0.5)
        needed = max(
            TIME_CONSTANTS_PER_PERIOD * self.loops[0].time_constant / hold,
            max(32, 2 * self.terms) / (min(high * hold, 0.5) - low * hold),
        )
        # Every plausible system is simulated over the period many times, so a long one costs more than it gains.
        affordable = max(self.most_count // 24, 1024) if len(self.loops) > 1 else LONGEST_CHOSEN_PERIOD
        count = min(2 ** math.ceil(math.log2(needed)), LONGEST_CHOSEN_PERIOD, affordable, max(self.most_count, 4))
        return 1 << count.bit_length() - 1

    def grid(self, count: int) -> Grid:
        if count not in self._grids:
            self._grids[count] = self._grid(count)
        return self._grids[count]

    def _grid(self, count: int) -> Grid:
        limits, period = self.limits, count * self.limits.hold
        if count > self.most_count:
            raise InputError(
                f"A period of {period} samples is too long for a model of this size; the limit is "
                f"{self.most_count * limits.hold}. Give a shorter period or hold, or a smaller model."
            )
        lines = lines_within(limits.band, count, limits.hold)
        if self.layout.has_constant or limits.operating_point is not None or self._means.any():
            lines = lines[lines > 0]
        if not len(lines):
            raise InputError(
                f"A period of {period} samples has no usable frequency. Widen the band, or give it more time."
            )
        responses = [loop.response(period) for loop in self.loops]
        watched = np.hstack(
            [
                response[:, self.terms :][:, np.isfinite(rooms)] / rooms[np.isfinite(rooms), None]
                for response, rooms in zip(responses, self.rooms, strict=True)
            ]
        )
        images = np.arange(count // 2 + 1)[:, None] + count * np.arange(limits.hold)
        holding = (np.fft.fft(np.ones(limits.hold), period) / limits.hold)[images][:, :, None, None]
        gains = np.hstack([response[:, : self.terms] for response in responses])[images] * holding
        held = watched[images] * holding
        own = [np.diag(row) for row in np.diag(limits.swing**-2.0) if row.any()]
        own += [np.eye(self.inputs) / limits.power] * (limits.power < math.inf)
        costs = [np.broadcast_to(own, (len(images), *np.shape(own))), np.einsum("khji,khjl->kjil", held.conj(), held)]
        return Grid(count, lines, gains, np.hstack(costs), watched[: period // 2 + 1])

    def information(self, grid: Grid, lines: Array, amplitudes: Array) -> Array:
        """The information per sample under these sinusoids, for each system."""
        return self.fixed + Tones(grid.gains[lines], len(self.loops)).information(amplitudes)
