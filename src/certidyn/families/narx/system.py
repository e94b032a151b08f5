"""The system whose outputs are a nonlinear function of their own past and of the inputs."""

from dataclasses import dataclass
from functools import cached_property

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.families.lagged.program import Program, windows
from certidyn.families.lagged.system import LaggedSystem
from certidyn.families.narx.terms import Product, compile_products


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NARXSystem(LaggedSystem):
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
        return self.next_measurement(states, inputs, noise)

    def track(self, run: Trajectory) -> Array:
        return windows(run.measured, run.drive, self.warmup)
