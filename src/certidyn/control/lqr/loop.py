"""A gain on a model's state, with its observer and integrators, as a law that is closed around plants."""

from collections.abc import Sequence

import numpy as np

from certidyn.control import spectrum
from certidyn.control.loop import ClosedLoop, Feedback, Plants
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent

POINTS_PER_DELAY = 4  # even frequencies for each sample of delay around the loop


def gain_loop(
    model: LinearSystem,
    K: Array,
    tracked: Array,
    others: Sequence[LinearSystem] = (),
    remainder: Remainder | None = None,
) -> ClosedLoop:
    """u = -K [x; q] on a `model`, where x is the measured state or its prediction and q sums the `tracked` errors.

    The frequencies serve the `others` too, so that the loop may be taken `around` them.
    """
    core, moved = model.core, len(K)
    delays = [plant.taps.depths[:moved].max() for plant in (model, *others)]
    count = 128 + POINTS_PER_DELAY * min(moved, 2) * (delays[0] + max(delays))
    parts = [spectrum.frequency_grid(model, others), np.linspace(0, np.pi, count)[1:]]
    if core.K is not None:  # an observer that follows a sinusoid has sharp poles of its own
        parts += spectrum.around_resonances(np.linalg.eigvals(core.A - core.K @ core.C))
    plants = Plants(model, [model], np.unique(np.concatenate(parts)), moved, remainder, model.are_states)
    return ClosedLoop(plants, _feedback(model, K, tracked, plants.frequencies))


def _feedback(model: LinearSystem, K: Array, tracked: Array, frequencies: Array) -> Feedback:
    """The observer takes the inputs too, so the law is first written as `on_inputs` u + `on_measured` y = 0."""
    core, taps, moved = model.core, model.taps, len(K)
    gain, integral = np.split(K, [model.state_size], axis=1)
    summed = integral @ np.eye(model.output_size)[tracked] / np.expm1(1j * frequencies)[:, None, None]
    sums = spectrum.difference(frequencies) ** len(tracked)
    if core.K is None:
        return Feedback(gain + summed, sums)
    drives = np.hstack([core.K, core.B - core.K @ core.D])
    seen, clearing = resolvent(core.A - core.K @ core.C, drives, gain[:, taps.own], frequencies)
    on_measured, on_taps = np.split(seen, [model.output_size], axis=2)
    on_inputs, late = np.eye(moved) + taps.response(on_taps, frequencies)[..., :moved], np.exp(-1j * frequencies)
    for source in np.flatnonzero(taps.depths[:moved]):
        by_lag = gain.T[taps.stored[taps.slots[0] == source]]
        on_inputs[..., source] += (late * np.polynomial.polynomial.polyval(late, by_lag)).T
    return Feedback(np.linalg.solve(on_inputs, on_measured + summed), np.linalg.det(on_inputs) * clearing * sums)
