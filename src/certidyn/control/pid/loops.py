"""One controller around many plants with one input and output: peaks, margins, load error and noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from certidyn.control import spectrum
from certidyn.control.pid.noise import sensor_noise
from certidyn.control.unseen import unseen_resonances
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem

RESOLVED_TURN = 0.25  # radians by which a dead time may turn the phase between two frequencies
STEPS_TO_CROSSOVER = 24  # of the even grid, which so spans as many periods of the loop
FEWEST_STEPS, MOST_STEPS = 256, 2048


@dataclass(frozen=True, eq=False)
class Loops:
    """The `responses` of some plants, the `model` first, at `frequencies` in radians per sample.

    `clearing` frees each response of its sharp poles. Where a dead time turns the phase faster than the grid follows,
    a frequency `is_blurred`, and the worst phase is assumed. `remainder` is what the model leaves of its log.
    """

    model: LinearSystem
    frequencies: Array
    responses: Array
    clearing: Array
    is_blurred: Array
    remainder: Remainder | None

    @classmethod
    def of(cls, model: LinearSystem, others: Sequence[LinearSystem] = (), remainder: Remainder | None = None) -> Self:
        frequencies = spectrum.frequency_grid(model, others)
        return cls(model, frequencies, *_evaluated([model, *others], frequencies), remainder)

    def around(self, plants: Sequence[LinearSystem]) -> Self:
        """Other plants on the same frequencies."""
        responses, clearing, is_blurred = _evaluated(plants, self.frequencies)
        return replace(self, responses=responses, clearing=clearing, is_blurred=is_blurred)

    def only(self, plants: Sequence[int]) -> Self:
        rows = list(plants)
        return replace(
            self, responses=self.responses[rows], clearing=self.clearing[rows], is_blurred=self.is_blurred[rows]
        )

    @property
    def signs(self) -> Array:
        """For each plant, the sign that an integral's gain needs for the loop to be stable."""
        return np.asarray(np.sign((self.responses[:, 0] * self.clearing[:, 0]).real))

    @property
    def has_lasting_effect(self) -> bool:
        """Whether the model's input moves its output at rest."""
        sizes = np.abs(self.responses[0])
        return bool(sizes[0] > 1e-5 * sizes.max())

    @cached_property
    def ultimate(self) -> int:
        """The position of the frequency at which the model lags by half a turn, or else lags most."""
        response = self.signs[0] * self.responses[0]
        # An unstable or twice integrating plant starts half a turn behind.
        lag = -np.unwrap(np.angle(response * np.exp(0.5j * np.pi))) + np.pi / 2
        lag += 2 * np.pi * (lag[0] < -np.pi / 4)
        reached = np.flatnonzero((lag[1:] >= np.pi - 1e-6) & (lag[:-1] < np.pi - 1e-6))
        return int(reached[0] + 1 if len(reached) else np.argmax(lag * (self.frequencies > 1e3 * spectrum.LOWEST)))

    def distances(self, controllers: Array) -> Array:
        """How far each loop stays from -1 at each frequency, (..., plants, frequencies)."""
        loop = controllers[..., None, :] * self.responses
        return np.where(self.is_blurred, 1 - np.abs(loop), np.abs(1 + loop))

    def peaks(self, controllers: Array, has_integral: bool) -> Array:
        """The peak sensitivity of each controller on each plant, (..., plants); infinite if the loop is unstable."""
        own = -np.expm1(-1j * self.frequencies) if has_integral else 1
        is_stable = spectrum.is_stable((1 + controllers[..., None, :] * self.responses) * (self.clearing * own))
        nearest = self.distances(controllers).min(axis=-1)
        return np.divide(1, nearest, out=np.full(nearest.shape, np.inf), where=is_stable & (nearest > 0))

    def margins(self, controller: Array) -> Array:
        """For each plant, the factors by which the gain may rise and fall, and the phase and delay that it may lose.

        The phase is in degrees and the delay in samples.
        """
        loop = controller * self.responses
        size, phase = np.log(np.maximum(np.abs(loop), 1e-300)), np.angle(-loop)
        is_reversed = (phase[:, 1:] * phase[:, :-1] <= 0) & (np.abs(np.diff(phase)) < np.pi)
        reversed_at = np.where(is_reversed, _at_zero(phase, size), np.nan)
        at_ends = self.is_blurred | (np.abs(phase) < 1e-6) & np.isin(self.frequencies, self.frequencies[[0, -1]])
        sizes = np.hstack([reversed_at, np.where(at_ends, size, np.nan)])
        rise = np.exp(-np.where(sizes < 0, sizes, -np.inf).max(axis=1))
        fall = np.exp(-np.where(sizes > 0, sizes, np.inf).min(axis=1))
        fall[fall < 1e-8] = 0  # the lowest frequency stands for 0, where two integrators have an infinite gain
        is_crossing, room = size[:, 1:] * size[:, :-1] <= 0, _at_zero(size, np.unwrap(phase)) % (2 * np.pi)
        degrees = np.degrees(np.where(is_crossing, np.minimum(room, 2 * np.pi - room), np.inf).min(axis=1))
        crossing = _at_zero(size, np.broadcast_to(self.frequencies, size.shape))
        return np.column_stack([rise, fall, degrees, np.where(is_crossing, room / crossing, np.inf).min(axis=1)])

    def crossover(self, controller: Array) -> float:
        """About how fast the loop on the model is: where its sensitivity first comes near to 1."""
        is_weak = np.abs(1 + controller * self.responses[0]) < math.sqrt(2)
        return float(self.frequencies[np.argmax(is_weak) if 0 < is_weak.sum() < len(is_weak) else self.ultimate])

    def gain_crossover(self, controller: Array) -> float:
        """The frequency at which the loop's gain on the model first falls through 1; 0 if it never does."""
        size = np.log(np.maximum(np.abs(controller * self.responses[:1]), 1e-300))
        falls = (size[:, :-1] > 0) & (size[:, 1:] <= 0)
        return float(np.exp(_at_zero(size, np.log(self.frequencies[None]))[falls][0])) if falls.any() else 0.0

    def exposure(self, controllers: Array) -> Array:
        """The gain around an unseen resonance. Below 1, none can make the loop on the model unstable."""
        return np.asarray((self._noise_gains(controllers) * self._unseen).max(axis=-1))

    def actuator_noise(self, controllers: Array) -> Array:
        """The standard deviation of the input that the sensor's noise causes."""
        return np.sqrt(spectrum.mean_over(self.frequencies, self._noise_gains(controllers) ** 2 * self._noise))

    @cached_property
    def _noise(self) -> Array:
        """The noise's spectrum. What a disturbance adds below the ultimate frequency is a load, and is left out."""
        frequencies = np.maximum(self.frequencies, self.frequencies[self.ultimate])
        if self.remainder is None:
            return spectrum.noise_spectrum(self.model, frequencies)[:, 0, 0].real
        own = self.remainder.frequencies * self.model.dt
        return np.asarray(np.interp(frequencies, own, sensor_noise(own, self.remainder.noise[:, 0], frequencies[0])))

    @cached_property
    def _unseen(self) -> Array:
        if self.remainder is None:
            return np.zeros(len(self.frequencies))
        return unseen_resonances(self.remainder, self.model, self.frequencies)[:, 0, 0]

    def _noise_gains(self, controllers: Array) -> Array:
        return np.abs(controllers / (1 + controllers * self.responses[0]))


