"""Any other fit under an observer. It is linearised afresh in each row, which is the extended filter."""

from typing import Any

import numpy as np

from certidyn.control.observer.model import Model, final_gain
from certidyn.control.observer.variants import STEP
from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.estimation.linearised import operating_point, typical_state
from certidyn.estimation.results.result import Result
from certidyn.systems.analysis.differences import jacobian
from certidyn.systems.disturbance import joined
from certidyn.systems.linear_system import LinearSystem

RETREATS = (0.0, 0.01, 0.1, 0.5, 1.0)  # shares of the way to the fitted log's mean, from a state that has no slope


class NonlinearModel(Model):
    """A tracked gain scales an input's moves about its level.

    Where the mode of a system that switches is not known, the differences among its modes count as noise.
    """

    def __init__(self, result: Result, track: tuple[str, ...]) -> None:
        super().__init__(result, track)
        system, variants, inputs = result.system, self.variants, len(self.levels)
        levels = np.append(self.means, self.levels)
        self._usual = operating_point(result.structure, system, result.channels, levels, None, None).state
        self.local = self._with_noise(system.tangent(self._usual, self.levels))
        self.places = self.new_places(inputs * variants.has_gain)
        self.sources, self.history = np.arange(inputs), np.zeros((1, inputs))
        self._slopes = self.slopes()
        self.bank = self.new_bank(self._gain())

    def start(self, row: Array) -> Array:
        levels = np.where(np.isnan(row), np.append(self.means, self.levels), row)
        state = typical_state(self.result.system, self.result.channels, levels)
        return np.pad(state if np.isfinite(state).all() else self._usual, (0, len(self.places.disturbance)))

    def follow(self, rows: Array, modes: Array | None) -> Array:
        from certidyn.control.observer.kernels import correct, predict

        outputs, found = len(self.means), []
        for row, mode in zip(rows, self.modes.indices(modes, len(rows)), strict=True):
            self.history[0] = np.where(np.isnan(row[outputs:]), self.history[0], row[outputs:] - self.levels)
            systems = self.variants.moved(changes := self.keep_within_bounds())
            found.append(correct(self.bank, self._functions(*systems, changes, None), row[:outputs].copy()))
            moved = self._functions(*systems, changes, self.modes.take(row[:outputs], mode))
            predict(self.bank._replace(noise=self._noise_under(systems[0], row[:outputs])), moved)
        return np.array(found)

    def _with_noise(self, tangent: LinearSystem) -> LinearSystem:
        """The tangent as a plain system, joined with any disturbance that the fit keeps beside its plant."""
        system, plain = self.result.system, tangent.unchecked()
        if system.is_corrected:
            plain = plain.unchecked(K=np.zeros(plain.C.T.shape))
        if (shock_cov := getattr(system, "shock_cov", None)) is None:
            return plain
        return joined(plain.unchecked(noise_cov=shock_cov), system.disturbance)  # type: ignore[attr-defined]

    def _gain(self) -> Array:
        if not self.variants.has_gain:
            return np.empty((0, self.first + self.places.size))
        systems = self.variants.centre, *self.variants.near
        own, *near = (final_gain(system.tangent(self._usual, self.levels)) for system in systems)
        return self.gain_functions(own, near, [own * column for column in np.eye(len(self.levels))])

    def _point(self) -> Array:
        """The plant's state and then its inputs, by the pooled filter."""
        mean, places = self.bank.filters[-1, :, 0], self.places
        inputs = self.levels + self.history[0] * (1 + mean[places.gains] if len(places.gains) else 1)
        return np.append(mean[places.plant], inputs + (mean[places.forces] if len(places.forces) else 0))

    def _functions(self, system: Any, further: list[Any], changes: Array, chances: Array | None) -> Array:
        """Those of the readings or, given the `chances` of the modes, those of the next z."""
        places, first, outputs, own = self.places, self.first, len(self.means), len(self.places.plant)

        def respond(one: Any, points: Array) -> Array:
            states, inputs = np.hsplit(points, [own])
            return np.asarray(one.observe(states, inputs) if chances is None else chances @ _steps(one, states, inputs))

        present, usual = self._point(), np.append(self._usual, self.levels)
        for share in RETREATS:
            point = (present + share * (usual - present))[None]
            with np.errstate(all="ignore"):
                value, centre = respond(system, point)[0], respond(self.variants.centre, point)[0]
                slopes = jacobian(lambda points: respond(system, points), point[0])
                errors = np.reshape([respond(one, point)[0] - centre for one in self.variants.near], (-1, len(value)))
                effects = np.reshape([respond(one, point)[0] - value for one in further], (-1, len(value)))
            if all(np.isfinite(part).all() for part in (value, slopes, errors, effects)):
                break
        else:
            raise InputError("The model has no finite value near the observer's state. Check the inputs, and reset it.")

        table = np.pad(self._slopes[:outputs] if chances is None else self._slopes[outputs:], ((0, 0), (first, 0)))
        rows, by_input = table[: len(value)], slopes[:, own:]
        rows[:, 0] = value - slopes @ point[0] + by_input @ (self.levels + self.history[0])
        rows[:, 1:first], rows[:, first + places.plant] = errors.T / STEP, slopes[:, :own]
        if len(places.gains):
            rows[:, first + places.gains] = by_input * self.history[0]
        if len(places.forces):
            rows[:, first + places.forces] = by_input
        rows[:, first + places.parameters] = effects.T / (STEP * self.variants.sizes)
        rows[:, 0] -= rows[:, first + places.parameters] @ changes
        return table

    def _noise_under(self, system: Any, readings: Array) -> Array:
        """The covariance that z gains in this row."""
        if not system.modes:
            return self.bank.noise
        noise, own = self.bank.noise.copy(), len(self.places.plant)
        noise[:own, :own] = self.modes.noise(_steps(system, *np.hsplit(self._point()[None], [own]))[0], readings)
        return noise


def _steps(system: Any, states: Array, inputs: Array) -> Array:
    """The next states under each mode, (rows, modes, states)."""
    if not system.modes:
        return np.asarray(system.step(states, inputs)[:, None])
    return np.stack([system.step(states, inputs, np.full(len(states), mode)) for mode in system.modes], axis=1)
