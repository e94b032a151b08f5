"""Adjust several settings that share one margin: loops that interact, or the levels of a schedule.

Each starts from what is best for it alone, and its gain may only fall, so the noise that it passes does not grow. The
gains and integral times with the least load error are found by sequential quadratic programming. At each frequency,
that sees only the plant which comes nearest to instability, so it is repeated as those plants change.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.control import spectrum
from certidyn.control.loop import ClosedLoop, Feedback, Plants, outside
from certidyn.control.pid.controller import PID
from certidyn.control.pid.search import LEAST_TI
from certidyn.control.pid.settings import Settings
from certidyn.control.pid.single import Draft, Request
from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.estimation.results.text import number

PRICE = 30.0  # of a unit of distance from instability that is missed, in the logarithm of the load error
SPARE = 1e-3  # of that distance, for what the next round's plants would take
DETUNINGS = 1.6 ** np.arange(12)  # factors on all gains and integral times, among which the search starts
REACH = 1.0  # of the logarithms of the settings, in one round
SETTLED = 0.01  # a gain in the logarithm of the load error that is not worth another round
MOST_ROUNDS, MOST_STEPS = 10, 25
TIMES = np.unique(np.geomspace(1, 0.1 / spectrum.LOWEST, 400).round())  # samples, at which an error is worked out


@dataclass(frozen=True, eq=False)
class Case:
    """Square `plants` with a loop from each output to the input in the same place.

    `choose` gives those loops' settings from all that are adjusted. The signals are measured in shares of their
    `output_units` and `input_units`.
    """

    plants: Plants
    choose: Callable[[Sequence[Settings]], Sequence[Settings]]
    output_units: Array
    input_units: Array

    def laws(self, settings: Sequence[Settings]) -> Array:
        """Each loop's response, (frequencies, loops)."""
        frequencies, dt = self.plants.frequencies, self.plants.model.dt
        return np.column_stack([one.response(frequencies, dt) for one in self.choose(settings)])

    def closed(self, laws: Array, plants: Plants) -> ClosedLoop:
        count = laws.shape[1]
        integrators = spectrum.difference(plants.frequencies) ** count
        return ClosedLoop(plants, Feedback(laws[..., None] * np.eye(count), integrators))

    @cached_property
    def alone(self) -> Plants:
        return self.plants.around([self.plants.model])

    def distances(self, laws: Array, responses: Array, is_blurred: Array) -> Array:
        """One over the largest sensitivity: at the outputs or the inputs with all loops closed, or of one alone."""
        at_outputs = responses * laws[:, None, :] * (self.output_units / self.output_units[:, None])
        at_inputs = responses * laws[:, :, None] * (self.input_units / self.input_units[:, None])
        gains = np.array([at_outputs, at_inputs])
        gains[:, is_blurred] = -np.abs(gains[:, is_blurred])  # the worst phase
        differences = gains + np.eye(laws.shape[1])
        alone = np.abs(differences[0].diagonal(axis1=-2, axis2=-1)).min(axis=-1)
        if laws.shape[1] == 1:
            return np.asarray(alone)
        least = np.linalg.eigvalsh(differences.conj().swapaxes(-2, -1) @ differences)[..., 0].min(axis=0)
        return np.asarray(np.minimum(alone, np.sqrt(least.clip(0))))

    def survey(self, settings: Sequence[Settings], plants: Plants) -> tuple[Array, Array]:
        """Each plant's peak sensitivity, which is infinite if the loops are unstable, and its distances."""
        laws = self.laws(settings)
        distances = self.distances(laws, plants.responses[0], plants.is_blurred)
        return np.where(self.closed(laws, plants).is_stable, 1 / distances.min(axis=1).clip(1e-300), np.inf), distances

    def load_errors(self, laws: Array) -> Array:
        """Each output's integral of the absolute error on the model, summed over a load of one unit on each input."""
        plant, frequencies = self.alone.responses[0][0], self.plants.frequencies
        passed = np.linalg.solve(np.eye(laws.shape[1]) + plant * laws[:, None, :], plant * self.input_units)
        errors = np.tensordot(self._to_time, (passed / spectrum.difference(frequencies)[:, None, None]).real, 1)
        return np.asarray(np.trapezoid(np.abs(errors), TIMES, axis=0).sum(axis=1) * self.plants.model.dt)

    @cached_property
    def _to_time(self) -> Array:
        """The map from the real part of a causal signal's transform to its values at `TIMES`.

        It is the cosine transform of the straight lines between the frequencies, so loops of any speeds share a grid.
        """
        frequencies = self.plants.frequencies
        slopes = np.diff(np.cos(np.outer(TIMES, frequencies))) / np.diff(frequencies)
        return np.asarray(-2 / np.pi * np.diff(slopes, prepend=0, append=0) / TIMES[:, None] ** 2)


def adjusted(drafts: Sequence[Draft], first: Sequence[Settings], cases: Sequence[Case]) -> list[Settings] | None:
    """Settings near the `first` that keep the drafts' peak in all cases, or come nearest; None if none are stable."""
    search = _Search(drafts, first, cases)
    starts = [search.detuned(factor) for factor in DETUNINGS]
    point = min(starts, key=search.merit_on_the_model)
    merit, worst = search.merit(point)
    for start in starts:  # the drawn plants may need more caution than the model
        if math.isinf(merit) and start[0] < point[0]:
            point, (merit, worst) = start, search.merit(start)
    if math.isinf(merit):
        return None
    reach = REACH
    for _ in range(MOST_ROUNDS):
        trial = search.improved(point, worst, reach)
        trial_merit, trial_worst = search.merit(trial)
        if abs(trial_merit - merit) < SETTLED and trial_merit <= merit:
            return search.settings(trial)
        if trial_merit < merit:
            point, merit, worst = trial, trial_merit, trial_worst
        else:
            reach = np.abs(trial - point).max() / 3
            if reach < SETTLED / 10:
                break
    return search.settings(point)


