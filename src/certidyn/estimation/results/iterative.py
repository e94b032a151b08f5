"""The result of a fit that iterates."""

from dataclasses import dataclass, field

import numpy as np

from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section, Table
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval
from certidyn.regression.solvers.descent import Convergence
from certidyn.systems.parameters import Parameter


@dataclass(frozen=True, eq=False, repr=False)
class IterativeResult(Result):
    """A result with the record of its `convergence`. A fit that has not converged has the grade "none".

    `fitted` holds the named parameters, if the model has any.
    """

    convergence: Convergence = field(kw_only=True)
    fitted: tuple[Parameter, ...] = ()

    @property
    def converged(self) -> bool:
        return self.convergence.converged

    @property
    def parameters(self) -> dict[str, Interval]:
        """Each named parameter with its interval. The intervals hold all at once, and keep within the bounds."""
        bounds, intervals = self.certificate.intervals, {}
        ends = zip(bounds.low[0], bounds.high[0], strict=True)
        for one in self.fitted:
            low, high = np.clip(next(ends), one.low, one.high) if one.is_free else (one.value, one.value)
            intervals[one.name] = Interval(*map(np.float64, (one.value, low, high)))  # type: ignore[arg-type]
        return intervals

    @property
    def equations_heading(self) -> str:
        """What the certificate's rows are, as equations; nothing where they are named parameters."""
        if self.fitted:
            return ""
        outside = getattr(self.structure, "form", "") == "outside"
        return f"Equations, with phi left out: it acts on {'all but the inputs' if outside else 'each right side'}"

    def family_sections(self) -> list[Section]:
        count = self.convergence.iterations
        ending = f"{'Converged' if self.converged else 'Not converged'} after {count} iteration{'s' * (count != 1)}"
        sections = [Section("convergence", "", lead=ending)]
        if self.fitted:
            header = ["", "value", f"{self.certificate.confidence * 100:g}% interval, {self.certificate.grade}"]
            rows = [
                [one.name, number(one.value), span(float(bounds.low), float(bounds.high)) if one.is_free else "known"]
                for one, bounds in zip(self.fitted, self.parameters.values(), strict=True)
            ]
            sections.append(Section("parameters", "Parameters", [Table(rows, header, most=None)]))
        return sections


def unconverged(convergence: Convergence, limit: int, by_gradient: bool) -> str:
    """Why a fit has no bound, and the cure."""
    if by_gradient and (convergence.iterations < limit or convergence.losses[-1] > convergence.losses[0]):
        return "Gradient descent diverges. Lower the learning rate, or use the default method."
    cure = "Raise the iterations, or use the default method." if by_gradient else "Raise the iterations."
    if not by_gradient and convergence.iterations < limit:
        cure = "It stalled short of a minimum: check the model's form, and any guesses and bounds."
    return f"The fit has not converged after {convergence.iterations} iterations. {cure}"
