"""A gain and its observer in closed loop with a linear plant: stability, cost and margins.

The loop is closed through the plant's measurements, so the plant need not have the model's states or delays.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control import spectrum
from certidyn.control.lqr import riccati
from certidyn.control.lqr.observer import DRIFT_LEAK, spare_integrators
from certidyn.control.lqr.problem import Weights, stage_of
from certidyn.control.unseen import unseen_resonances
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent

POINTS_PER_DELAY = 4  # even frequencies for each sample of delay around the loop


@dataclass(frozen=True)
class Margins:
    """Balanced disk margins at the plant's inputs: the loop stays stable if every input's gain changes by a factor
    between `gain_low` and `gain_high`, or its phase by up to `phase` degrees, all at once and independently.
    """

    gain_low: float
    gain_high: float
    phase: float


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """u = -K [x; q] on a `model`, where x is the measured state or its prediction and q sums the tracked errors.

    It may also be closed around the `others`. A drift or a sinusoid that wanders counts only over `horizon` samples.
    """

    model: LinearSystem
    K: Array
    weights: Weights
    others: Sequence[LinearSystem] = ()
    horizon: float = 1 / DRIFT_LEAK

    def cost(self, plant: LinearSystem) -> float:
        """The mean cost per step that a plant's noise causes; infinite if the loop is unstable."""
        if plant.are_states and self.model.are_states:
            solution = riccati.evaluate(stage_of(plant, self.weights), self.K)
            return math.inf if solution is None else solution.cost
        if (closed := self._closed(plant)) is None:
            return math.inf
        (response, command), frequencies, weights = closed, self.frequencies, self.weights
        output = np.eye(plant.output_size) + response @ command
        summed = output[:, weights.tracked] / np.expm1(1j * frequencies)[:, None, None]
        form = sum(
            signal.conj().transpose(0, 2, 1) @ weight @ signal
            for signal, weight in ((output, weights.Q), (command, weights.R), (summed, weights.integral))
        )
        noise = spectrum.noise_spectrum(plant, frequencies, self.horizon)
        return float(spectrum.mean_over(frequencies, np.einsum("fij,fji->f", form, noise).real))

    def margins(self) -> Margins:
        """From the peak of the sensitivity less one half."""
        if (closed := self._closed(self.model)) is None:
            return Margins(1.0, 1.0, 0.0)
        effort = np.sqrt(self.weights.R.diagonal())
        balanced = (closed[1] @ closed[0] + np.eye(len(effort)) / 2) * effort[:, None] / effort
        disk = 1 / np.linalg.norm(balanced, 2, axis=(1, 2)).max()
        highest = (2 + disk) / (2 - disk) if disk < 2 else math.inf
        return Margins(1 / highest, highest, math.degrees(2 * math.atan(disk / 2)))

    def exposure(self, remainder: Remainder | None) -> float:
        """The gain around the worst resonances that could hide in a log. Below 1, none can make the loop unstable."""
        if remainder is None or (closed := self._closed(self.model)) is None:
            return 0.0
        around = np.abs(closed[1]) @ unseen_resonances(remainder, self.model, self.frequencies)
        return float(np.abs(np.linalg.eigvals(around)).max())

    def broken(self, plant: LinearSystem) -> Array:
        """The loop's response at each input, with the other inputs' loops closed, (frequencies, inputs)."""
        on_inputs, on_measured, _ = self._controller
        response = spectrum.plant_response(plant, self.frequencies, reads_first=self.model.are_states)[0]
        difference = on_inputs + on_measured @ response[..., : len(self.K)]
        sensitivity = np.linalg.solve(difference, np.broadcast_to(on_inputs, difference.shape))
        return np.asarray(1 / sensitivity.diagonal(axis1=1, axis2=2) - 1)

    @cached_property
    def frequencies(self) -> Array:
        moved = len(self.K)
        delays = [plant.taps.depths[:moved].max() for plant in (self.model, *self.others)]
        count = 128 + POINTS_PER_DELAY * min(moved, 2) * (delays[0] + max(delays))
        core, parts = self.model.core, [np.linspace(0, np.pi, count)[1:]]
        if core.K is not None:  # an observer that follows a sinusoid has sharp poles of its own
            parts += spectrum.around_resonances(np.linalg.eigvals(core.A - core.K @ core.C))
        return np.union1d(spectrum.frequency_grid(self.model, self.others), np.concatenate(parts))

    def _closed(self, plant: LinearSystem) -> tuple[Array, Array] | None:
        """The plant's response, and that of the inputs to noise on the measurements; None if the loop is unstable."""
        (on_inputs, on_measured, own), moved, frequencies = self._controller, len(self.K), self.frequencies
        response, clearing = spectrum.plant_response(plant, frequencies, reads_first=self.model.are_states)
        difference = on_inputs + on_measured @ response[..., :moved]
        sums = len(self.weights.tracked) - spare_integrators(plant, moved)
        if not spectrum.is_stable(np.linalg.det(difference) * clearing * own * np.expm1(-1j * frequencies) ** sums):
            return None
        return response[..., :moved], -np.linalg.solve(difference, on_measured)

    @cached_property
    def _controller(self) -> tuple[Array, Array, Array]:
        """The controller as M u + N y = 0: M, N, and the factor that clears them of the observer's poles."""
        model, frequencies, moved = self.model, self.frequencies, len(self.K)
        gain, integral = np.split(self.K, [model.state_size], axis=1)
        summed = integral @ np.eye(model.output_size)[self.weights.tracked] / np.expm1(1j * frequencies)[:, None, None]
        core = model.core
        if core.K is None:
            return np.eye(moved), gain + summed, np.ones(len(frequencies))
        drives = np.hstack([core.K, core.B - core.K @ core.D])
        seen, clearing = resolvent(core.A - core.K @ core.C, drives, gain[:, model.taps.own], frequencies)
        on_measured, on_taps = np.split(seen, [model.output_size], axis=2)
        on_inputs = np.eye(moved) + model.taps.response(on_taps, frequencies)[..., :moved]
        places, sources, late = model.taps.stored, model.taps.slots[0], np.exp(-1j * frequencies)
        for source in np.unique(sources[sources < moved]):
            on_inputs[..., source] += (
                late * np.polynomial.polynomial.polyval(late, gain.T[places[sources == source]])
            ).T
        return on_inputs, on_measured + summed, clearing