class _Search:
    """A point holds the logarithms of the factors on each gain, and then on each integral time."""

    def __init__(self, drafts: Sequence[Draft], first: Sequence[Settings], cases: Sequence[Case]) -> None:
        self.first, self.cases, asked = first, cases, drafts[0].asked
        self.confidence = asked.confidence
        self.distance = 1 / max(draft.tuning.demands.peak for draft in drafts) + SPARE
        self.is_guarded = all(math.isfinite(draft.tuning.demands.exposure) for draft in drafts)
        # A shorter integral time could lose the series form, or raise the crossover.
        keeps_times = asked.series or asked.crossover is not None
        shortest = [
            0 if keeps_times else min(math.log(LEAST_TI * cases[0].plants.model.dt / one.ti), 0) for one in first
        ]
        self.lowest = np.append(np.full(len(first), -np.inf), shortest)
        self.highest = np.repeat([0, np.inf], len(first))

    def detuned(self, factor: float) -> Array:
        return np.repeat([-math.log(factor), math.log(factor)], len(self.first))

    def settings(self, point: Array) -> list[Settings]:
        factors = np.exp(point).reshape(2, -1).T.tolist()
        return [replace(one, kp=one.kp * kp, ti=one.ti * ti) for one, (kp, ti) in zip(self.first, factors, strict=True)]

    def merit_on_the_model(self, point: Array) -> float:
        if any(np.isinf(case.survey(self.settings(point), case.alone)[0][0]) for case in self.cases):
            return math.inf
        return self._penalised(point, [np.zeros(len(case.plants.frequencies), int) for case in self.cases])

    def merit(self, point: Array) -> tuple[float, list[Array]]:
        """What is minimised, and for each case the worst plant at each frequency, within the confidence level."""
        surveys = [case.survey(self.settings(point), case.plants) for case in self.cases]
        peaks = np.max([own for own, _ in surveys], axis=0)
        kept = np.append(0, np.argsort(-peaks)[outside(len(peaks) - 1, self.confidence) :])
        if np.isinf(peaks[kept]).any():
            return math.inf, []
        worst = [kept[distances[kept].argmin(axis=0)] for _, distances in surveys]
        return self._penalised(point, worst), worst

    def improved(self, point: Array, worst: list[Array], reach: float) -> Array:
        """The best point within reach on the `worst` plants. The last unknown is by how much the demands are missed."""
        from scipy.optimize import minimize

        room = self._room(point, worst)
        is_near = room < room.min().clip(0) + (1 - self.distance) * 0.9  # the others cannot bind within reach
        bounds = zip(np.maximum(point - reach, self.lowest), np.minimum(point + reach, self.highest), strict=True)
        found = minimize(
            lambda unknowns: self._error(unknowns[:-1]) + unknowns[-1],
            np.append(point, PRICE * max(-room.min(), 0)),
            method="SLSQP",
            bounds=[*bounds, (0, None)],
            constraints={"type": "ineq", "fun": lambda x: self._room(x[:-1], worst)[is_near] + x[-1] / PRICE},
            options={"maxiter": MOST_STEPS, "ftol": SETTLED / 100, "eps": 1e-4},
        )
        return np.asarray(found.x[:-1])

    def _penalised(self, point: Array, worst: list[Array]) -> float:
        return self._error(point) + PRICE * max(-float(self._room(point, worst).min()), 0)

    def _error(self, point: Array) -> float:
        """The mean of the logarithms, so that a tenth of any loop's error counts alike, whatever its units."""
        settings = self.settings(point)
        return float(np.mean([np.log(case.load_errors(case.laws(settings))) for case in self.cases]))

    def _room(self, point: Array, worst: list[Array]) -> Array:
        """By how much each demand is met."""
        settings, room = self.settings(point), []
        for case, plants in zip(self.cases, worst, strict=True):
            laws, places = case.laws(settings), (plants, np.arange(len(plants)))
            distances = case.distances(laws, case.plants.responses[0][places], case.plants.is_blurred[places])
            room.append(distances - self.distance)
            if self.is_guarded and case.plants.remainder is not None:
                room.append(self.distance * (1 - case.closed(laws, case.alone).exposure))
        return np.concatenate(room)


def need_integral(request: Request, what: str) -> None:
    if not request.integral:
        raise InputError(f"{what} integral action. Leave integral on, or tune one loop with output= and input=.")


def shared_notes(loops: dict[str, PID], high: float, stable: int, drawn: int, cure: str) -> list[Note]:
    """What falls short in the whole, whose peak is up to `high`, and what holds back each of its `loops`, by name."""
    first, notes = next(iter(loops.values())), []
    if high > first.sensitivity + 0.005:
        text = f"No settings were found that keep a peak sensitivity of {first.sensitivity:g} throughout."
        notes.append(Note("sensitivity", f"{text} These hold {number(high, 3)}. {cure}"))
    if stable < drawn:
        notes.append(Note("unstable", "Some drawn plants are far from the model. Longer steps would settle that."))
    for name, loop in loops.items():
        for code in ("noise", "crossover", "resonance", "present"):
            notes += [Note(code, f"{name}: {note}") for note in with_code(loop.reasons, code)]
    if first.channels.disturbances:
        notes.append(
            Note("feedforward", "The measured disturbances get no feedforward here. One loop and lqr have it.")
        )
    return notes
