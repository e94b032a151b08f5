"""What to fit."""

from abc import ABC, abstractmethod
from typing import ClassVar

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.regression.layout import Layout
from certidyn.systems.system import System

MOST_TERMS = 2000


class Structure(Frozen, ABC):
    """A model family with its settings. It names a model's coefficients and turns them into a system."""

    needs_states: ClassVar[bool] = False  # whether the whole state must be measured
    skips_readings: ClassVar[bool] = False  # whether it fits at the inputs' rate where only some rows have a reading
    can_saturate: ClassVar[bool] = False  # whether it models outputs that stay at a limit

    @property
    def kept(self) -> tuple[str, ...]:
        """The fields of a fitted system that its coefficients do not set, such as a prior for the initial state."""
        return ()

    @property
    def is_streamable(self) -> bool:
        """Whether it is fitted by plain least squares, which never needs all rows at once."""
        return False

    @property
    def takes_band(self) -> bool:
        """Whether its fit can count only the frequencies in `options.band`.

        It must if the band `is_stated`. Any other band is the one that the inputs excite, and is only advice.
        """
        return False

    @property
    def is_rate_free(self) -> bool:
        """Whether its settings and parameters mean the same at any sample time."""
        return False

    def is_complete(self, channels: Channels) -> bool:
        """Whether a regression has no lags or terms left to choose."""
        return True

    def for_streaming(self) -> "Structure":
        """This structure, with any open choice that would rule out streaming made the other way."""
        return self

    @abstractmethod
    def layout(self, channels: Channels) -> Layout:
        """The terms and targets for a log with these channels."""

    @abstractmethod
    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> System:
        """The system that has these coefficients, whose residuals have the covariance `noise_cov`."""

    @abstractmethod
    def describe(self) -> str:
        """A short name for this model, with its settings."""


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
