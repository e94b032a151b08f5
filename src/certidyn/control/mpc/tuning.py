"""The fastest predictive controller that keeps a margin, found from its linear law."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from certidyn.control import spectrum
from certidyn.control.filtering import DRIFT_LEAK
from certidyn.control.loop import ClosedLoop, Feedback, Plants, outside
from certidyn.control.mpc.problem import Problem
from certidyn.control.subject import Subject
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent

STEP = 2**-0.5
SPEEDS = STEP ** np.arange(23)  # radians per sample, down to what the longest horizon allows
CAUTIONS = STEP ** np.arange(9)  # factors on the model's speed that the doubt about the plant may cost
RARE_CAUTIONS = 3  # how many further ones it is worth to hold the few plants outside the confidence level
STANDSTILL = 20 * DRIFT_LEAK  # a pole this close to 1 neither grows nor decays
POINTS_PER_DELAY, MOST_POINTS = 16, 500  # even frequencies; a longer dead time makes a loop that the others follow
NOISE_SHARE = 0.05  # of its span: the deviation by which the sensors' noise may move an input
NEARLY = 1.05  # a factor on the least excess over the demands, for which a faster loop is preferred


def plants_of(model: LinearSystem, others: Sequence[LinearSystem], moved: int, remainder: Remainder | None) -> Plants:
    """The model and then the others, on frequencies that follow the ripple of a law that predicts a dead time."""
    count = min(POINTS_PER_DELAY * (4 + model.taps.depths[:moved].max()), MOST_POINTS)
    parts = [spectrum.frequency_grid(model, others), np.linspace(0, np.pi, count)]
    frequencies = np.unique(np.concatenate(parts))
    return Plants(model, [model, *others], frequencies[frequencies > STANDSTILL], moved, remainder)


def closed_loop(problem: Problem, plants: Plants) -> ClosedLoop:
    """The controller while no constraint is active, written first as `on_inputs` u + `on_measured` y = 0.

    A spare input, or an integrating output without a set point, stays wherever it is left. Such poles of the model's
    loop are counted from the slope of the return difference, and cleared.
    """
    core, taps, moved, frequencies = problem.model.core, problem.model.taps, problem.moved, plants.frequencies
    K, L = problem.gains[1][:moved], problem.steady_filter[1]
    late, change = np.exp(-1j * frequencies)[:, None, None], spectrum.difference(frequencies)[:, None, None]
    is_prompt = taps.lags == 0
    drives = np.hstack([L, core.B - L @ core.D, core.B * is_prompt])
    seen, clearing = resolvent(core.A - L @ core.C, drives, K[:, taps.own], frequencies)
    on_measured, on_held, on_moves = np.split(seen / late, np.cumsum([len(core.C), len(taps.lags)]), axis=2)
    on_taps = on_held * late**is_prompt + on_moves * change
    on_inputs = (taps.response(on_taps, frequencies) + K[:, taps.size :])[..., :moved]
    on_inputs += (np.eye(moved) - K @ problem.push) * change
    for source in np.flatnonzero(taps.depths[:moved]):
        by_lag = K.T[taps.stored[taps.slots[0] == source]]
        on_inputs[..., source] += np.polynomial.polynomial.polyval(late.ravel(), by_lag).T
    response = problem.spans[:, None] * np.linalg.solve(on_inputs, on_measured) / problem.output_units
    own, poles = (one[0] for one in plants.responses)
    clearing = clearing * np.linalg.det(on_inputs)
    sizes = np.log(np.abs([np.linalg.det(np.eye(moved) + response[:2] @ own[:2]), poles[:2], clearing[:2]])).sum(axis=0)
    still = np.round((sizes[1] - sizes[0]) / np.log(frequencies[1] / frequencies[0]))
    turns = np.exp(
        1j * np.angle(clearing / change.ravel() ** still)
    )  # only the phase counts, and the size may underflow
    return ClosedLoop(plants, Feedback(response, turns / np.abs(poles)))


class _AtOutputs(ClosedLoop):
    """The loop broken at the outputs, which serves only for its `difference` and its stability."""

    @cached_property
    def difference(self) -> Array:
        gain = self.plants.responses[0] @ self.feedback.response
        return np.asarray(gain + np.eye(gain.shape[-1]))


def peaks_of(problem: Problem, loop: ClosedLoop) -> Array:
    """Each plant's peak sensitivity in its worst direction; infinite if the loop is unstable.

    It is taken at the inputs, unless there are more of them than outputs: the spare directions have no loop.
    """
    units = problem.spans
    if len(problem.output_units) < len(units):
        loop, units = _AtOutputs(loop.plants, loop.feedback), problem.output_units
    peaks, scaled = np.full(len(loop.is_stable), np.inf), loop.difference[loop.is_stable] * units / units[:, None]
    distances = np.abs(scaled[..., 0, 0]) if len(units) == 1 else np.linalg.norm(scaled, -2, axis=(-2, -1))
    peaks[loop.is_stable] = 1 / distances.min(axis=-1)
    return peaks


class Tuning(NamedTuple):
    """The `peaks` are the model's and then the draws'. The `noise` is the largest over its limit."""

    speed: float
    peaks: Array
    exposure: float
    noise: float


def tune(subject: Subject, problem: Problem, asked: float, confidence: float, *, limits_noise: bool) -> Tuning | None:
    """The greatest speed whose peak sensitivity is at most that `asked` on the plants within the `confidence`, which
    bears an unseen resonance and does not pass on too much noise. Where there is none, it is the nearest to that.
    """
    plants = plants_of(subject.system, subject.draws, subject.moved, subject.remainder)
    search = _Search(problem, plants.around([subject.system]), plants, limits_noise)
    on_model, on_draws = cache(search.on_model), cache(search.on_draws)

    def excess(speed: float) -> float:
        own = on_model(speed)
        return max(own.peaks[0] / asked, own.exposure, own.noise)

    if (speed := _fastest(SPEEDS, excess)) is None:
        return None
    if not subject.draws:
        return on_model(speed)

    def excess_on(speed: float, counted: Array) -> float:
        peak = upper(on_draws(speed)[counted], confidence) if math.isfinite(excess(speed)) else math.inf
        return max(excess(speed), peak / asked)

    speeds = speed * CAUTIONS[speed * CAUTIONS >= SPEEDS[-1]]
    safe = _fastest(speeds, lambda one: excess_on(one, np.arange(len(subject.draws))))
    if safe is None:  # slowness is no help against a gain of the wrong sign, so such plants are given up
        counted = np.flatnonzero(np.isfinite(on_draws(speeds[-1])))
        safe = _fastest(speeds, lambda one: excess_on(one, counted)) or speed
    slower = (safe * CAUTIONS[: RARE_CAUTIONS + 1]).tolist()
    safe = next(
        (one for one in slower if excess(one) <= max(excess(safe), 1) and np.isfinite(on_draws(one)).all()), safe
    )
    return on_model(safe)._replace(peaks=np.append(on_model(safe).peaks, on_draws(safe)))


def upper(peaks: Array, confidence: float) -> float:
    """The peak that this share of the drawn plants keep."""
    return float(np.sort(peaks)[-1 - outside(len(peaks), confidence)]) if len(peaks) else math.inf


@dataclass(frozen=True, eq=False)
class _Search:
    problem: Problem
    alone: Plants
    plants: Plants
    limits_noise: bool

    def on_model(self, speed: float) -> Tuning:
        problem = replace(self.problem, speed=speed)
        try:
            loop = closed_loop(problem, self.alone)
        except ValueError:  # no filter is stable
            return Tuning(speed, np.array([np.inf]), 0.0, 0.0)
        core, spans = self.problem.system.core, self.problem.spans
        noise = core.noise_cov if core.K is not None or core.are_states else core.sensor_cov
        variances = np.zeros(len(core.C)) if noise is None or not self.limits_noise else noise.diagonal()
        jitter = np.sqrt(spectrum.mean_over(self.alone.frequencies, (np.abs(loop.to_inputs[0]) ** 2 @ variances).T))
        return Tuning(speed, peaks_of(problem, loop), float(loop.exposure[0]), float(max(jitter / spans)) / NOISE_SHARE)

    def on_draws(self, speed: float) -> Array:
        problem = replace(self.problem, speed=speed)
        return peaks_of(problem, closed_loop(problem, self.plants))[1:]


def _fastest(speeds: Array, excess: Callable[[float], float]) -> float | None:
    """The greatest speed with an excess of at most 1, or else nearly the least excess; None if all are infinite."""
    for speed in speeds.tolist():
        if excess(speed) <= 1:
            for share in (1 / 2, 1 / 4, 1 / 8) if speed < speeds[0] else ():
                if excess(faster := speed / STEP**share) <= 1:
                    speed = faster
            return speed
    excesses = np.array([excess(speed) for speed in speeds.tolist()])
    return float(speeds[np.argmax(excesses <= NEARLY * excesses.min())]) if np.isfinite(excesses).any() else None
