"""The fastest predictive controller that keeps a margin, found from its linear law."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from certidyn.control import spectrum
from certidyn.control.filtering import DRIFT_LEAK
from certidyn.control.loop import CLEAR, ClosedLoop, Feedback, Plants, outside
from certidyn.control.mpc.problem import Problem
from certidyn.control.subject import Subject
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent

STEP = 2**-0.5
SPEEDS = STEP ** np.arange(23)  # radians per sample, down to what the longest horizon allows
CAUTIONS = STEP ** np.arange(9)  # factors on the model's speed that the doubt about the plant may cost
STANDSTILL = 20 * DRIFT_LEAK  # a pole this close to 1 neither grows nor decays
POINTS_PER_DELAY, MOST_POINTS = 16, 500  # even frequencies; a longer dead time makes a loop that the others follow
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

    It is taken at the inputs. Spare inputs have no loop of their own, so with those it is taken at the set points.
    """
    units, own = problem.spans, np.arange(problem.moved)
    if len(problem.tracked) < problem.moved:
        loop, units, own = _AtOutputs(loop.plants, loop.feedback), problem.output_units, problem.tracked
    peaks, scaled = np.full(len(loop.is_stable), np.inf), loop.difference[loop.is_stable] * units / units[:, None]
    sensitivity = (1 / scaled if len(units) == 1 else np.linalg.inv(scaled))[..., own[:, None], own]
    sizes = np.abs(sensitivity[..., 0, 0]) if len(own) == 1 else np.linalg.norm(sensitivity, 2, axis=(-2, -1))
    peaks[loop.is_stable] = sizes.max(axis=-1)
    return peaks


class Demands(NamedTuple):
    """The `peak` sensitivity on the plants within the `confidence`, and the share of its span by which `noise` may
    move an input. The loop bears a resonance that the log hints at, and with `guard` any that it does not rule out.
    The model keeps that peak also while all outputs that are `pressed` against a set point or a bound are held there.
    """

    peak: float
    confidence: float
    noise: float
    guard: bool
    pressed: Array


class Tuning(NamedTuple):
    """The `peaks` are the model's and then the draws'. The `noise` is the largest over its limit."""

    speed: float
    calm: float
    peaks: Array
    exposure: float
    noise: float


def tune(subject: Subject, problem: Problem, demands: Demands) -> Tuning | None:
    """The greatest speed that meets the demands, or else the one that comes nearest. None if no loop is stable."""
    plants = plants_of(subject.system, subject.draws, subject.moved, subject.remainder)
    alone = hinted = plants.around([subject.system])
    if (left := subject.remainder) is not None:
        shown = replace(left, found=np.maximum(left.found - CLEAR * left.error, 0), error=0 * left.error)
        hinted = replace(alone, remainder=shown)

    @cache
    def on_model(speed: float) -> float:
        """The largest of the model's figures over their limits."""
        cases = (
            [problem.tracked] if len(demands.pressed) == len(problem.tracked) else [problem.tracked, demands.pressed]
        )
        found = [_figures(replace(problem, speed=speed, tracked=case), hinted, demands) for case in cases]
        return max(max(own.peaks[0] / demands.peak, own.exposure, own.noise) for own in found)

    @cache
    def drawn_peaks(speed: float, calm: float = 1.0) -> Array:
        own = replace(problem, speed=speed, calm=calm)
        return peaks_of(own, closed_loop(own, plants))[1:] if subject.draws else np.empty(0)

    def on_draws(counted: Array | slice, speed: float) -> float:
        if math.isinf(on_model(speed)):
            return math.inf
        return max(on_model(speed), upper(drawn_peaks(speed)[counted], demands.confidence) / demands.peak)

    if (speed := _fastest(SPEEDS, on_model)) is None:
        return None
    if subject.draws:
        speeds = speed * CAUTIONS[speed * CAUTIONS >= SPEEDS[-1]]
        safe = _fastest(speeds, partial(on_draws, slice(None)))
        if safe is None:  # slowness is no help against a gain of the wrong sign, so such plants are given up
            slowest = min(one for one in speeds.tolist() if math.isfinite(on_model(one)))
            safe = _fastest(speeds, partial(on_draws, np.isfinite(drawn_peaks(slowest))))
        speed = safe or speed
    tuning = _figures(replace(problem, speed=speed), alone, demands)
    if not demands.guard or tuning.exposure <= 1:
        return tuning._replace(peaks=np.append(tuning.peaks, drawn_peaks(speed)))
    allowed = max(demands.peak, upper(drawn_peaks(speed), demands.confidence))

    def exposed(calm: float) -> float:
        own = _figures(replace(problem, speed=speed, calm=calm), alone, demands)
        excess = max(own.peaks[0] / demands.peak, own.exposure)
        if excess > 1 or math.isinf(allowed):
            return float(excess)
        return upper(drawn_peaks(speed, calm), demands.confidence) / allowed

    calm = _fastest(SPEEDS[SPEEDS * speed >= SPEEDS[-1]], exposed) or 1.0
    tuning = _figures(replace(problem, speed=speed, calm=calm), alone, demands)
    return tuning._replace(peaks=np.append(tuning.peaks, drawn_peaks(speed, calm)))


def upper(peaks: Array, confidence: float) -> float:
    """The peak that this share of the drawn plants keep."""
    return float(np.sort(peaks)[-1 - outside(len(peaks), confidence)]) if len(peaks) else math.inf


def _figures(problem: Problem, plants: Plants, demands: Demands) -> Tuning:
    """Those of the model's loop. The noise is taken as white, with the variance of the one-step errors."""
    try:
        loop = closed_loop(problem, plants)
    except ValueError:  # no filter is stable
        return Tuning(problem.speed, problem.calm, np.array([np.inf]), 0.0, 0.0)
    core = problem.system.core
    noise = core.noise_cov if core.K is not None or core.are_states else core.sensor_cov
    variances = np.zeros(len(core.C)) if noise is None else noise.diagonal()
    jitter = np.sqrt(spectrum.mean_over(plants.frequencies, (np.abs(loop.to_inputs[0]) ** 2 @ variances).T))
    share = float(max(jitter / problem.spans))
    return Tuning(problem.speed, problem.calm, peaks_of(problem, loop), float(loop.exposure[0]), share / demands.noise)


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
