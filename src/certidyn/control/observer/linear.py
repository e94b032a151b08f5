"""A linear fit under an observer. Its delays stay out of the filters, and its rows run in compiled code."""

import numpy as np

from certidyn.control.observer.filters import Terms
from certidyn.control.observer.model import Model, final_gain
from certidyn.control.observer.variants import STEP
from certidyn.data.arrays import Array
from certidyn.estimation.results.result import Result
from certidyn.systems.conversions import reach
from certidyn.systems.linear_system import LinearSystem

Tap = tuple[int, int, tuple[bool, ...]]  # an input, its lag, and which outputs it moves


class LinearModel(Model):
    """A tracked gain scales an input's moves about its level: for each output where those have their own states."""

    def __init__(self, result: Result, track: tuple[str, ...]) -> None:
        from certidyn.control.observer.kernels import follow

        super().__init__(result, track)
        system, variants, self._follow = self.variants.system, self.variants, follow
        self.local, self.sources = system.core, system.taps.sources
        fitted, further = variants.moved(0 * variants.values)
        others = [variants.centre, *variants.near, fitted, *further]
        self._taps = list(dict.fromkeys(tap for one in (system, *others) for tap in _taps(one) if any(tap[2])))
        paths = list(dict.fromkeys((source, moved) for source, _, moved in self._taps)) if variants.has_gain else []
        self.places = self.new_places(len(paths))
        gains = dict(zip(paths, self.places.gains, strict=True))
        self._read = np.array([(*tap[:2], gains.get((tap[0], tap[2]), -1)) for tap in self._taps], int).reshape(-1, 3)
        self.history = np.zeros((1 + self._read[:, 1].max(initial=0), system.input_size))

        self._shift, shift = self._shift_to(fitted), self._shift_to(variants.centre)
        self._own = self._matrix(system, 0 * shift)
        self._own[:, : self.places.size] = self.slopes()
        self._fitted, centre = self._matrix(fitted, self._shift), self._matrix(variants.centre, shift)
        self._errors = [(self._matrix(one, shift) - centre) / STEP for one in variants.near]
        self.terms = self._terms(0 * variants.values)
        self.bank = self.new_bank(self._gain(system, paths))
        self._arrays = tuple(self.bank), tuple(self.terms)

    def start(self, row: Array) -> Array:
        return np.asarray(self.rest @ np.append(self.history[0], 1))

    @property
    def rest(self) -> Array:
        """The states at rest, from the inputs less their levels, and 1. An integrator gives the outputs their means."""
        local, sources = self.local, self.sources
        usual = local.state_at_rest(self.levels[sources])
        free = local.whole_split.integrators * (np.arange(len(usual)) < len(self.places.plant))[:, None]
        missed = self.means - local.observe(usual[None], self.levels[None, sources])[0]
        moves = local.whole_split.settled @ local.B @ np.eye(len(self.levels))[sources]
        return np.column_stack([moves, usual + free @ np.linalg.lstsq(local.C @ free, missed)[0]])

    def follow(self, rows: Array, modes: Array | None) -> Array:
        bank, terms = self._arrays
        if not self.variants.names:
            return self._follow(bank, terms, rows)
        return np.vstack([self._follow(bank, tuple(self._terms(self.keep_within_bounds())), row[None]) for row in rows])

    def _shift_to(self, centre: LinearSystem) -> Array:
        """What the states of the `centre` exceed the model's by. They may be counted from other levels."""
        own, other, size = self.local.plant, centre.core.plant, len(self.places.plant)
        apart = np.append(other.offset - own.offset, own.output_offset - other.output_offset)
        return np.asarray(np.linalg.lstsq(np.vstack([np.eye(size) - own.A, own.C]), apart)[0])

    def _matrix(self, system: LinearSystem, shift: Array) -> Array:
        """A system's readings and next z, from z, the taps less their levels, and 1."""
        core, outputs, size = system.core, len(self.means), self.places.size
        matrix = np.zeros((outputs + size, size + len(self._taps) + 1))
        used, by_state, by_tap = (
            matrix[: outputs + core.state_size],
            np.vstack([core.C, core.A]),
            np.vstack([core.D, core.B]),
        )
        used[:, : core.state_size] = by_state
        if core.K is not None:
            used[outputs:, self.places.shocks] = core.K
        for tap, column in zip(_taps(system), by_tap.T, strict=True):
            if any(tap[2]):
                used[:, size + self._taps.index(tap)] += column
        used[:, -1] = np.append(core.output_offset, core.offset) + by_tap @ self.levels[system.taps.sources]
        used[:, -1] += by_state[:, : len(shift)] @ shift
        return matrix

    def _terms(self, changes: Array) -> Terms:
        """The model after these changes of the tracked parameters, and to first order in any further ones."""
        size, taps, first, variants = self.places.size, len(self._taps), self.first, self.variants
        system, further = variants.moved(changes)
        present = self._matrix(system, self._shift)
        slopes = [(self._matrix(one, self._shift) - present) / STEP for one in further]
        slopes = [slope / scale for slope, scale in zip(slopes, variants.sizes, strict=True)]
        matrix = self._own + (present - self._fitted)

        factors = np.zeros((len(matrix), first + size, size + 2 * taps + 1))
        factors[:, first:, -1], factors[:, 0, -1] = matrix[:, :size], matrix[:, -1]
        factors[:, 0, size : size + taps] = matrix[:, size:-1]
        for tap in np.flatnonzero(self._read[:, 2] >= 0):
            factors[:, first + self._read[tap, 2], size + tap] = matrix[:, size + tap]
        under_gains = np.r_[:size, size + taps : size + 2 * taps + 1]
        for column, slope in enumerate(self._errors, 1):
            factors[:, column, under_gains] = slope
        for place, slope, change in zip(self.places.parameters, slopes, changes, strict=True):
            factors[:, first + place, under_gains] += slope
            factors[:, 0, under_gains] -= change * slope
        places = np.ascontiguousarray(np.argwhere(factors))
        readings = int(np.sum(places[:, 0] < len(self.means)))
        return Terms(places, factors[factors != 0], readings, self._read, self.levels, self.history)

    def _gain(self, system: LinearSystem, paths: list[tuple[int, tuple[bool, ...]]]) -> Array:
        if not self.variants.has_gain:
            return np.empty((0, self.first + self.places.size))
        owners = [(source, moved) for source, _, moved in _taps(system)]
        parts = []
        for path in paths:
            spread = system.taps.spread * np.array([[owner == path] for owner in owners])
            parts.append(final_gain(self.local.plant.unchecked(B=self.local.plant.B @ spread, D=self.local.D @ spread)))
        return self.gain_functions(final_gain(system), list(map(final_gain, self.variants.near)), parts)


def _taps(system: LinearSystem) -> list[Tap]:
    core = system.core
    moved = (reach(core.A, core.B, core.C) | (core.D != 0)).T.tolist()
    return list(zip(system.taps.sources.tolist(), system.taps.lags.tolist(), map(tuple, moved), strict=True))
