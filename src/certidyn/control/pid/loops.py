"""What a loop with one input and one output has beyond any other: classical margins, load error and noise."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from certidyn.control import spectrum
from certidyn.control.loop import ClosedLoop, Feedback, Plants
from certidyn.control.pid.noise import sensor_noise
from certidyn.data.arrays import Array

STEPS_TO_CROSSOVER = 24  # of the even grid, which so spans as many periods of the loop
FEWEST_STEPS, MOST_STEPS = 256, 2048


class Loops(Plants):
    """Plants with one input and one output, the model first. A controller is its response at their frequencies."""

    @cached_property
    def response(self) -> Array:
        """That of the model."""
        return self.responses[0][0, :, 0, 0]

    @cached_property
    def alone(self) -> Self:
        return self.around([self.model])

    @property
    def signs(self) -> Array:
        """For each plant, the sign that an integral's gain needs for the loop to be stable."""
        responses, clearing = self.responses
        return np.asarray(np.sign((responses[:, 0, 0, 0] * clearing[:, 0]).real))

    @property
    def has_lasting_effect(self) -> bool:
        """Whether the model's input moves its output at rest."""
        sizes = np.abs(self.response)
        return bool(sizes[0] > 1e-5 * sizes.max())

    @cached_property
    def ultimate(self) -> int:
        """The position of the frequency at which the model lags by half a turn, or else lags most."""
        response = self.signs[0] * self.response
        # An unstable or twice integrating plant starts half a turn behind.
        lag = -np.unwrap(np.angle(response * np.exp(0.5j * np.pi))) + np.pi / 2
        lag += 2 * np.pi * (lag[0] < -np.pi / 4)
        reached = np.flatnonzero((lag[1:] >= np.pi - 1e-6) & (lag[:-1] < np.pi - 1e-6))
        return int(reached[0] + 1 if len(reached) else np.argmax(lag * (self.frequencies > 1e3 * spectrum.LOWEST)))

    def closed(self, controllers: Array, has_integral: bool = True) -> ClosedLoop:
        return ClosedLoop(self, Feedback(controllers[..., None, None], self._difference if has_integral else 1.0))

    def margins(self, controller: Array) -> Array:
        """For each plant, the factors by which the gain may rise and fall, and the phase and delay that it may lose.

        The phase is in degrees and the delay in samples.
        """
        loop = self.closed(controller).gain[..., 0, 0]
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
        is_weak = np.abs(1 + controller * self.response) < math.sqrt(2)
        return float(self.frequencies[np.argmax(is_weak) if 0 < is_weak.sum() < len(is_weak) else self.ultimate])

    def gain_crossover(self, controller: Array) -> float:
        """The frequency at which the loop's gain on the model first falls through 1; 0 if it never does."""
        size = np.log(np.maximum(np.abs(controller * self.response[None]), 1e-300))
        falls = (size[:, :-1] > 0) & (size[:, 1:] <= 0)
        return float(np.exp(_at_zero(size, np.log(self.frequencies[None]))[falls][0])) if falls.any() else 0.0

    def actuator_noise(self, loop: ClosedLoop) -> Array:
        """The standard deviation of the input that the sensor's noise causes in a loop around the model."""
        return np.sqrt(spectrum.mean_over(self.frequencies, np.abs(loop.to_inputs[..., 0, :, 0, 0]) ** 2 * self._noise))

    @cached_property
    def _noise(self) -> Array:
        """The noise's spectrum. What a disturbance adds below the ultimate frequency is a load, and is left out."""
        frequencies = np.maximum(self.frequencies, self.frequencies[self.ultimate])
        if self.remainder is None:
            return spectrum.noise_spectrum(self.model, frequencies)[:, 0, 0].real
        own = self.remainder.frequencies * self.model.dt
        return np.asarray(np.interp(frequencies, own, sensor_noise(own, self.remainder.noise[:, 0], frequencies[0])))

    @cached_property
    def _difference(self) -> Array:
        return spectrum.difference(self.frequencies)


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
        return np.asarray(
            np.abs(np.fft.irfft(passed * (self.taper / spectrum.difference(self.frequencies)))).sum(axis=-1)
        )

    def overshoots(self, controller: Array, forward: Array) -> Array:
        """The share by which the output passes a step in the set point, for each way `forward` from it to the input."""
        passed = forward * self.response / (1 + controller * self.response)
        return np.asarray(np.fft.irfft(passed * self.taper).cumsum(axis=-1).max(axis=-1) - 1)


def _at_zero(signal: Array, values: Array) -> Array:
    """Between each two frequencies, the `values` where the line through the `signal` is zero."""
    fall = -np.diff(signal)
    share = np.divide(signal[:, :-1], fall, out=np.zeros(fall.shape), where=fall != 0).clip(0, 1)
    return np.asarray(values[:, :-1] + share * np.diff(values))
