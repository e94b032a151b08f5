"""The outlook of an approximate fit, from the information that the coming input gives about its own model."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance, as_signal
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.result import Design
from certidyn.experiment.information.probe import Probe, Prober, Progress, operating_state
from certidyn.experiment.information.rehearsal import channels_of, rehearsal_rows, rehearsed, stopping_reach, time_scale
from certidyn.experiment.information.rig import Rig, static_feedback
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.plan.outlook import Outlook
from certidyn.experiment.plan.sources import APPROXIMATE, NEVER, Z_90, advice, input_ranges
from certidyn.systems.linear_system import LinearSystem
from certidyn.theory.lower_bounds import divergence

MOST_FORMS, DRAWS = 5, 4
FEWEST_ROWS, MOST_ROWS = 4000, 50_000  # of the run whose information is worked out
SETTLED = 60  # time scales, after which the start of a run no longer shows in its information
NOT_EXCITED = Note("not excited", "This input does not determine what the tolerance is about. Use a richer one.")


@dataclass(frozen=True, eq=False)
class Informed:
    """The shortfall of a `tolerance` after any number of rows: a mean over the `progress` of forms with `weights`.

    A monitor's bounds `reach` so many standard errors.
    """

    progress: list[Progress]
    weights: Array
    tolerance: Tolerance
    confidence: float
    reach: float

    def necessary(self, rows: float) -> float:
        return math.sqrt(divergence(self.confidence) / 2) * min(one.error(rows) for one in self.progress)

    def expected(self, rows: float) -> float:
        return float(scipy.special.ndtri((1 + self.confidence) / 2)) * self._mean(rows, False)

    def certified(self, rows: float) -> float:
        return self.reach * self._mean(rows, True)

    def _mean(self, rows: float, bounded: bool) -> float:
        logs = np.log([one.error(rows, bounded=bounded) for one in self.progress])
        return float(np.exp(np.average(logs, weights=self.weights)))


def from_information(
    pilot: Result, tolerance: Tolerance, confidence: float, inputs: Any, feedback: ArrayLike | None
) -> Outlook:
    """The arguments are those of `plan`. Without `inputs` or `feedback`, the pilot's input repeats."""
    if pilot.uncertainty is None:
        return Outlook(pilot.channels, "none", (NEVER, *pilot.certificate.reasons))
    controller = _controller(pilot.channels, inputs, feedback)
    prober = Prober(pilot, tolerance, linear=controller is not None)
    notes = [APPROXIMATE, *advice(pilot.system, input_ranges(pilot).mean(axis=1))]
    if inputs is None and controller is None:
        rows = pilot.rows * pilot.decimation
        notes.insert(0, Note("more data", f"This is for more data like the pilot's, whose {rows} rows count too."))
        inputs = prober.inputs
        follow = partial(Probe.as_in_pilot, rows=pilot.rows)
    if inputs is not None or controller is not None:
        rig, signal = _experiment(prober, inputs, controller)
        if not rig.holds(prober.fit.system):
            raise InputError("The model is unstable under this experiment. Give a feedback gain that stabilises it.")
        follow, allows = partial(_played, rig, signal), rig.holds
    else:
        allows = bool  # type: ignore[assignment]
    estimates = [(weight, probe) for weight, probe in prober.estimates(MOST_FORMS) if allows(probe.system)]
    pairs = [(weight, follow(probe)) for weight, probe in estimates]
    pairs = [(weight, one) for weight, one in pairs if math.isfinite(one.rows_until(1))]
    if sum(weight for weight, _ in pairs) <= sum(weight for weight, _ in estimates) / 2:
        return Outlook(pilot.channels, "none", (NEVER, NOT_EXCITED))
    reach, weights = stopping_reach(pilot, confidence), np.array([weight for weight, _ in pairs])
    forecast = Informed([one for _, one in pairs], weights, tolerance, confidence, reach)

    def uncertainty() -> tuple[float, float]:
        """The counts scatter over the plausible systems, and with the noise's variance as the pilot shows it."""
        counts = [follow(probe).rows_until(reach) for probe in prober.draws(DRAWS, allows)]
        logs = np.log([count for count in counts if math.isfinite(count)] or [1])
        factor = math.exp(Z_90 * math.sqrt(float(logs.var()) + 2 / pilot.rows))
        return 1 / factor, factor if len(logs) > DRAWS / 2 else math.inf

    return Outlook(pilot.channels, "approximate", tuple(notes), forecast, uncertainty=uncertainty)


