"""The uncertainty of a jump model: each mode's coefficients, and the chances of switching."""

from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array, assign
from certidyn.estimation.gaussian import Gaussian
from certidyn.families.jump.system import JumpSystem
from certidyn.guarantees.uncertainty import Form
from certidyn.systems.system import System


@dataclass(frozen=True, eq=False)
class JumpGaussian(Gaussian):
    """The transition probabilities rest on so many `visits` to each mode.

    The root of a count has a standard deviation of one half whatever its size, which keeps every draw a probability.
    """

    template: JumpSystem
    visits: Array

    def after(self, growth: float) -> "JumpGaussian":
        return replace(super().after(growth), visits=growth * self.visits)

    def forms(self) -> list[Form[System]]:
        modes, roots = super().forms()[0], np.sqrt(self.visits[:, None] * self.template.transition)

        def at(point: Array) -> System:
            system, counts = modes.at(point), np.square(roots + point[modes.size :].reshape(roots.shape) / 2)
            assign(system, transition=counts / counts.sum(axis=1, keepdims=True))
            return system

        return [replace(modes, size=modes.size + roots.size, at=at)]
