"""The structure for a linear model of measured states."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_flag, as_floats, as_matrix, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.estimation.structure import Regression
from certidyn.regression.constraints import Constraint, as_constraint
from certidyn.regression.layout import CONSTANT, Layout
from certidyn.systems.lagged import lagged_terms
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import check_size, require_states


@dataclass(frozen=True, eq=False, init=False)
class Linear(Regression):
    """x[t+1] = A x[t] + B u[t] + offset + w[t], for a log whose states are measured.

    Entries given in `A` or `B` are known, and NaN marks those to estimate. `offset=False` fixes the offset at zero.
    A `constraint`, such as `Sparse(3)`, applies to the unknown part of [A B].
    """

    needs_states = True

    A: Array | None
    B: Array | None
    offset: bool
    constraint: Constraint | None

    def __init__(
        self, A: ArrayLike | None = None, B: ArrayLike | None = None, *, offset: bool = True, constraint: object = None
    ) -> None:
        A, B = (None if given is None else as_floats(given, name) for name, given in (("A", A), ("B", B)))
        assign(self, A=A, B=B, offset=as_flag(offset, "offset"), constraint=as_constraint(constraint))

    linear_in = "states"

    @property
    def is_streamable(self) -> bool:
        return self.constraint is None

    @property
    def input_count(self) -> int | None:
        return None if self.B is None else self.B.shape[1] if self.B.ndim == 2 else 1

    def describe(self) -> str:
        return "linear state model" + ("" if self.A is None and self.B is None else " with known entries")

    def layout(self, channels: Channels) -> Layout:
        if self.constraint is not None:  # fit takes it off first
            raise InputError("Only fit applies a constraint. Leave it out here; the bound would be the same.")
        require_states(channels, "Linear", "ARX")
        size, inputs = len(channels.measured), len(channels.inputs)
        check_size(size + inputs + self.offset, size)
        free = _free_layout(channels.measured, channels.inputs, self.offset)
        if self.A is None and self.B is None:
            return free
        known = free.known.copy()
        for name, given, kind, width in (("A", self.A, "measured", size), ("B", self.B, "input", inputs)):
            if given is not None:
                known[:, free.positions(kind)] = as_matrix(given, name, size, width, nan=True)
        if not np.isnan(known).any():
            raise InputError("Every coefficient is given as known. Mark those to estimate with NaN.")
        return replace(free, known=known)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> LinearSystem:
        A, B = (coefficients[:, layout.positions(kind)] for kind in ("measured", "input"))
        return LinearSystem(A, B, offset=coefficients[:, 0] if self.offset else 0, noise_cov=noise_cov, dt=channels.dt)


@lru_cache(8)
def _free_layout(states: tuple[str, ...], inputs: tuple[str, ...], offset: bool) -> Layout:
    """Repeated fits share one layout, and with it all that is derived from it."""
    terms = [CONSTANT] * offset + lagged_terms("measured", states, [range(1, 2)] * len(states), lead=1)
    terms += lagged_terms("input", inputs, [range(1, 2)] * len(inputs), lead=1)
    return Layout(tuple(terms), states, np.full((len(states), len(terms)), np.nan), 1, target_time="[t+1]")
