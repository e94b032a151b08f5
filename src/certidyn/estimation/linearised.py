"""A fit of any family, seen through its linearisation at an operating point."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.regression.layout import Layout
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure
from certidyn.systems.system import System


@dataclass(frozen=True, eq=False)
class Linearised(Structure):
    """The systems of `structure`, linearised at these `inputs` and this `state`.

    If the point `is_steady`, each system is taken at its own steady state, which lies near the given one.
    """

    structure: Structure
    state: Array
    inputs: Array
    is_steady: bool

    def layout(self, channels: Channels) -> Layout:
        return self.structure.layout(channels)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> LinearSystem:
        return self.of(self.structure.system(layout, coefficients, noise_cov, channels))

    def describe(self) -> str:
        return f"{self.structure.describe()}, linearised"

    def of(self, system: System) -> LinearSystem:
        state = system.equilibrium(self.inputs, self.state) if self.is_steady else None
        if state is None:  # a rival of another order has no use for the given state
            state = self.state if len(self.state) == system.state_size else system.usual_start
        return system.linearise(state, self.inputs)


@dataclass(frozen=True, eq=False)
class LinearisedUncertainty(Uncertainty[LinearSystem]):
    """The linearisations at a `point` of the systems that the `whole` uncertainty allows."""

    whole: Uncertainty
    point: Linearised
    confidence: float
    most_level = 0.9

    def forms(self) -> list[Form[LinearSystem]]:
        def linearised(form: Form[Any]) -> Form[LinearSystem]:
            return replace(form, at=lambda coordinates: self.point.of(form.at(coordinates)))

        return [linearised(form) for form in self.whole.forms()]

    def after(self, growth: float) -> Self:
        return replace(self, whole=self.whole.after(growth))


def typical_state(system: System, channels: Channels, levels: Array) -> Array:
    """The state after the measured channels and the inputs have been at these `levels` for a while."""
    measured, inputs = np.split(levels, [len(channels.measured)])
    if system.are_states:
        return measured
    return system.track(channels.run(*(np.tile(level, (system.warmup, 1)) for level in (measured, inputs))))[0]


def operating_point(
    structure: Structure, system: System, channels: Channels, levels: Array, state: Array | None, inputs: Array | None
) -> Linearised:
    """The point that is given, completed from the mean `levels` of the measured channels and the inputs."""
    held = levels[len(channels.measured) :] if inputs is None else inputs
    if state is not None:
        return Linearised(structure, state, held, False)
    typical = typical_state(system, channels, levels)
    steady = system.equilibrium(held, typical)
    if steady is None and inputs is not None:
        raise InputError(f"The model has no steady state near its data under the inputs {held.tolist()}. Give a state.")
    return Linearised(structure, typical if steady is None else steady, held, steady is not None)
