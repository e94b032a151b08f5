"""The result of a jump fit, with its modes and their transitions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Block, Section, Table, Text
from certidyn.estimation.results.text import number, span
from certidyn.estimation.results.verdict import Verdict
from certidyn.families.jump.system import JumpSystem
from certidyn.families.jump.uncertainty import JumpGaussian
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.interval import Interval
from certidyn.systems.modes import Label


@dataclass(frozen=True, eq=False, repr=False)
class JumpResult(Result):
    """A fit of `Jump`. The bounds on all modes and on the transition matrix hold at once."""

    system: JumpSystem

    @property
    def modes(self) -> dict[Label, Certificate]:  # type: ignore[override]
        """The certificate of each mode, by its label."""
        return dict(zip(self.system.modes, self.certificate.blocks, strict=True))

    @property
    def transition(self) -> Interval:
        """The chance that mode j follows mode i, with its bounds."""
        if self.certificate.transition is None:
            raise AttributeError("This result was built without counting the switches between modes.")
        return self.certificate.transition

    def _gaussian(self, spreads: tuple[Spread, ...], confidence: float) -> JumpGaussian:
        known = (self.structure, self.certificate.layout, self.channels, self.system, spreads, confidence)
        return JumpGaussian(*known, visits=self._visits(spreads))

    def _visits(self, spreads: tuple[Spread, ...]) -> Array:
        """How many steps out of each mode the transition probabilities rest on."""
        return np.array([float(spread.freedom) for spread in spreads])

    @cached_property
    def verdict(self) -> Verdict:
        verdict, names = super().verdict, self.certificate.undetermined
        if not names or self.certificate.grade == "none":
            return verdict
        finding = f"Mode {', '.join(names)} is undetermined. The verdict and the radius are about the other modes only."
        return replace(verdict, findings=(Note("undetermined mode", finding), *verdict.findings))

    def family_sections(self) -> list[Section]:
        system, names, bounds = self.system, self.certificate.layout.blocks, self.certificate.transition
        modes = []
        for (label, block), share in zip(self.modes.items(), system.stationary_distribution, strict=True):
            pole = "undetermined" if block.grade == "none" else number(system.in_mode(label).spectral_radius)
            modes.append([str(label), f"{share:.1%}", pole, block.grade, number(block.radius, 3)])
        sections = [
            Section("modes", "Modes", [Table(modes, ["", "long-run share", "largest pole", "bound", "radius"])])
        ]
        if bounds is None:
            return sections
        switches = [
            [f"{first} -> {then}", number(bounds.value[i, j]), span(bounds.low[i, j], bounds.high[i, j])]
            for i, first in enumerate(names)
            for j, then in enumerate(names)
        ]
        blocks: list[Block] = [
            Table(switches, ["", "value", f"{self.certificate.confidence * 100:g}% interval"], most=25),
            Text(f"Mixing time: {number(system.mixing_time())} samples"),
        ]
        if not self.certificate.undetermined:
            radius = system.mean_square_radius()
            stability = "stable" if radius < 1 else "unstable"
            blocks.append(Text(f"Mean-square radius of the estimate: {number(radius, 5)} ({stability})"))
        return [*sections, Section("transitions", "Transition probabilities", blocks)]
