"""The structure for a linear model of measured states."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats, as_matrix, assign
from certidyn.data.errors import InputError
from certidyn.data.savable import savable
from certidyn.data.trajectory import Channels
from certidyn.families.lagged import lagged_terms
from certidyn.families.linear_system import LinearSystem
from certidyn.families.structure import Regression, check_size, require_states
from certidyn.regression.constraints import Constraint, as_constraint
from certidyn.regression.layout import CONSTANT, Layout


@savable
@dataclass(frozen=True, eq=False, init=False)
class Linear(Regression):
    """x[t+1] = A x[t] + B u[t] + offset + w[t], for a log whose states are measured.

    Entries given in `A` or `B` are known, and NaN marks those to estimate. `offset=False` fixes the offset at zero.
    A `constraint`, such as `Sparse(3)`, applies to the unknown part of [A B].
    """

    A: Array | None
    B: Array | None
    offset: bool
    constraint: Constraint | None

    def __init__(
        self, A: ArrayLike | None = None, B: ArrayLike | None = None, *, offset: bool = True, constraint: object = None
    ) -> None:
        A, B = (None if given is None else as_floats(given, name) for name, given in (("A", A), ("B", B)))
        assign(self, A=A, B=B, offset=bool(offset), constraint=as_constraint(constraint))

    def describe(self) -> str:
        return "linear state model" + ("" if self.A is None and self.B is None else " with known entries")

    def layout(self, channels: Channels) -> Layout:
        if self.constraint is not None:  # fit takes it off first
            raise InputError("Only fit applies a constraint. Leave it out here; the bound would be the same.")
        require_states(channels, "Linear", "ARX")
        size, inputs = len(channels.measured), len(channels.inputs)
        check_size(size + inputs + self.offset, size)
        known = [np.full((size, int(self.offset)), np.nan)]
        for name, given, width in (("A", self.A, size), ("B", self.B, inputs)):
            known.append(
                np.full((size, width), np.nan) if given is None else as_matrix(given, name, size, width, nan=True)
            )
        if not np.isnan(np.hstack(known)).any():
            raise InputError("Every coefficient is given as known. Mark those to estimate with NaN.")
        terms = lagged_terms("measured", channels.measured, [range(1, 2)] * size, lead=1)
        terms += lagged_terms("input", channels.inputs, [range(1, 2)] * inputs, lead=1)
        return Layout(
            (CONSTANT,) * self.offset + tuple(terms),
            channels.measured,
            np.hstack(known),
            1,
            target_time="[t+1]",
        )

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> LinearSystem:
        A, B = (coefficients[:, layout.positions(kind)] for kind in ("measured", "input"))
        return LinearSystem(A, B, offset=coefficients[:, 0] if self.offset else 0, noise_cov=noise_cov, dt=channels.dt)
