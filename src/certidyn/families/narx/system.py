"""The system whose outputs are a nonlinear function of their own past and of the inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.families.narx.terms import Product, Program, compile_products, windows
from certidyn.systems.system import System


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NARXSystem(System):
    """y[t] = coefficients @ products + e[t], held within `limits`, which is (low and high, outputs).

    The state is the last `warmup` outputs, newest first, and then as many inputs.
    """

    products: tuple[Product, ...]
    coefficients: Array
    limits: Array
    inputs: int
    noise_cov: Array
    dt: float
    warmup: int
    are_states = False

    def __repr__(self) -> str:
        sizes = f"{len(self.products)} terms, {self.inputs} inputs, {len(self.coefficients)} outputs"
        return f"NARXSystem({sizes}, dt={self.dt:g})"

    @property
    def state_size(self) -> int:
        return self.warmup * (len(self.coefficients) + self.inputs)

    @property
    def input_size(self) -> int:
        return self.inputs

    @cached_property
    def program(self) -> Program:
        return compile_products(self.products, len(self.coefficients), self.inputs, self.warmup)

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        from certidyn.families.narx.kernels import evaluate

        outputs = evaluate(self.program, np.hstack([states, inputs])) @ self.coefficients.T
        outputs = np.clip(outputs if noise is None else outputs + noise, *self.limits)
        outputs[np.isinf(states).any(axis=1)] = np.inf
        return outputs

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        outputs, stored = len(self.coefficients), self.warmup * len(self.coefficients)
        older_inputs = states[:, stored : self.state_size - self.inputs]
        return np.hstack([self.observe(states, inputs), states[:, : stored - outputs], inputs, older_inputs])

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        outputs = self.response(initial, inputs, noise=noise)
        past = [part.reshape(self.warmup, -1)[::-1] for part in np.split(initial, [self.warmup * outputs.shape[1]])]
        return windows(np.vstack([past[0], outputs]), np.vstack([past[1], inputs]), self.warmup)

    def track(self, run: Trajectory) -> Array:
        return windows(run.measured, run.drive, self.warmup)

    def response(
        self, initial: Array, inputs: Array, *, noise: Array | None = None, slopes: Array | None = None
    ) -> Array:
        """The outputs from the state `initial` on. `slopes` takes their derivatives; see `narx_kernels.free_run`."""
        from certidyn.families.narx.kernels import free_run
        from certidyn.systems.kernels import frozen

        coefficients, limits, initial, inputs = map(frozen, (self.coefficients, self.limits, initial, inputs))
        noise = frozen(np.empty((0, 0)) if noise is None else noise)
        return free_run(
            self.program,
            coefficients,
            limits,
            initial,
            inputs,
            noise,
            np.empty((0, 0, 0)) if slopes is None else slopes,
        )