@dataclass(frozen=True, eq=False)
class Transients:
    """The model on evenly spaced `frequencies`, from which an inverse Fourier transform gives responses in time.

    A loop that is far slower than its samples needs only the lower frequencies, which the `taper` then rounds off.
    """

    frequencies: Array
    response: Array
    taper: Array

    @classmethod
    def of(cls, loops: Loops, crossover: float) -> Self:
        ultimate = float(loops.frequencies[loops.ultimate])
        spacing, top = min(crossover, ultimate) / STEPS_TO_CROSSOVER, min(8 * max(crossover, ultimate), np.pi)
        steps = int(np.clip(2 ** math.ceil(math.log2(top / spacing)), FEWEST_STEPS, MOST_STEPS))
        frequencies = np.linspace(0, min(steps * spacing, np.pi), steps + 1)
        frequencies[0] = spectrum.LOWEST
        taper = np.sin(np.pi * np.linspace(1, 0, steps + 1).clip(0, 0.5)) ** 2
        response = spectrum.plant_response(loops.model, frequencies)[0][:, 0, 0]
        return cls(frequencies, response, taper if frequencies[-1] < np.pi else np.ones(steps + 1))

    def load_errors(self, controllers: Array, has_integral: bool) -> Array:
        """The summed absolute error after a unit step at the plant's input; without an integral, the lasting error."""
        passed = self.response / (1 + controllers * self.response)
        if not has_integral:
            return np.abs(passed[..., 0])
        return np.asarray(np.abs(np.fft.irfft(passed * (self.taper / -np.expm1(-1j * self.frequencies)))).sum(axis=-1))

    def overshoots(self, controller: Array, forward: Array) -> Array:
        """The share by which the output passes a step in the set point, for each way `forward` from it to the input."""
        passed = forward * self.response / (1 + controller * self.response)
        return np.asarray(np.fft.irfft(passed * self.taper).cumsum(axis=-1).max(axis=-1) - 1)


def _evaluated(plants: Sequence[LinearSystem], frequencies: Array) -> tuple[Array, Array, Array]:
    responses, clearing = zip(*(spectrum.plant_response(plant, frequencies) for plant in plants), strict=True)
    delays = [plant.taps.lags.max(initial=0) for plant in plants]
    is_blurred = np.outer(delays, np.diff(frequencies, prepend=0)) > RESOLVED_TURN
    return np.array(responses)[..., 0, 0], np.array(clearing), is_blurred


def _at_zero(signal: Array, values: Array) -> Array:
    """Between each two frequencies, the `values` where the line through the `signal` is zero."""
    fall = -np.diff(signal)
    share = np.divide(signal[:, :-1], fall, out=np.zeros(fall.shape), where=fall != 0).clip(0, 1)
    return np.asarray(values[:, :-1] + share * np.diff(values))
