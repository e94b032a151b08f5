"""A system that is linear in features of its recent measurements and inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.families.features.lifting import Lifting, recent_samples
from certidyn.families.lagged.program import Program
from certidyn.families.lagged.system import LaggedSystem


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSystem(LaggedSystem):
    """y[t+1] = coefficients z[t] + w[t], where z holds the `terms` that `lifting` computes afresh at each step.

    The state is the measurements, newest first, and then the past inputs. With delays, it is more than one row of a
    log, so a simulation gives outputs.
    """

    coefficients: Array
    terms: tuple[str, ...]
    lifting: Lifting
    noise_cov: Array
    dt: float

    def __post_init__(self) -> None:
        super().__post_init__()
        variables = (len(self.coefficients) + self.input_size) * self.warmup
        if self.coefficients.shape[1:] != (len(self.lifting.products),) or variables != len(self.lifting.about):
            raise InputError(f"Coefficients of shape {self.coefficients.shape} do not fit these features.")

    def __repr__(self) -> str:
        sizes = f"{len(self.coefficients)} channels, {self.input_size} inputs, {len(self.terms)} terms"
        return f"FeatureSystem({sizes}, dt={self.dt:g})"

    @property
    def warmup(self) -> int:  # type: ignore[override]
        return self.lifting.delays + 1

    @property
    def are_states(self) -> bool:  # type: ignore[override]
        return not self.lifting.delays

    @property
    def state_size(self) -> int:
        return len(self.lifting.about) - self.input_size

    @property
    def input_size(self) -> int:
        return max(len(self.lifting.about) // self.warmup - len(self.coefficients), 0)

    @property
    def limits(self) -> Array:  # type: ignore[override]
        return np.outer([-np.inf, np.inf], np.ones(len(self.coefficients)))

    @property
    def program(self) -> Program:
        return self.lifting.program

    def terms_of(self, windows: Array) -> Array:
        return self.lifting.evaluate(windows)

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        if not self.lifting.functions:
            return super().rollout(initial, inputs, noise)
        states = np.zeros((len(inputs) + 1, self.state_size))
        states[0], states[1:, : len(self.coefficients)] = initial, 0 if noise is None else noise
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(len(inputs)):
                states[t + 1] += self.step(states[t : t + 1], inputs[t : t + 1])[0]
        states[np.isnan(states)] = np.inf  # past an overflow, or outside a function's domain
        return states

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        return states[:, : len(self.coefficients)]

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        return super().traced(state, inputs)[0], state[: len(self.coefficients)]

    def traced_window(self, variables: Array) -> Array:
        from certidyn.systems import tracing

        written = [tracing.call(one, variables[None, self.lifting.arguments]) for one in self.lifting.functions]
        return tracing.entries([variables, *written])

    def track(self, run: Trajectory) -> Array:
        return self.step(*np.hsplit(recent_samples(run.measured, run.drive, self.lifting.delays), [self.state_size]))
