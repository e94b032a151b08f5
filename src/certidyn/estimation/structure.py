"""The structures that are regressions, which is what streaming and proofs need."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.regression.layout import Layout, Rows
from certidyn.systems.structure import Structure
from certidyn.systems.system import System


class Regression(Structure):
    """A structure of the form y[t] = Theta z[t] + w[t], with z[t] known before w[t].

    Fitting, certifying, monitoring and saving need nothing else of such a family. One whose terms are only
    lagged channels is `linear_in` the "states" or the "outputs".
    """

    linear_in: ClassVar[Literal["states", "outputs"] | None] = None

    @property
    def is_streamable(self) -> bool:
        return True

    @property
    def takes_band(self) -> bool:
        return self.linear_in is not None and self.is_streamable

    def with_lags(self, lags: int) -> Self:
        """This structure with any open lags set to this many, and an open delay to one sample."""
        return self

    @property
    def call(self) -> str:
        """How a user states this form."""
        return f"{type(self).__name__}() (--model {type(self).__name__.lower()})"

    @property
    def input_count(self) -> int | None:
        """The number of inputs, if the settings imply it."""
        return None

    @property
    def result_type(self) -> type[Result]:
        """The kind of result that a least-squares fit returns."""
        return Result

    def bind(self, runs: Sequence[Trajectory]) -> Self:
        """This structure with any settings that it reads off the data, such as the labels of the modes."""
        return self

    @property
    def objection(self) -> str:
        """A sentence that says why no theorem covers this structure, as when the data chose its terms; or nothing."""
        return ""

    def with_blocks(self, system: System, switches: Array, noise_covs: Array) -> System:
        """The system with what blocks of rows add: the sum of `Rows.switches`, and each block's noise covariance."""
        return system

    def rows(self, layout: Layout, measured: Array, inputs: Array, modes: Array | None) -> Rows:
        """One row for each sample after the first `layout.history`, with NaN wherever a value is missing.

        This fills in the constant, the lagged channels and the targets. A family with features adds those.
        """
        from certidyn.regression.kernels import copy_lagged

        count = max(len(measured) - layout.history, 0)
        table = np.empty((layout.width, count)).T
        table[:, : layout.has_constant] = 1
        for signal, picks in zip((measured, inputs), layout.lagged_columns, strict=True):
            if count and len(picks):
                copy_lagged(signal, picks, table.T)
        return Rows(table)
