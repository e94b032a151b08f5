"""A controller in closed loop with a linear plant: its stability, cost, margins and step response."""

import math
from dataclasses import dataclass, replace

import numpy as np

from certidyn.control.lqr.problem import Weights
from certidyn.control.observer import with_fading_drift
from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem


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
    """u = -K [x; q] on a `model`, where x is the measured state or its prediction and q sums the tracked errors."""

    model: LinearSystem
    K: Array
    weights: Weights

    def opened(self, plant: LinearSystem) -> LinearSystem:
        """The plant and the controller in series, about an operating point: from the plant's input to the command.

        The state is the plant's, then the observer's if there is one, then the integrators.
        """
        model, tracked = self.model, self.weights.tracked
        size, own, count = plant.state_size, 0 if model.are_states else model.state_size, len(tracked)
        A, B = np.zeros((size + own + count,) * 2), np.zeros((size + own + count, plant.input_size))
        command = np.zeros((plant.input_size, len(A)))
        A[:size, :size], B[:size] = with_fading_drift(plant).A, plant.B
        A[size + own :, :size], B[size + own :] = plant.C[tracked], plant.D[tracked]
        A[size + own :, size + own :] = np.eye(count)
        if model.K is None:
            command[:, :size], command[:, size:] = (
                -self.K[:, : model.state_size] @ plant.C,
                -self.K[:, model.state_size :],
            )
        else:
            observer = slice(size, size + own)
            command[:, size:] = -self.K
            A[observer, :size], B[observer] = model.K @ plant.C, model.K @ plant.D
            A[observer, observer] = model.A - model.K @ model.C
            A[observer] += (model.B - model.K @ model.D) @ command
        return LinearSystem(A, B, command)

    def closed(self, plant: LinearSystem) -> LinearSystem:
        """The closed loop, from a disturbance at the plant's input to the command."""
        opened = self.opened(plant)
        return replace(opened, A=opened.A + opened.B @ opened.C)

    def cost(self, plant: LinearSystem) -> float:
        """The mean cost per step on a plant of the model's form; infinite if the loop is unstable."""
        closed, count = self.closed(plant), len(self.weights.tracked)
        if closed.spectral_radius >= 1 - 1e-12:
            return math.inf
        entry, direct = np.eye(closed.state_size, plant.state_size), 0.0
        if plant.K is not None and self.model.K is not None:
            entry = np.vstack([plant.K, self.model.K, np.eye(len(plant.C))[self.weights.tracked]])
            direct = float(np.sum(self.weights.Q * plant.noise_cov))
        output = plant.C @ np.eye(plant.state_size, closed.state_size) + plant.D @ closed.C
        form = output.T @ self.weights.Q @ output + closed.C.T @ self.weights.R @ closed.C
        form[closed.state_size - count :, closed.state_size - count :] += self.weights.integral
        return float(np.sum(form * closed.gramian(noise_cov=entry @ plant.noise_cov @ entry.T))) + direct

    def margins(self) -> Margins:
        """From the peak of the sensitivity less one half, on a grid that includes the closed loop's own frequencies."""
        closed = self.closed(self.model)
        if not closed.is_stable:
            return Margins(1.0, 1.0, 0.0)
        frequencies = np.concatenate([[0], np.geomspace(1e-5, np.pi, 400), np.abs(np.angle(closed.poles))])
        effort = np.sqrt(self.weights.R.diagonal())
        balanced = (closed.frequency_response(frequencies) + np.eye(len(effort)) / 2) * effort[:, None] / effort
        disk = 1 / np.linalg.norm(balanced, 2, axis=(1, 2)).max()
        highest = (2 + disk) / (2 - disk) if disk < 2 else math.inf
        return Margins(1 / highest, highest, math.degrees(2 * math.atan(disk / 2)))

    def overshoot(self) -> float:
        """The largest share by which a tracked measurement of the model passes a step in its own set point."""
        closed, tracked = self.closed(self.model), self.weights.tracked
        output = self.model.C @ np.eye(self.model.state_size, closed.state_size) + self.model.D @ closed.C
        entry = -np.eye(closed.state_size)[:, closed.state_size - len(tracked) :]
        settled = np.linalg.solve(np.eye(closed.state_size) - closed.A, entry)
        power, remaining, peak = closed.A, settled, 0.0
        for _ in range(24):  # sixteen samples in each doubling of the time
            for _ in range(16):
                remaining = power @ remaining
                peak = max(peak, float((-output[tracked] @ remaining).diagonal().max()))
            power = power @ power
        return peak
