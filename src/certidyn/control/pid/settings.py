"""The settings of a PID controller, in the forms that control systems ask for."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError

FILTER_RATIO = 20  # td over the filter's time: the most that is tuned
USUAL_RATIO = 10  # what many control systems fix it at


@dataclass(frozen=True)
class Settings:
    """kp (1 + 1 / (ti s) + td s / (1 + filter_time s)), in the log's units. Without an integral, ti is infinite.

    The measurement first passes through 1 / (1 + measurement_filter s).
    """

    kp: float
    ti: float = math.inf
    td: float = 0.0
    filter_time: float = 0.0
    measurement_filter: float = 0.0

    @classmethod
    def of(cls, values: ArrayLike, dt: float) -> Self:
        """A user's kp, and as many of ti, td and the times of the two filters as are given."""
        given = as_floats(values, "present").ravel()
        kp, ti, td, filter_time, smoothing = np.append(given[:5], [0, math.inf, 0, 0, 0][len(given) :]).tolist()
        are_times = all(0 <= time < math.inf for time in (td, filter_time, smoothing))
        if len(given) > 5 or not (kp and math.isfinite(kp) and ti > 0 and are_times):
            raise InputError(
                f"The present settings are {given.tolist()}. Give kp, and then as many of ti, td, the derivative's "
                "filter and the measurement's filter as the controller has, in the ideal form. kp is not 0, and ti is "
                "above 0, or inf for no integral."
            )
        filter_time = max(filter_time or td / USUAL_RATIO, dt / 2) if td else 0.0
        return cls(kp, ti, td, filter_time, max(smoothing, dt / 2) if smoothing else 0.0)

    @property
    def kind(self) -> str:
        return "P" + "I" * math.isfinite(self.ti) + "D" * bool(self.td)

    @property
    def ki(self) -> float:
        return self.kp / self.ti + 0.0

    @property
    def kd(self) -> float:
        return self.kp * self.td + 0.0

    @property
    def series(self) -> tuple[float, float, float] | None:
        """The k, ti and td of the same controller as k (1 + 1 / (ti s)) (1 + td s) / (1 + filter_time s), if any."""
        if math.isinf(self.ti):
            return self.kp, self.ti, self.td + self.filter_time
        total, product = self.ti + self.filter_time, self.ti * (self.td + self.filter_time)
        if total**2 < 4 * product:
            return None
        ti = (total + math.sqrt(total**2 - 4 * product)) / 2
        return self.kp * ti / self.ti, ti, product / ti

    def response(self, frequencies: Array, dt: float) -> Array:
        """The sampled controller's response at frequencies in radians per sample."""
        rate = tustin(frequencies) / dt
        unfiltered = self.kp + self.ki / rate + self.kd * rate / (1 + self.filter_time * rate)
        return np.asarray(unfiltered / (1 + self.measurement_filter * rate))


def tustin(frequencies: Array) -> Array:
    """What the trapezoidal rule puts in the place of s, with time in samples."""
    return np.asarray(2j * np.tan(frequencies / 2))
