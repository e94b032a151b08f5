"""Try test signals on a fit's rival forms. They are linear, so a few pulse responses serve for every signal."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.experiment.design.limits import Limits, lines_within, rooms_about, thrifty_start
from certidyn.experiment.design.waveform import analyse, synthesise
from certidyn.experiment.information.probe import Probe
from certidyn.experiment.information.rig import Rig
from certidyn.systems.linear_system import LinearSystem

NOISY_ROWS = 2000
MOST_VALUES = 3 * 10**6  # in the pulse responses of all probes, which are averaged over blocks of rows to keep to it
LONG_RUN_SHARE = 0.15  # of a score, so that a signal goes on informing if the pilot was too hopeful
NEVER = 1e15  # rows


@dataclass(frozen=True, eq=False)
class Pulses:
    """How one probe answers a test, over a number of blocks of rows.

    `informing` is the change of its sensitivities after a unit pulse of each signal, (signals, outputs, coordinates,
    blocks), and `resting` is what they are without one. `each_row` is the information that the noise itself gives.
    """

    probe: Probe
    informing: Array
    resting: Array
    each_row: Array

    @classmethod
    def of(cls, probe: Probe, rig: Rig, sizes: Array, rows: int, block: int) -> "Pulses":
        resting, pulses, noise = _answers(lambda *test: probe.sensitivities(rig.run(probe.system, *test)), sizes, rows)
        steps = block_means(np.cumsum(np.moveaxis(pulses, -1, 0), axis=0), block)
        informing, table = np.moveaxis(np.diff(steps, axis=0, prepend=0), 0, -1), noise.reshape(-1, noise.shape[-1])
        return cls(probe, informing, block_means(resting, block), table.T @ table / len(noise))


def movements(system: LinearSystem, rig: Rig, sizes: Array, rows: int) -> tuple[Array, Array]:
    """The pulse response of the measurements, the manipulated inputs and their steps, and the size of their noise."""

    def moved(signal: Array, rng: np.random.Generator | None) -> Array:
        run = rig.run(system, signal, rng)
        inputs = run.drive[:, : len(rig.channels.manipulated)]
        steps = np.diff(inputs, axis=0, prepend=rig.level[None, : inputs.shape[1]])
        return np.hstack([run.measured, inputs, steps])[-len(signal) :]

    _, pulses, noise = _answers(moved, sizes, rows)
    return pulses, noise.std(axis=0)


def _answers(play: Callable[[Array, Any], Array], sizes: Array, rows: int) -> tuple[Array, Array, Array]:
    """Something linear in a test: at rest, its change by a unit pulse, (signals, ..., rows), and its change by noise.

    `sizes` says about how far each signal will move, which keeps rounding errors small.
    """
    resting, first = play(np.zeros((rows, len(sizes))), None), np.arange(rows) == 0
    pulses = [(play(np.outer(first, pulse), None) - resting) / pulse.sum() for pulse in np.diag(sizes)]
    noisy = play(np.zeros((min(rows, NOISY_ROWS), len(sizes))), np.random.default_rng(0))
    return resting, np.moveaxis(np.array(pulses), 1, -1), noisy - resting[: len(noisy)]


@dataclass(frozen=True, eq=False)
class Tried:
    """One period of a signal's `moves` at their largest allowed size, and the `rows` until it meets the tolerance.

    A lower `score` is better. Both are weighted means over the rival forms, on a logarithmic scale.
    """

    moves: Array
    rows: float
    score: float


class Trials:
    """Judges signals over so many `rows`, by bounds that reach `reach` standard errors.

    `centre` holds the measurements and then the manipulated inputs at rest, about which the limits leave room.
    `limits` are those on the signal itself, and `watched` is the pulse response of all else in units of its room,
    in the first probe and in the `drawn` systems.
    """

    def __init__(
        self,
        probes: list[Probe],
        drawn: list[LinearSystem],
        rig: Rig,
        limits: Limits,
        centre: Array,
        sizes: Array,
        rows: int,
        reach: float,
    ) -> None:
        self.rig, self.sizes, self.rows, self.reach = rig, sizes, rows, reach
        each = sum(probe.predictor.form.size for probe in probes) * len(sizes) * len(rig.channels.measured)
        self.block = min(math.ceil(each * rows / MOST_VALUES), max(rows // 64, 1))
        self.pulses = [Pulses.of(probe, rig, sizes, rows, self.block) for probe in probes]
        self.weights = np.array([probe.predictor.weight for probe in probes])
        self.weights /= self.weights.sum()
        self._length = scipy.fft.next_fast_len(2 * rows // self.block, True)
        self._informing = [scipy.fft.rfft(one.informing, self._length) for one in self.pulses]

        # A direct signal is the input itself. Under a controller, the input is one more response to it.
        actuators, unbounded = np.vstack([limits.inputs, np.outer(limits.rate, [-1, 1])]), np.array([-np.inf, np.inf])
        ranges = np.vstack([limits.outputs, actuators + (unbounded if rig.controller is None else 0)])
        free = {"inputs": np.tile(unbounded, (len(sizes), 1)), "operating_point": None, "rate": np.inf * sizes}
        self.limits = limits if rig.controller is None else replace(limits, **free)  # type: ignore[arg-type]
        self.moving, noise = movements(probes[0].system, rig, sizes, rows)
        inputs = rig.channels.manipulated
        names = (*rig.channels.measured, *inputs, *(f"the move of {name}" for name in inputs))
        rooms = rooms_about(np.append(centre, np.zeros(len(inputs))), ranges, noise, names)
        kept = np.isfinite(rooms)
        moving = [self.moving, *(movements(system, rig, sizes, rows)[0] for system in drawn if kept.any())]
        self.watched = np.concatenate([one[:, kept] / rooms[kept, None] for one in moving], axis=1)

    def tried(self, moves: Array) -> Tried:
        """For one period of any size and spectrum, whose values each last a whole number of holds."""
        hold = self.limits.hold
        values = self._in_band(moves[::hold])
        if self.limits.power < math.inf:
            values = np.roll(values, -thrifty_start(values), axis=0)
        values = self.limits.slewed(values)
        signal = np.resize(np.repeat(values, hold, axis=0), (self.rows, values.shape[1]))
        if not (excess := max(self.limits.excess(values), self._largest_response(signal))) > 0:
            return Tried(moves, math.inf, math.inf)
        spectrum, progress = scipy.fft.rfft(block_means(signal / excess, self.block).T, self._length), []
        for pulses, informing in zip(self.pulses, self._informing, strict=True):
            moved = scipy.fft.irfft(np.einsum("sf,sopf->opf", spectrum, informing), self._length)
            sensitivities = np.moveaxis(moved[..., : len(pulses.resting)], -1, 0) + pulses.resting
            progress.append(pulses.probe.progress(sensitivities, pulses.each_row, self.block))
        outcomes = [(one.rows_until(self.reach), one.error(self.rows)) for one in progress]
        count, error = self.weights @ np.log(np.minimum(outcomes, NEVER))
        is_reached = self.weights @ [rows < NEVER for rows, _ in outcomes] > 0.5
        rows, score = math.exp(count) if is_reached else math.inf, float(count + 2 * LONG_RUN_SHARE * error)
        return Tried(np.repeat(values / excess, hold, axis=0), rows, score)

    def _in_band(self, values: Array) -> Array:
        if self.limits.band is None:
            return values
        lines = lines_within(self.limits.band, len(values), self.limits.hold)
        within = synthesise(len(values), lines, analyse(values)[lines])
        return within * (np.abs(within).max() > 1e-9 * np.abs(values).max())

    def _largest_response(self, signal: Array) -> float:
        if not self.watched.size:
            return 0.0
        responses = scipy.signal.fftconvolve(self.watched, signal.T[:, None], axes=-1).sum(axis=0)
        return float(np.abs(responses[:, : self.rows]).max())


def block_means(values: Array, block: int) -> Array:
    """The mean of each whole block of rows."""
    return np.asarray(values[: len(values) // block * block].reshape(-1, block, *values.shape[1:]).mean(axis=1))
