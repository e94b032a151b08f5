"""The result of a bilinear fit, with the input strength that keeps it stable."""

from dataclasses import dataclass

from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section, Text
from certidyn.estimation.results.text import number
from certidyn.families.bilinear.system import BilinearSystem


@dataclass(frozen=True, eq=False, repr=False)
class BilinearResult(Result):
    """A fit of `Bilinear`."""

    system: BilinearSystem

    def family_sections(self) -> list[Section]:
        if self.certificate.grade == "none":
            return []
        middle = [sum(self.operating_range[name]) / 2 for name in self.channels.inputs]
        limit = self.system.largest_strength(input_mean=middle)
        text = f"it is mean-square stable under white inputs of standard deviation below {number(limit, 3)}."
        lead = "With the inputs at the middle of their range, "
        return [
            Section("stability", "Stability of the estimate", [Text(lead + (text if limit else "it is unstable."))])
        ]
