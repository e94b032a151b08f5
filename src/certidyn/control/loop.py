"""Any linear law in closed loop with a model and the plants drawn about it, and what can be said of that loop.

The loop is closed through the measurements, in the frequency domain, so a plant need not have the model's states, and a
dead time costs nothing. Frequencies are in radians per sample.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from certidyn.control import spectrum
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem

RESOLVED_TURN = 0.25  # radians by which a dead time may turn the phase between two frequencies
LIGHTER = 1.5  # how much higher than was found a resonance peaks, if it has half the damping that was looked for
CLEAR = 3.0  # standard errors, which noise alone does not reach
FAST = 2.0  # times the frequency at which a response's phase has turned by 45 degrees
EXPOSED = "A light resonance that the log could not have shown would make this loop unstable."


@dataclass(frozen=True)
class Margins:
    """Balanced disk margins at the plant's inputs: the loop stays stable if every input's gain changes by a factor
    between `gain_low` and `gain_high`, or its phase by up to `phase` degrees, all at once and independently.
    """

    gain_low: float
    gain_high: float
    phase: float


class Feedback(NamedTuple):
    """The law u = -C y. Its `response` is (..., frequencies, inputs, outputs), with leading axes for rival laws.

    `clearing` is the product of 1 - pole / z over its sharp poles, integrators included.
    """

    response: Array
    clearing: Array | float


@dataclass(frozen=True, eq=False)
class Plants:
    """Some `systems` as a law meets them, through their first `moved` inputs.

    `remainder` is what the `model` leaves of its log. A law that `reads_first` and then acts sees a direct term only at
    its next reading.
    """

    model: LinearSystem
    systems: Sequence[LinearSystem]
    frequencies: Array
    moved: int
    remainder: Remainder | None = None
    reads_first: bool = True

    @classmethod
    def of(cls, model: LinearSystem, others: Sequence[LinearSystem] = (), remainder: Remainder | None = None) -> Self:
        """The model and then the others, with all inputs moved, on frequencies that follow them."""
        return cls(model, [model, *others], spectrum.frequency_grid(model, others), model.input_size, remainder)

    def around(self, systems: Sequence[LinearSystem]) -> Self:
        """Other plants on the same frequencies."""
        return replace(self, systems=systems)

    @cached_property
    def responses(self) -> tuple[Array, Array]:
        """Each plant's response, (plants, frequencies, outputs, inputs), and what clears it of its sharp poles."""
        responses, clearings = [], []
        for system in self.systems:
            response, clearing = spectrum.plant_response(system, self.frequencies, reads_first=self.reads_first)
            if spare := spectrum.spare_integrators(system, self.moved):
                clearing = clearing / spectrum.difference(self.frequencies) ** spare
            responses.append(response[..., : self.moved])
            clearings.append(clearing)
        return np.array(responses), np.array(clearings)

    @cached_property
    def is_blurred(self) -> Array:
        """Where a plant's dead time turns the phase faster than the frequencies follow, (plants, frequencies)."""
        delays = [system.taps.depths[: self.moved].max() for system in self.systems]
        return np.outer(delays, np.diff(self.frequencies, prepend=0)) > RESOLVED_TURN

    @cached_property
    def unseen(self) -> Array:
        """How high a resonance beside the model may peak without showing in its log, (frequencies, outputs, inputs).

        Where the plant is fast, anything counts that the log does not rule out. At slower frequencies the drawn plants
        carry the doubt and a drift blurs the log, so only what stands clear of the noise counts.
        """
        frequencies, response = self.frequencies, spectrum.plant_response(self.model, self.frequencies)[0]
        if (remainder := self.remainder) is None:
            return np.zeros(response[..., : self.moved].shape)
        own, phase = remainder.frequencies * self.model.dt, np.unwrap(np.angle(response[..., : self.moved]), axis=0)
        has_turned = np.abs(phase - phase[0]) > np.pi / 4
        is_fast = own[:, None, None] > FAST * frequencies[has_turned.argmax(axis=0)]
        found, error = remainder.found, remainder.error
        peaks = np.where(is_fast, LIGHTER * found + error, LIGHTER * np.maximum(found - CLEAR * error, 0))
        # A controller that is slower than the log meets the higher ones as aliases, which its hold has weakened.
        holding = np.where(own > np.pi, 2 / own, 0)
        aliases = (holding[:, None, None] * peaks).max(axis=0)
        return np.maximum(np.apply_along_axis(lambda column: np.interp(frequencies, own, column), 0, peaks), aliases)


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """A `feedback` around each of some `plants`, broken at their inputs. Results have the axes (..., plants) first."""

    plants: Plants
    feedback: Feedback

    def around(self, systems: Sequence[LinearSystem]) -> "ClosedLoop":
        return ClosedLoop(self.plants.around(systems), self.feedback)

    @cached_property
    def gain(self) -> Array:
        """C G, the response once around the loop."""
        law, plants = self.feedback.response[..., None, :, :, :], self.plants.responses[0]
        return np.asarray(law * plants if law.shape[-1] == 1 else law @ plants)

    @cached_property
    def difference(self) -> Array:
        """I + C G, the inverse of the sensitivity."""
        return self.gain + np.eye(self.plants.moved)

    @cached_property
    def to_inputs(self) -> Array:
        """The response of the inputs, but for its sign, to noise on the measurements."""
        law = self.feedback.response[..., None, :, :, :]
        return law / self.difference if self.plants.moved == 1 else np.linalg.solve(self.difference, law)

    @cached_property
    def is_stable(self) -> Array:
        """Nyquist's test: cleared of the open loop's poles, the return difference must not turn about zero."""
        cleared = self.difference[..., 0, 0] if self.plants.moved == 1 else np.linalg.det(self.difference)
        cleared = cleared * (self.plants.responses[1] * self.feedback.clearing)
        return np.asarray(np.abs(np.angle(cleared[..., 1:] * cleared[..., :-1].conj()).sum(axis=-1)) < np.pi / 2)

    @property
    def distances(self) -> Array:
        """How far the loop stays from -1 at each frequency. Where that is blurred, the worst phase is assumed."""
        return np.where(self.plants.is_blurred, 1 - _norms(self.gain), _norms(self.difference, order=-2))

    @property
    def peaks(self) -> Array:
        """The peak sensitivity; infinite if the loop is unstable."""
        nearest = self.distances.min(axis=-1)
        return np.divide(1, nearest, out=np.full(nearest.shape, np.inf), where=self.is_stable & (nearest > 0))

    @property
    def exposure(self) -> Array:
        """The gain around the worst resonance that could hide in the log. Below 1, none can make the loop unstable."""
        sizes, unseen = np.abs(self.to_inputs), self.plants.unseen
        if self.plants.moved == 1:
            return np.asarray((sizes[..., 0, :] * unseen[..., 0]).sum(axis=-1).max(axis=-1))
        return np.asarray(np.abs(np.linalg.eigvals(sizes @ unseen)).max(axis=(-2, -1)))

    @property
    def broken(self) -> Array:
        """The loop's response at each input with the others closed, (..., plants, frequencies, inputs)."""
        return np.asarray(1 / np.linalg.inv(self.difference).diagonal(axis1=-2, axis2=-1) - 1)

    def disk_margins(self, units: Array) -> Margins:
        """Those of the first plant, from the peak of the sensitivity less one half, with the inputs in these units."""
        if not self.is_stable[0]:
            return Margins(1.0, 1.0, 0.0)
        balanced = np.linalg.inv(self.difference[0]) - np.eye(len(units)) / 2
        disk = 1 / _norms(balanced * units / units[:, None]).max()
        highest = (2 + disk) / (2 - disk) if disk < 2 else math.inf
        return Margins(1 / highest, highest, math.degrees(2 * math.atan(disk / 2)))


def outside(draws: int, confidence: float) -> int:
    """On how many of so many drawn plants a promise at this level need not hold."""
    return int(draws * (1 - confidence) + 1e-9)


def _norms(matrices: Array, order: int = 2) -> Array:
    """The largest singular values of square matrices, or for the order -2 the least."""
    return np.abs(matrices[..., 0, 0]) if matrices.shape[-1] == 1 else np.linalg.norm(matrices, order, axis=(-2, -1))
