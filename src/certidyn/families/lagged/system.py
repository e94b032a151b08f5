"""What the systems share whose next measurement is linear in products of recent measurements and inputs."""

from abc import abstractmethod
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.lagged.program import Program, windows
from certidyn.systems.analysis.linearisation import SmoothSystem


def evaluate_terms(program: Program, windows: Array) -> Array:
    """The terms for each row of `windows`."""
    from certidyn.families.lagged.kernels import evaluate
    from certidyn.systems.kernels import frozen

    return np.asarray(evaluate(program, frozen(windows)))


class LaggedSystem(SmoothSystem):
    """The state is the last `warmup` measurements, newest first, and then the past inputs likewise."""

    coefficients: Array
    limits: Array

    @property
    @abstractmethod
    def program(self) -> Program: ...

    def terms_of(self, windows: Array) -> Array:
        """The terms, for each row of states beside inputs."""
        return evaluate_terms(self.program, windows)

    def next_measurement(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        outputs = self.terms_of(np.hstack([states, inputs])) @ self.coefficients.T
        outputs = np.clip(outputs if noise is None else outputs + noise, *self.limits)
        outputs[np.isinf(states).any(axis=1)] = np.inf
        return outputs

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        stored = self.warmup * len(self.coefficients)
        measured = np.hstack([self.next_measurement(states, inputs), states])[:, :stored]
        return np.hstack([measured, inputs, states[:, stored:]])[:, : self.state_size]

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        outputs, stored = self.response(initial, inputs, noise=noise), self.warmup * len(self.coefficients)
        past_outputs = initial[:stored].reshape(self.warmup, -1)[::-1]
        past_inputs = np.pad(initial, (0, self.input_size))[stored:][: self.warmup * self.input_size]
        driven = np.vstack([past_inputs.reshape(self.warmup, self.input_size)[::-1], inputs])
        return windows(np.vstack([past_outputs, outputs]), driven, self.warmup)[:, : self.state_size]

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        state, stored = tracing.entries(state), self.warmup * len(self.coefficients)
        terms = self.program.traced(self.traced_window(tracing.entries([state, inputs])))
        newest = tracing.clipped(tracing.times(self.coefficients, terms), *self.limits)
        following = tracing.entries([tracing.entries([newest, state])[:stored], inputs, state[stored:]])
        return following[: self.state_size], newest

    def traced_window(self, variables: Array) -> Array:
        """What the `program` reads, from the symbols of the state and the inputs."""
        return variables

    def response(
        self, initial: Array, inputs: Array, *, noise: Array | None = None, slopes: Array | None = None
    ) -> Array:
        """The new measurements from the state `initial` on. `slopes` takes their derivatives: see `free_run`."""
        from certidyn.families.lagged.kernels import free_run
        from certidyn.systems.kernels import frozen

        coefficients, limits, initial, inputs = map(frozen, (self.coefficients, self.limits, initial, inputs))
        noise = frozen(np.empty((0, 0)) if noise is None else noise)
        slopes = np.empty((0, 0, 0)) if slopes is None else slopes
        return free_run(self.program, self.warmup, coefficients, limits, initial, inputs, noise, slopes)
