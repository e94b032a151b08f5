"""What a plan inverts, and the notes that go with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.systems.system import System

NEVER = Note("never", "No amount of such data meets a tolerance.")
APPROXIMATE = Note("approximate", "The pilot's bound is approximate, so these counts are too.")
Z_90 = 1.645


class Shortfalls(Protocol):
    """The errors after so many rows, as multiples of a tolerance, with the meanings of `Plan`."""

    def necessary(self, rows: float) -> float: ...

    def expected(self, rows: float) -> float: ...

    def certified(self, rows: float) -> float: ...


@dataclass(frozen=True, eq=False)
class Outlook:
    """Without a `forecast`, no amount of data helps and the `notes` say why.

    `uncertainty` gives the factors by which the counts may be off, and the search for them starts at `guess` rows.
    """

    channels: Channels
    grade: str
    notes: tuple[str, ...]
    forecast: Shortfalls | None = None
    uncertainty: Callable[[], tuple[float, float] | None] = lambda: None
    guess: float = 1e4

    @property
    def shortfalls(self) -> list[Callable[[float], float]]:
        """The necessary, the expected and the certified one."""
        forecast = self.forecast
        return [forecast.necessary, forecast.expected, forecast.certified] if forecast else [lambda _: math.inf] * 3


@runtime_checkable
class DestabilisedByInput(Protocol):
    """A system that a strong input makes unstable, so that one standard deviation of a white input tells the most."""

    def recommended_strength(self, *, input_mean: ArrayLike = 0.0) -> float: ...


def more_data(pilot: Result) -> Note:
    rows = pilot.rows * pilot.decimation
    return Note("more data", f"This is for more data like the pilot's, whose {rows} rows count too.")


def input_ranges(pilot: Result) -> Array:
    return np.reshape([pilot.operating_range[name] for name in pilot.channels.inputs], (-1, 2))


def advice(system: System, level: ArrayLike) -> list[str]:
    """What to say of the input's strength, where stronger inputs learn faster only up to instability."""
    if not isinstance(system, DestabilisedByInput):
        return []
    strength = system.recommended_strength(input_mean=level)
    if not strength:
        return ["No white input keeps this system mean-square stable."]
    if math.isinf(strength):
        return ["No input strength makes this system unstable, so use the largest that the rig allows."]
    return [
        f"Recommended input strength: a standard deviation of {number(strength)}, just below mean-square instability."
    ]
