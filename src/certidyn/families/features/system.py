"""A system that is linear in features of its recent measurements and inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.families.features.lifting import Lifting, recent_samples
from certidyn.systems.system import System


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSystem(System):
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

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        variables = np.hstack([states, inputs])
        return np.hstack([self.lifting.evaluate(variables) @ self.coefficients.T, variables[:, self._carried]])

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        from certidyn.families.features.kernels import lifted_loop
        from certidyn.systems.kernels import frozen

        states = np.zeros((len(inputs) + 1, self.state_size))
        states[0], states[1:, : len(self.coefficients)] = initial, 0 if noise is None else noise
        if self.lifting.functions:
            with np.errstate(over="ignore", invalid="ignore"):
                for t in range(len(inputs)):
                    states[t + 1] += self.step(states[t : t + 1], inputs[t : t + 1])[0]
        else:
            factors = self.lifting.factor_count(0)
            lifted_loop(self.lifting.recipe, factors, frozen(self.coefficients), self._carried, frozen(inputs), states)
        states[np.isnan(states)] = np.inf  # past an overflow, or outside a function's domain
        return states

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        return states[:, : len(self.coefficients)]

    def track(self, run: Trajectory) -> Array:
        return self.step(*np.hsplit(recent_samples(run.measured, run.drive, self.lifting.delays), [self.state_size]))

    @cached_property
    def _carried(self) -> Array:
        """The variables that make up the next state, after its newest measurement."""
        size, delays = len(self.coefficients), self.lifting.delays
        inputs = [*range(self.state_size, len(self.lifting.about)), *range(size * self.warmup, self.state_size)]
        return np.array([*range(size * delays), *inputs[: self.input_size * delays]], dtype=np.int64)
