"""What to fit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.regression.layout import Layout, Rows
from certidyn.systems.system import System

MOST_TERMS = 2000


class Structure(Frozen, ABC):
    """A model family with its settings. It names a model's coefficients and turns them into a system."""

    @abstractmethod
    def layout(self, channels: Channels) -> Layout:
        """The terms and targets for a log with these channels."""

    @abstractmethod
    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> System:
        """The system that has these coefficients, whose residuals have the covariance `noise_cov`."""

    @abstractmethod
    def describe(self) -> str:
        """A short name for this model, with its settings."""


class Regression(Structure):
    """A structure of the form y[t] = Theta z[t] + w[t], with z[t] known before w[t].

    Fitting, certifying, monitoring and saving need nothing else of such a family.
    """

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


def require_states(channels: Channels, family: str, other: str) -> None:
    """Refuse a log of outputs, and name an `other` model that takes one."""
    if not channels.are_states:
        raise InputError(
            f"{family} models measured states, and this log holds outputs. Give the channels as states if they are the "
            f"whole state, or fit {other}."
        )


def check_size(terms: int, targets: int) -> None:
    """Refuse a regression that is too wide, before any memory is spent on it."""
    if terms + targets > MOST_TERMS:
        raise InputError(
            f"This model has {terms} terms and {targets} targets; the limit is {MOST_TERMS} together. Use fewer "
            "lags, features or channels. If time is not axis 0 of the arrays, transpose them."
        )
