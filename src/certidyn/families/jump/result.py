"""The results of bilinear and jump fits, which say more than the common result."""

from dataclasses import dataclass, replace
from functools import cached_property, singledispatch

from certidyn.data.savable import savable
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number, paragraph, span, table
from certidyn.estimation.results.verdict import Verdict
from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.jump.structure import Jump
from certidyn.families.jump.system import JumpSystem
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.interval import Interval
from certidyn.systems.modes import Label
from certidyn.systems.structure import Structure


@savable
@dataclass(frozen=True, eq=False, repr=False)
class BilinearResult(Result):
    """A fit of `Bilinear`."""

    system: BilinearSystem

    def details(self) -> list[list[str]]:
        if self.certificate.grade == "none":
            return []
        middle = [sum(self.operating_range[name]) / 2 for name in self.channels.inputs]
        limit = self.system.largest_strength(input_mean=middle)
        text = f"it is mean-square stable under white inputs of standard deviation below {number(limit, 3)}."
        lead = "With the inputs at the middle of their range, "
        return [["Stability of the estimate", paragraph(lead + (text if limit else "it is unstable."))]]


@savable
@dataclass(frozen=True, eq=False, repr=False)
class JumpResult(Result):
    """A fit of `Jump`. The bounds on all modes and on the transition matrix hold at once."""

    system: JumpSystem

    @property
    def modes(self) -> dict[Label, Certificate]:
        """The certificate of each mode, by its label."""
        return dict(zip(self.system.modes, self.certificate.blocks, strict=True))

    @property
    def transition(self) -> Interval:
        """The chance that mode j follows mode i, with its bounds."""
        if self.certificate.transition is None:
            raise AttributeError("This result was built without counting the switches between modes.")
        return self.certificate.transition

    @cached_property
    def verdict(self) -> Verdict:
        verdict, names = super().verdict, self.certificate.undetermined
        if not names or self.certificate.grade == "none":
            return verdict
        finding = f"Mode {', '.join(names)} is undetermined. The verdict and the radius are about the other modes only."
        return replace(verdict, findings=(finding, *verdict.findings))

    def details(self) -> list[list[str]]:
        system, names, bounds = self.system, self.certificate.layout.blocks, self.certificate.transition
        modes = [["", "long-run share", "largest pole", "bound", "radius"]]
        for (label, block), share in zip(self.modes.items(), system.stationary_distribution, strict=True):
            pole = "undetermined" if block.grade == "none" else number(system.in_mode(label).spectral_radius)
            modes.append([str(label), f"{share:.1%}", pole, block.grade, number(block.radius, 3)])
        sections = [["Modes", *table(modes)]]
        if bounds is None:
            return sections
        switches = [["", "value", f"{self.certificate.confidence * 100:g}% interval"]] + [
            [f"{first} -> {then}", number(bounds.value[i, j]), span(bounds.low[i, j], bounds.high[i, j])]
            for i, first in enumerate(names)
            for j, then in enumerate(names)
        ]
        lines = [
            "Transition probabilities",
            *table(switches, 26),
            f"  Mixing time: {number(system.mixing_time())} samples",
        ]
        if not self.certificate.undetermined:
            radius = system.mean_square_radius()
            lines.append(f"  Mean-square radius of the estimate: {number(radius, 5)} ({'un' * (radius >= 1)}stable)")
        return [*sections, lines]


@singledispatch
def result_class(structure: Structure) -> type[Result]:
    """The kind of result that a least-squares fit of a structure returns."""
    return Result


result_class.register(Bilinear, lambda structure: BilinearResult)
result_class.register(Jump, lambda structure: JumpResult)
