"""A linear plant as an experiment sees it: from the added signal to the regressors, measurements and inputs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.layout import Layout
from certidyn.systems.lagged import shift_register
from certidyn.systems.linear_system import LinearSystem


@dataclass(frozen=True, eq=False)
class ExcitedPlant:
    """`system` takes the signal r, where u = r - K y, to the stack of the regressors z, then y, then u.

    `direct_noise` is the covariance of the noise that reaches the stack without passing through the state.
    """

    system: LinearSystem
    direct_noise: Array

    @classmethod
    def of(cls, plant: LinearSystem, layout: Layout, feedback: Array | None) -> "ExcitedPlant":
        shift, from_inputs, from_measured, to_terms, direct = shift_register(
            layout, np.ones(len(layout.terms), bool), plant.input_size
        )
        sizes = np.cumsum([plant.state_size, len(shift), plant.input_size, len(plant.disturbance_cov), 1])
        # Every signal is a matrix over the plant's state, the stored past, the added signal, the noise and a constant.
        x, past, r, noise, one = np.split(np.eye(sizes[-1]), sizes[:-1])
        y = plant.C @ x + plant.D @ r + plant.output_offset[:, None] * one
        if plant.K is not None or plant.sensor_cov is not None:
            y += noise[-len(y) :]
        u = r if feedback is None else r - feedback @ y
        w = noise[: len(x)] if plant.K is None else plant.K @ noise
        following = [
            plant.A @ x + plant.B @ u + w + plant.offset[:, None] * one,
            shift @ past + from_inputs @ u + from_measured @ y,
        ]
        A, B, entry, offset = np.split(np.vstack(following), sizes[1:-1], axis=1)
        stack = np.vstack([(to_terms @ past + direct @ u)[layout.varying], y, u])
        C, D, leak, level = np.split(stack, sizes[1:-1], axis=1)
        noise_cov = entry @ plant.disturbance_cov @ entry.T
        system = LinearSystem(A, B, C, D, offset=offset, output_offset=level, noise_cov=noise_cov)
        return cls(system, leak @ plant.disturbance_cov @ leak.T)

    @cached_property
    def covariance(self) -> Array:
        """The stationary covariance of the stack that the noise alone causes."""
        return self.system.C @ self.system.gramian() @ self.system.C.T + self.direct_noise

    @property
    def time_constant(self) -> float:
        """The slowest one, in samples."""
        return -1 / math.log(max(self.system.spectral_radius, 1e-3))

    @property
    def is_stable(self) -> bool:
        return self.system.spectral_radius < 1 - 1e-9

    def damped(self, longest: float) -> "ExcitedPlant":
        """This loop if it is stable. Otherwise its poles shrink until the worst decays as fast as it grew, or within
        `longest` samples."""
        if self.is_stable:
            return self
        radius = self.system.spectral_radius
        shrunk = self.system.A * min(1 / radius, math.exp(-1 / longest)) / radius
        return replace(self, system=replace(self.system, A=shrunk))

    def rest(self, level: Array) -> Array:
        """The stack at rest under a constant signal."""
        return self.system.observe(self.system.state_at_rest(level), level)

    def response(self, period: int) -> Array:
        """The response at the frequencies 2 pi k / period, (period, stack, inputs).

        It is the transform of the response to a periodic pulse, which takes a few matrix products for all k at once.
        """
        A, B, C, D = self.system.A, self.system.B, self.system.C, self.system.D
        states, power = np.linalg.solve(np.eye(len(A)) - np.linalg.matrix_power(A, period), B).T, A.T
        while missing := period * B.shape[1] - len(states):
            states, power = np.vstack([states, states[:missing] @ power]), power @ power
        pulse = np.roll((states @ C.T).reshape(period, B.shape[1], -1), 1, axis=0)
        return np.fft.fft(pulse, axis=0).swapaxes(1, 2) + D
