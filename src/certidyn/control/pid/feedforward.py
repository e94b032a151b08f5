"""Feedforward from a measured disturbance, through a dead time and a lead-lag filter."""

from dataclasses import dataclass

import numpy as np

from certidyn.control import spectrum
from certidyn.control.pid.loops import Loops
from certidyn.control.pid.settings import tustin
from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem

MOST_KICK = 4.0  # lead over lag: how many times its last value the input may first move


@dataclass(frozen=True)
class Feedforward:
    """Adds gain exp(-delay s) (1 + lead s) / (1 + lag s) times a disturbance to the input, in the log's units."""

    gain: float
    lead: float
    lag: float
    delay: float


NO_FEEDFORWARD = Feedforward(0.0, 0.0, 0.0, 0.0)


def design_feedforward(loops: Loops, controller: Array, load: LinearSystem) -> Feedforward:
    """The filter with the least squared error after a step that acts through `load`, with the feedback in place.

    Its gain cancels the lasting effect. There is none if the disturbance integrates where the input does not.
    """
    frequencies, plant, dt = loops.frequencies, loops.response, load.dt
    effect, rate = spectrum.plant_response(load, frequencies, reads_first=False)[0][:, 0, 0], tustin(frequencies)
    if np.sum(load.poles == 1) != np.sum(loops.model.poles == 1):
        return NO_FEEDFORWARD
    gain = float(-(effect[0] / plant[0]).real)
    spare = max((load.dead_time - loops.model.dead_time).item() / dt, 0)
    weight = np.abs(1 / ((1 + controller * plant) * spectrum.difference(frequencies))) ** 2
    choices = np.unique(np.linspace(0, spare, 9).round()), np.geomspace(0.5, 100 / frequencies[loops.ultimate], 50)
    delays, lags = (one.ravel() for one in np.meshgrid(*choices))
    lagged = gain * plant * np.exp(-1j * np.outer(delays, frequencies)) / (1 + lags[:, None] * rate)
    left, per_lead = effect + lagged, lagged * rate

    def product(first: Array, second: Array) -> Array:
        return spectrum.mean_over(frequencies, weight * (first * second.conj()).real)

    leads = (-product(left, per_lead) / (product(per_lead, per_lead) + 1e-300)).clip(0, MOST_KICK * lags)
    left += leads[:, None] * per_lead
    best = np.argmin(product(left, left))
    return Feedforward(gain, float(leads[best] * dt), float(lags[best] * dt), float(delays[best] * dt))
