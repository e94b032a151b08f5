"""Try test signals on the plausible systems. They are linear, so a few pulse responses serve for every signal."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.experiment.design.limits import Limits, lines_within, room
from certidyn.experiment.design.problem import NOISE_MARGIN
from certidyn.experiment.information.probe import Probe, Progress
from certidyn.experiment.information.rig import Rig

NOISY_ROWS = 3000
LONG_RUN_SHARE = 0.15  # of a score, so that a signal goes on informing if the pilot was too hopeful
# A signal is also scored on narrower bounds, such as those of a single look, so that it suits no one length alone.
REACHES = (1, 0.85, 0.72)
NEVER = 1e15  # rows


@dataclass(frozen=True, eq=False)
class Pulses:
    """How one probe answers a test, over a number of rows.

    `informing` is the change of its sensitivities after a unit pulse of each signal, (signals, outputs, coordinates,
    rows), and `resting` is what they are without one. `each_row` is the information that the noise itself gives.
    `moving` is the pulse response of the measurements and then the manipulated inputs, and `noise` their deviations.
    """

    probe: Probe
    informing: Array
    resting: Array
    each_row: Array
    moving: Array
    noise: Array

    @classmethod
    def of(cls, probe: Probe, rig: Rig, sizes: Array, rows: int) -> "Pulses":
        """`sizes` says about how far each signal will move, which keeps rounding errors small."""

        def played(signal: Array, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
            run = rig.run(probe.system, signal, rng)
            levels = np.hstack([run.measured, run.drive[:, : len(rig.channels.manipulated)]])
            return probe.sensitivities(run), levels[-len(signal) :]

        resting, levels = played(np.zeros((rows, len(sizes))))
        informing, moving = [], []
        for pulse, size in zip(np.diag(sizes), sizes, strict=True):
            sensitivities, moved = played(np.outer(np.arange(rows) == 0, pulse))
            informing.append(np.moveaxis(sensitivities - resting, 0, -1) / size)
            moving.append((moved - levels).T / size)
        noisy, shaken = played(np.zeros((min(rows, NOISY_ROWS), len(sizes))), np.random.default_rng(0))
        table = (noisy - resting[: len(noisy)]).reshape(-1, noisy.shape[-1])
        noise = (shaken - levels[: len(shaken)]).std(axis=0)
        return cls(probe, np.array(informing), resting, table.T @ table / len(noisy), np.array(moving), noise)


@dataclass(frozen=True, eq=False)
class Tried:
    """One period of a signal's `moves` at their largest allowed size, and the `rows` until it meets the tolerance.

    A lower `score` is better. Both are means over the plausible systems, on a logarithmic scale.
    """

    moves: Array
    rows: float
    score: float
    progress: list[Progress]


class Trials:
    """Judges signals over so many `rows`, by bounds that reach `reach` standard errors.

    `centre` holds the measurements and then the manipulated inputs at rest, about which `limits` leave room.
    """

    def __init__(
        self, probes: list[Probe], rig: Rig, limits: Limits, centre: Array, sizes: Array, rows: int, reach: float
    ) -> None:
        self.rig, self.limits, self.sizes, self.rows, self.reach = rig, limits, sizes, rows, reach
        self.pulses = [Pulses.of(probe, rig, sizes, rows) for probe in probes]
        self._length = scipy.fft.next_fast_len(2 * rows, True)
        self._informing = [scipy.fft.rfft(one.informing, self._length) for one in self.pulses]
        rooms = self._rooms(centre)
        watched = np.concatenate([one.moving[:, np.isfinite(rooms)] for one in self.pulses], axis=1)
        self.watched = watched / np.tile(rooms[np.isfinite(rooms)], len(probes))[:, None]
        self._watched = scipy.fft.rfft(self.watched, self._length)

    @property
    def is_direct(self) -> bool:
        """Whether the signal is the input itself."""
        return self.rig.controller is None

    def tried(self, moves: Array) -> Tried:
        """For one period of any size and spectrum, whose values each last a whole number of holds."""
        moves = self._in_band(moves)
        energy = np.square(moves[:: self.limits.hold]).sum(axis=1)
        if self.limits.power < math.inf and (ahead := np.cumsum(energy - energy.mean())).max() > 1e-9 * energy.sum():
            # From here on, no opening stretch has more than the mean power.
            moves = np.roll(moves, -(int(ahead.argmax()) + 1) * self.limits.hold, axis=0)
        spectrum = scipy.fft.rfft(np.resize(moves, (self.rows, moves.shape[1])).T, self._length)
        if not (excess := self._excess(moves, spectrum)) > 0:
            return Tried(moves, math.inf, math.inf, [])
        progress = []
        for pulses, informing in zip(self.pulses, self._informing, strict=True):
            moved = scipy.fft.irfft(np.einsum("sf,sopf->opf", spectrum / excess, informing), self._length)
            sensitivities = np.moveaxis(moved[..., : self.rows], -1, 0) + pulses.resting
            progress.append(pulses.probe.progress(sensitivities, pulses.each_row))
        counts = np.log(
            np.minimum([[one.rows_until(self.reach * share) for share in REACHES] for one in progress], NEVER)
        )
        errors = np.log(np.minimum([one.error(self.rows) for one in progress], NEVER))
        rows = math.exp(counts[:, 0].mean()) if np.median(counts[:, 0]) < math.log(NEVER) else math.inf
        return Tried(moves / excess, rows, float(counts.mean() + 2 * LONG_RUN_SHARE * errors.mean()), progress)

    def _in_band(self, moves: Array) -> Array:
        band, hold = self.limits.band, self.limits.hold
        if band is None:
            return moves
        held = moves[::hold]
        lines, kept = lines_within(band, len(held), hold), np.zeros((len(held) // 2 + 1, held.shape[1]), complex)
        kept[lines] = np.fft.rfft(held, axis=0)[lines]
        within = np.fft.irfft(kept, len(held), axis=0)
        return np.repeat(within * (np.abs(within).max() > 1e-9 * np.abs(held).max()), hold, axis=0)

    def _excess(self, moves: Array, spectrum: Array) -> float:
        """The factor by which a period, repeated from rest, must shrink to meet the tightest limit."""
        powers = np.cumsum(np.square(moves).sum(axis=1)) / np.arange(1, len(moves) + 1)
        factors = [math.sqrt(powers.max() / self.limits.power)]
        if self.is_direct:
            factors.append(np.abs(moves / self.limits.swing).max())
        if self._watched.size:
            responses = scipy.fft.irfft(np.einsum("sf,swf->wf", spectrum, self._watched), self._length)
            factors.append(np.abs(responses[:, : self.rows]).max())
        return float(max(factors))

    def _rooms(self, centre: Array) -> Array:
        """How far the signal may move each measurement and then each manipulated input."""
        channels, limits = self.rig.channels, self.limits
        ranges = np.vstack([limits.outputs, limits.inputs + (np.array([-np.inf, np.inf]) if self.is_direct else 0)])
        margin = NOISE_MARGIN * np.median([one.noise for one in self.pulses], axis=0)
        rooms = room(ranges, centre) - margin
        if (rooms <= 0).any():
            index = int(np.argmin(rooms))
            raise InputError(
                f"At the operating point, {(*channels.measured, *channels.manipulated)[index]!r} rests at "
                f"{centre[index]:.4g} and its noise reaches {margin[index]:.3g} either way, which leaves no room "
                f"within {ranges[index].tolist()}. Move the operating point or widen the limits."
            )
        return rooms
