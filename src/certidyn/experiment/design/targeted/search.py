"""Choose among square waves, the usual test signals and shaped periods, by trying each on a fit's rival forms."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.limits import Limits, room
from certidyn.experiment.design.nonlinear import safe_share
from certidyn.experiment.design.result import Design
from certidyn.experiment.design.subject import model_notes
from certidyn.experiment.design.targeted import candidates
from certidyn.experiment.design.targeted.shaped import shaped
from certidyn.experiment.design.targeted.trial import NEVER, Trials, Tried
from certidyn.experiment.information.informed import Informed, playing, stopping_reach
from certidyn.experiment.information.probe import Probe, Prober, operating_state
from certidyn.experiment.information.rehearsal import time_scale
from certidyn.experiment.information.rig import Rig
from certidyn.experiment.monitor.goal import rows_needed
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.signals import prbs
from certidyn.systems.linear_system import LinearSystem

DRAWS = 10  # systems whose responses must keep the limits too
FEWEST_SCALES, MOST_SCALES = 32, 128  # time scales over which signals are tried, for a large model and for a small one
FEWEST_ROWS, MOST_ROWS = 256, 2**16
MOST_SHAPED, MOST_SHAPED_VALUES = 1024, 2 * 10**5  # values in a period, and sensitivities to all of them
MOST_PROPOSED = 10**6  # rows of a test whose duration was not given
WORTHWHILE = 0.05  # by which a shaped signal must lower the score, since a plain one is easier to play and to read
OUT_OF_REACH = 1e-9  # a tolerance under which the error at the end of a test decides
USUAL_GOAL = Tolerance(response=0.05)


@dataclass(frozen=True, eq=False)
class Search:
    """The design for a `pilot` fit. Without a `tolerance` it is for the response, and uses any duration in full.

    The signal moves the inputs, or acts through a `controller`: a static `feedback` gain, or else one whose set points
    it is. The test is centred on the pilot's inputs if the `limits` do not say otherwise.
    """

    pilot: Result
    tolerance: Tolerance | None
    limits: Limits
    controller: LinearSystem | None
    feedback: Array | None
    broadband: float

    def design(self) -> Design:
        if self.pilot.uncertainty is None or not self._probes:
            return self._blind()
        trials, count = self._trials(), len(self._sizes)
        square = candidates.best_square(trials)
        usual = {
            "white noise": candidates.white_noise(trials),
            "PRBS": candidates.best_prbs(trials, self.scale),
            "step test": candidates.step_test(trials),
        }
        if (own := self._pilots_signal) is not None:
            usual["pilot's input"] = candidates.replayed(trials, own[:, :count], balanced=self._ramps)
        plain = min([square, *usual.values()], key=lambda one: one.score)
        options = [plain, *self._shaped(trials, square, plain.rows)]
        best = min(options, key=lambda one: one.score + WORTHWHILE * (one is not plain))
        best = min([best, *usual.values()], key=lambda one: one.rows)
        moves = best.moves
        if self.controller is None:
            moves = moves * safe_share(self.pilot, self.limits, self.rig.level, moves)
        if math.isinf(best.rows) or (forecast := self._forecast(moves)) is None:
            raise InputError(
                f"No signal within these limits determines the model well enough for {self._goal.describe()}. Widen "
                "the band or the limits, or allow a longer duration."
            )
        return self._described(moves, {name: one.rows / best.rows for name, one in usual.items()}, forecast)

    @cached_property
    def linear(self) -> Result:
        return self.pilot.linearise()

    @cached_property
    def rig(self) -> Rig:
        """It rests on the operating point. A plant that integrates rests only on the inputs that balance it."""
        channels, system, count = self.pilot.channels, self._system, len(self.pilot.channels.manipulated)
        rig = Rig(channels, self._means[len(channels.measured) :].copy(), self.controller)
        if self.limits.operating_point is not None:
            rig.level[:count] = self.limits.operating_point
        if self._ramps and np.isfinite(system.slope).all():
            rig.level[:count] -= np.linalg.lstsq(system.slope[:, :count] * system.dt, rig.resting(system)[1])[0]
        if not (room(self.limits.inputs, rig.level[:count]) > 0).all():
            raise InputError(
                f"The plant rests on the inputs {rig.level[:count].round(6).tolist()}, which are not inside the limits "
                f"{self.limits.inputs.tolist()}. Widen the limits, or give an operating_point within them."
            )
        return rig

    @cached_property
    def scale(self) -> float:
        """The time that the plant, or its loop, takes to respond, in samples."""
        return self._prober.time_scale(self.rig) if self.pilot.uncertainty else time_scale(self._system)

    @property
    def _goal(self) -> Tolerance:
        return self.tolerance or USUAL_GOAL

    @property
    def _system(self) -> LinearSystem:
        assert isinstance(self.linear.system, LinearSystem)
        return self.linear.system

    @property
    def _ramps(self) -> bool:
        return bool(self._system.slope.any())

    @cached_property
    def _means(self) -> Array:
        return np.array(self.pilot.source.means or [sum(ends) / 2 for ends in self.pilot.operating_range.values()])

    @cached_property
    def _centre(self) -> Array:
        """The measurements and the manipulated inputs at rest. Where the plant integrates, it is as in the pilot."""
        system, outputs = self._system, len(self.pilot.channels.measured)
        shift = np.nan_to_num(system.gain, posinf=0, neginf=0) @ (self.rig.level - self._means[outputs:])
        wanders = system.slope.any(axis=1) | (system.disturbance_size > 0)
        measured = np.where(wanders, self._means[:outputs] + shift, self.rig.resting(system)[0])
        return np.append(measured, self.rig.level[: len(self.limits.inputs)])

    @cached_property
    def _allowed(self) -> Limits:
        return replace(self.limits, operating_point=self.rig.level[: len(self.limits.inputs)])

    @cached_property
    def _sizes(self) -> Array:
        """About how far each signal may move."""
        if self.controller is None or self.feedback is not None:
            return self._allowed.amplitude
        return np.array([np.ptp(self.pilot.operating_range[name]) or 1.0 for name in self.pilot.channels.measured])

    @cached_property
    def _prober(self) -> Prober:
        goal = self._goal
        if self.tolerance is None and self.limits.steps:
            goal = Tolerance(response=OUT_OF_REACH)
        return Prober(self.pilot, goal, linear=True)

    @cached_property
    def _probes(self) -> list[Probe]:
        probes = [probe for probe in self._prober.estimates if self.rig.holds(probe.system)]
        runs_away = (
            not probes
            if self.controller
            else self.linear.dynamics and self.linear.dynamics.typical.stability == "unstable"
        )
        if runs_away:
            raise InputError(
                f"The {'model' if self.controller is None else 'closed loop'} has a pole of modulus "
                f"{np.abs(self.rig.poles(self._system)).max(initial=0):.6g}, so a test would run away. Give the "
                "controller that holds it, or a feedback gain K for which u = signal - K y is stable."
            )
        return probes

    def _trials(self) -> Trials:
        limits, scales = self.limits, int(np.clip(16 * self._prober.affordable, FEWEST_SCALES, MOST_SCALES))
        lowest = 4 / limits.band[1] if limits.band else 0
        ramp = limits.hold * np.max(self._allowed.amplitude / limits.rate)
        wanted = max(scales * self.scale, FEWEST_ROWS, scales * limits.hold, 4 * lowest, 16 * ramp)
        rows = int(min(wanted, limits.steps or math.inf, max(MOST_ROWS, 8 * limits.hold)))
        reach = stopping_reach(self.pilot, self.pilot.certificate.confidence)
        drawn = [system for system in self.linear.sample(DRAWS, rng=0) if self.rig.holds(system)]
        return Trials(self._probes, drawn, self.rig, self._allowed, self._centre, self._sizes, rows, reach)

    def _shaped(self, trials: Trials, start: Tried, rows: float) -> list[Tried]:
        """Periods from about the `rows` of the test down, by factors of 3."""
        unit, found = math.lcm(self.limits.hold, trials.block), []
        most = min(MOST_SHAPED_VALUES // sum(one.informing[..., 0].size for one in trials.pulses), MOST_SHAPED)
        turns = np.abs(np.angle(self.rig.poles(self._system) if self.controller is None else np.ones(1)))
        longest = np.pi / 4 / max(turns.max(initial=0), 1e-9)  # a resonance needs some eight values in each cycle
        for period in min(trials.rows, 1.5 * rows) / np.array([1, 3, 9]):
            hold = unit * max(int(min(period / max(most, 1) + unit, longest) / unit), 1)
            count = 2 * int(min(period / hold, 8 * most) / 2)
            if count >= 4 * len(self._sizes) and start.moves.any():
                moves = shaped(trials, start.moves, count, hold, self.broadband)
                found += [] if moves is None else [trials.tried(moves)]
        return found

    @property
    def _pilots_signal(self) -> Array | None:
        runs, count = self._prober.runs, len(self._sizes)
        if self.controller is None:
            return self._prober.lookalike
        setpoints = [run.setpoints for run in runs if run.setpoints is not None and run.setpoints.shape[1] == count]
        if self.feedback is not None or not setpoints:
            return None
        signal = np.vstack(setpoints)
        return np.asarray(signal[np.isfinite(signal).all(axis=1)])

    def _forecast(self, moves: Array) -> Informed | None:
        """As `plan` makes it, so a nonlinear model counts as it is wherever no controller runs."""
        prober, rig = self._prober, self.rig
        if self.controller is None and self.pilot.dynamics is None:
            prober, rig = Prober(self.pilot, prober.tolerance), replace(rig, near=operating_state(self.pilot))
        return Informed.of(prober, playing(prober, rig, moves), self.pilot.certificate.confidence)

    def _described(self, moves: Array, speedup: dict[str, float], forecast: Informed) -> Design:
        steps, notes, goal = self.limits.steps, [], self._goal
        if self.tolerance is None and steps:
            share = min(forecast.certified(steps) * OUT_OF_REACH, 1)
            goal, rows = Tolerance(response=float(f"{share:.2g}") or 1e-300), float(steps)
        else:
            rows = min(rows_needed(forecast.certified, 1e4), NEVER)
        if steps and rows > steps:
            notes.append(
                Note("too short", f"The duration is too short: the goal needs {rows / steps:.2g} times as long.")
            )
        if self.controller is None and self._ramps:
            notes.append(
                Note("balance", "The plant integrates, so the signal moves about the inputs that hold it still.")
            )
        if self.controller is None and self._prober.runs and self._prober.runs[0].setpoints is not None:
            notes.append(
                Note(
                    "open loop",
                    "The pilot ran under a controller, and this signal is for the open loop. To keep the controller "
                    "running and move its set point, give it as controller.",
                )
            )
        notes.append(Note("rest", "Start logging while the plant is still at rest, before the first move."))
        steps = steps or math.ceil(min(max(rows, len(moves) / 2), MOST_PROPOSED))
        return self._design(moves, steps, notes, speedup, goal.describe(), math.ceil(rows))

    def _blind(self) -> Design:
        """For a pilot that does not determine the model: a PRBS that is slow enough for the fitted one."""
        limits, signals = self.limits, len(self.limits.inputs)
        if self.controller is not None or limits.band or np.isfinite(limits.outputs).any():
            raise InputError(
                "The pilot does not determine the model, so it cannot be designed for under feedback, a band or "
                f"output_limits. {' '.join(self.pilot.certificate.reasons)}"
            )
        longest = (limits.steps or 8 * self.pilot.rows) / (32 * signals)
        hold = limits.hold * max(int(min(self.scale / 2, longest) / limits.hold), 1)
        half = prbs(32 * signals, signals, limits=(-1, 1)) * self._sizes
        note = Note(
            "undetermined",
            "The pilot does not determine the model or its stability, so this is a PRBS. Design again from its log.",
        )
        values = limits.slewed(np.repeat(np.vstack([half, -half]), hold // limits.hold, axis=0))
        return self._design(np.repeat(values, limits.hold, axis=0), limits.steps, [note], {}, "", None)

    def _design(
        self, moves: Array, steps: int | None, notes: list[Any], speedup: dict[str, float], goal: str, rows: int | None
    ) -> Design:
        channels, outputs = self.pilot.channels, len(self.pilot.channels.measured)
        measured, level = self._centre[:outputs], self._centre[outputs:]
        names = channels.manipulated
        if self.feedback is not None:
            level = level + self.feedback @ measured
        elif self.controller is not None:
            level, names = measured, tuple(f"{name} set point" for name in channels.measured)
        return Design(
            waveform=level + moves if self.controller else np.clip(level + moves, *self.limits.inputs.T),
            level=level,
            feedback=self.feedback,
            criterion="tolerance",
            information=1 / rows if rows else 0.0,
            achieved=1 / rows if rows else 0.0,
            gap=math.inf,
            speedup=speedup,
            channels=replace(channels, inputs=names, disturbances=()),
            steps=steps,
            notes=(*model_notes(self.linear), *notes),
            goal=goal,
            samples=rows,
            controller=None if self.feedback is not None else self.controller,
        )