def from_system(
    system: LinearSystem, tolerance: Tolerance, confidence: float, inputs: Any, feedback: ArrayLike | None
) -> Outlook:
    """For a known system of outputs: the outlook of the default fit to a long simulated test."""
    channels, inputs = channels_of(system), 1.0 if inputs is None else inputs
    controller, usual = _controller(channels, inputs, feedback), np.zeros((system.input_size, 2))
    level, period = _moves(inputs, usual, len(channels.manipulated), rehearsal_rows(system), controller is None)
    pilot = rehearsed(system, Rig(channels, level, controller), period)
    outlook = from_information(pilot, tolerance, confidence, inputs, feedback)
    note = Note(
        "rehearsed",
        f"The counts are for the default fit, which on a simulated test was a {pilot.structure.describe()}.",
    )
    notes = (note,) if outlook.forecast else outlook.notes
    return replace(outlook, notes=notes, uncertainty=lambda: None)


def _controller(channels: Channels, inputs: Any, feedback: ArrayLike | None) -> LinearSystem | None:
    if isinstance(inputs, Design) and feedback is None:
        return inputs.controller if inputs.feedback is None else static_feedback(inputs.feedback, channels)
    return None if feedback is None else static_feedback(feedback, channels)


def _experiment(prober: Prober, inputs: Any, controller: Any) -> tuple[Rig, Array]:
    """The rig, and enough of the signal's moves from its level to show the rate at which they inform."""
    pilot, channels = prober.pilot, prober.pilot.channels
    rows = int(np.clip(SETTLED * time_scale(prober.fit), FEWEST_ROWS, MOST_ROWS))
    level, period = _moves(inputs, input_ranges(pilot), len(channels.manipulated), rows, controller is None)
    if prober.fit.dynamics is None:
        rows = FEWEST_ROWS // 4  # a nonlinear model may call the user's code at every row
    rows = min(len(period) * max(-(-rows // len(period)), 2), MOST_ROWS)
    rig = Rig(channels, level, controller, operating_state(prober.fit))
    return rig, np.resize(period, (rows, period.shape[1]))


def _moves(inputs: Any, ranges: Array, count: int, rows: int, is_direct: bool) -> tuple[Array, Array]:
    """The inputs at rest, and one period of the signal's moves. Of the inputs with these `ranges`, `count` can move."""
    level = ranges.mean(axis=1)
    if inputs is None or (np.ndim(inputs) == 0 and not isinstance(inputs, Design)):
        variances = np.ptp(ranges[:count], axis=1) ** 2 / 12 if inputs is None else inputs
        sizes = np.sqrt(as_covariance(variances, "inputs", count).diagonal())
        return level, np.random.default_rng(1).standard_normal((rows // 2, count)) * sizes
    period = inputs.waveform if isinstance(inputs, Design) else as_signal(inputs, "inputs")
    if not period.size or not np.isfinite(period).all() or (is_direct and period.shape[1] not in (count, len(level))):
        raise InputError(f"inputs has shape {period.shape}; it needs finite values in {count} columns.")
    start = inputs.level if isinstance(inputs, Design) else period[0] if is_direct else period.mean(axis=0)
    if is_direct:
        level[: len(start)] = start
    return level, period - start


def _played(rig: Rig, signal: Array, probe: Probe) -> Progress:
    return probe.progress(probe.sensitivities(rig.run(probe.system, signal, np.random.default_rng(0))))
