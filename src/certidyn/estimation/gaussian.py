"""The uncertainty of one structure whose coefficients have a Gaussian error."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.guarantees.approximate import ORTHOGONAL_RUN, Spread, student_stretch
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.regression.layout import Layout
from certidyn.systems.structure import Structure
from certidyn.systems.system import System


@dataclass(frozen=True, eq=False)
class Gaussian(Uncertainty[System]):
    """The systems of `structure` whose coefficients follow `spreads`, one for each block of the `layout`.

    Every draw takes its noise covariance and the fields that `structure.kept` names from the fitted `template`.
    """

    structure: Structure
    layout: Layout
    channels: Channels
    template: System
    spreads: tuple[Spread, ...]
    confidence: float
    most_level: ClassVar[float] = 0.9

    def system(self, coefficients: Array) -> System:
        """The system that has these coefficients."""
        system = self.structure.system(self.layout, coefficients, self.template.noise_cov, self.channels)
        system.keep(**{name: getattr(self.template, name) for name in self.structure.kept})
        return system

    def forms(self) -> list[Form[System]]:
        laws = [spread.wider_law for spread in self.spreads]
        ends = np.cumsum([0, *(law.size for law in laws)])

        def at(point: Array) -> System:
            blocks = [
                spread.estimate + law.errors(point[first:last])
                for spread, law, first, last in zip(self.spreads, laws, ends, ends[1:], strict=False)
            ]
            return self.system(np.array(blocks) if self.layout.blocks else blocks[0])

        return [Form(1.0, int(ends[-1]), at, min(law.freedom for law in laws))]

    def after(self, growth: float) -> Self:
        return replace(self, spreads=tuple(spread.scaled(1 / math.sqrt(growth)) for spread in self.spreads))

    @property
    def freedom(self) -> int:
        return min(spread.freedom for spread in self.spreads)

    @cached_property
    def ensembles(self) -> list[list[System]]:
        """The draws that bound the coefficients: those of the classical law, and those of the robust one."""
        if self.layout.blocks:
            return super().ensembles
        spread, ensembles = self.spreads[0], []
        for errors, freedom in spread.fixed_draws:
            stretched = errors[:ORTHOGONAL_RUN] * student_stretch(freedom, self.confidence, self._level)
            ensembles.append([self.system(spread.estimate + error) for error in (*stretched, *-stretched)])
        return ensembles
