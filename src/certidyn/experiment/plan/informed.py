"""The outlook of an approximate fit, from the information that the coming input gives about its rivals."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance, as_signal
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.result import Design
from certidyn.experiment.information.informed import FEWEST_ROWS, Informed, playing
from certidyn.experiment.information.probe import Probe, Prober, Progress, operating_state
from certidyn.experiment.information.rehearsal import channels_of, rehearsed
from certidyn.experiment.information.rig import Rig, static_feedback
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.plan.outlook import APPROXIMATE, NEVER, Z_90, Outlook, advice, input_ranges, more_data
from certidyn.systems.linear_system import LinearSystem

DRAWS = 4
NOT_EXCITED = Note("not excited", "This input does not determine what the tolerance is about. Use a richer one.")


def from_information(
    source: Result | LinearSystem, tolerance: Tolerance, confidence: float, inputs: Any, feedback: ArrayLike | None
) -> Outlook:
    """The arguments are those of `plan`. A known system is planned for through the default fit of a simulated test."""
    pilot, notes = source, list[str]()
    if not isinstance(pilot, Result):
        inputs = 1.0 if inputs is None else inputs
        rig, period = _experiment(pilot, inputs, feedback)
        pilot = rehearsed(pilot, rig, np.abs(period).max(axis=0))
        text = f"The counts are for the default fit, which on a simulated test was a {pilot.structure.describe()}."
        notes.append(Note("rehearsed", text))
    else:
        notes += [more_data(pilot)] if inputs is None and feedback is None else []
        notes += [APPROXIMATE, *advice(pilot.system, input_ranges(pilot).mean(axis=1))]
    if pilot.uncertainty is None:
        return Outlook(pilot.channels, "none", (NEVER, *pilot.certificate.reasons))
    prober, follow = _following(pilot, tolerance, inputs, feedback)
    if (forecast := Informed.of(prober, follow, confidence)) is None:
        return Outlook(pilot.channels, "none", (NEVER, NOT_EXCITED))

    def uncertainty() -> tuple[float, float] | None:
        """The counts scatter over the plausible systems, and with the noise's variance as the pilot shows it."""
        if pilot is not source:
            return None
        counts = [one.rows_until(forecast.reach) for one in map(follow, prober.draws(DRAWS)) if one]
        logs = np.log([count for count in counts if math.isfinite(count)] or [1])
        factor = math.exp(Z_90 * math.sqrt(float(logs.var()) + 2 / pilot.rows))
        return 1 / factor, factor if len(logs) > DRAWS / 2 else math.inf

    return Outlook(pilot.channels, "approximate", tuple(notes), forecast, uncertainty)


def _following(
    pilot: Result, tolerance: Tolerance, inputs: Any, feedback: ArrayLike | None
) -> tuple[Prober, Callable[[Probe], Progress | None]]:
    """The probes, and how the experiment informs one. Without `inputs` or `feedback`, the pilot's input repeats."""
    if inputs is None and feedback is None:
        prober = Prober(pilot, tolerance)
        if prober.inputs is None:
            return prober, partial(Probe.as_in_pilot, rows=pilot.rows)
        inputs = prober.inputs
    rig, period = _experiment(pilot, inputs, feedback)
    prober = Prober(pilot, tolerance, linear=rig.controller is not None)
    if not rig.holds(prober.fit.system):
        raise InputError("The model is unstable under this experiment. Give a feedback gain that stabilises it.")
    return prober, playing(prober, rig, period)


def _experiment(source: Result | LinearSystem, inputs: Any, feedback: ArrayLike | None) -> tuple[Rig, Array]:
    """The rig, and one period of the signal's moves from its level. A white signal varies about a pilot's middle."""
    if isinstance(source, Result):
        channels, ranges, near = source.channels, input_ranges(source), operating_state(source)
    else:
        channels, ranges, near = channels_of(source), np.zeros((source.input_size, 2)), None
    controller, level, count = None, ranges.mean(axis=1), len(channels.manipulated)
    if isinstance(inputs, Design) and feedback is None:
        controller, feedback = inputs.controller, inputs.feedback
    if feedback is not None:
        controller = static_feedback(feedback, channels)
    if inputs is None or (np.ndim(inputs) == 0 and not isinstance(inputs, Design)):
        variances = np.ptp(ranges[:count], axis=1) ** 2 / 12 if inputs is None else inputs
        sizes = np.sqrt(as_covariance(variances, "inputs", count).diagonal())
        white = np.random.default_rng(1).standard_normal((FEWEST_ROWS // 2, count))
        return Rig(channels, level, controller, near), white * sizes
    period = inputs.waveform if isinstance(inputs, Design) else as_signal(inputs, "inputs")
    is_direct = controller is None
    if not period.size or not np.isfinite(period).all() or (is_direct and period.shape[1] not in (count, len(level))):
        raise InputError(f"inputs has shape {period.shape}; it needs finite values in {count} columns.")
    start = inputs.level if isinstance(inputs, Design) else period[0] if is_direct else period.mean(axis=0)
    if is_direct:
        level[: len(start)] = start
    return Rig(channels, level, controller, near), period - start
