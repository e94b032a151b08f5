"""How some settings do on the model, and on the plants that the data allows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from certidyn.control.loop import outside
from certidyn.control.pid.loops import Loops, Transients
from certidyn.control.pid.settings import Settings
from certidyn.data.arrays import Array
from certidyn.guarantees.interval import Interval


@dataclass(frozen=True, eq=False)
class Trial:
    """Each interval has its value on the model. The `peak` of the sensitivity is infinite for an unstable loop.

    The gain may rise by the factor `gain_margin` or fall to `lower_gain_margin`; `phase_margin` is in degrees, and
    `delay_margin` in the log's unit. Each end of an interval holds at the fit's confidence level.

    `load_error` is the integral of the absolute error after a unit step at the plant's input, or the lasting error
    without integral action. `noise` is the standard deviation of the input that the sensor's noise causes. The loop is
    stable on `stable` of the `drawn` plants.

    The loop's gain on the model falls through 1 at `crossover`, in cycles per unit of time. `exposure` is its gain
    around the worst resonance that could hide in the log; below 1, none can make it unstable.
    """

    name: str
    settings: Settings
    peak: Interval
    gain_margin: Interval
    lower_gain_margin: Interval
    phase_margin: Interval
    delay_margin: Interval
    load_error: float
    noise: float
    stable: int
    drawn: int
    crossover: float = 0.0
    exposure: float = 0.0

    @classmethod
    def of(cls, name: str, settings: Settings, loops: Loops, confidence: float) -> Self:
        dt, has_integral = loops.model.dt, math.isfinite(settings.ti)
        controller = settings.response(loops.frequencies, dt)
        peaks, on_model = loops.closed(controller, has_integral).peaks, loops.alone.closed(controller)
        is_stable = np.isfinite(peaks)
        margins = np.where(is_stable[:, None], loops.margins(controller) * [1, 1, 1, dt], [1, 1, 0, 0])
        peak, rise, fall, phase, delay = (interval_over(values, confidence) for values in (peaks, *margins.T))
        return cls(
            name,
            settings,
            peak=peak,
            gain_margin=rise,
            lower_gain_margin=fall,
            phase_margin=phase,
            delay_margin=delay,
            load_error=load_error(settings, loops) if is_stable[0] else math.inf,
            noise=float(loops.actuator_noise(on_model)) if is_stable[0] else math.inf,
            stable=int(is_stable[1:].sum()),
            drawn=len(peaks) - 1,
            crossover=loops.gain_crossover(controller) / (2 * math.pi * dt),
            exposure=float(on_model.exposure[0]),
        )

    @property
    def is_stable(self) -> bool:
        """Whether the loop is stable on the model and on every plant drawn."""
        return self.stable == self.drawn and bool(np.isfinite(self.peak.value))


def load_error(settings: Settings, loops: Loops) -> float:
    dt, has_integral = loops.model.dt, math.isfinite(settings.ti)
    transients = Transients.of(loops, loops.crossover(settings.response(loops.frequencies, dt)))
    error = float(transients.load_errors(settings.response(transients.frequencies, dt), has_integral))
    return error * dt if has_integral else error


def interval_over(values: Array, confidence: float) -> Interval:
    """From a figure on the model and then on each drawn plant."""
    ranked, spare = np.sort(values), outside(len(values) - 1, confidence)
    return Interval(values[0], min(ranked[spare], values[0]), max(ranked[-1 - spare], values[0]))
