"""Any regression structure, with a constraint on its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from certidyn.data.arrays import Array, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.structure import Regression
from certidyn.regression.constraints import Constraint, as_constraint
from certidyn.regression.layout import Layout
from certidyn.systems.structure import Structure
from certidyn.systems.system import System


@dataclass(frozen=True, eq=False)
class Constrained(Structure):
    """The model `structure`, such as ARX or Features, with a `constraint` on its unknown coefficients.

    The offset is never constrained. A level left open, as in `Sparse()`, is chosen by validation in time order.
    """

    structure: Regression
    constraint: Constraint

    def __post_init__(self) -> None:
        if not isinstance(self.structure, Regression) or self.constraint is None:
            raise InputError(
                f"Got {type(self.structure).__name__} and {self.constraint!r}; Constrained needs a regression such as "
                "ARX(4, 4, 1), and a constraint such as Sparse(3)."
            )
        if getattr(self.structure, "constraint", None) is not None:
            raise InputError("This structure has a constraint already, and only one can apply.")
        assign(self, constraint=as_constraint(self.constraint))

    @property
    def needs_states(self) -> bool:  # type: ignore[override]
        return self.structure.needs_states

    def describe(self) -> str:
        return f"{self.structure.describe()} under {self.constraint!r}"

    def bind(self, runs: Sequence[Trajectory]) -> Self:
        return replace(self, structure=self.structure.bind(runs))

    def layout(self, channels: Channels) -> Layout:
        layout = self.structure.layout(channels)
        if layout.blocks:
            raise InputError("A constraint cannot be put on a model with modes. Fit each mode's rows on their own.")
        if len(layout.groups) > 1 and not self.constraint.is_entrywise:
            raise InputError(
                f"{self.constraint!r} needs the same unknown entries in every equation. Give whole columns as known."
            )
        return layout

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> System:
        return self.structure.system(layout, coefficients, noise_cov, channels)
