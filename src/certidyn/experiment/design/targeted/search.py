"""Choose among square waves, the usual test signals and polished periods, by trying each on the plausible systems."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.limits import Limits, room
from certidyn.experiment.design.result import Design
from certidyn.experiment.design.targeted import candidates
from certidyn.experiment.design.targeted.polish import polished
from certidyn.experiment.design.targeted.trial import Trials, Tried
from certidyn.experiment.information.probe import Probe, Prober
from certidyn.experiment.information.rehearsal import slowest_decay, stopping_reach, time_scale
from certidyn.experiment.information.rig import Rig
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.signals import prbs
from certidyn.systems.linear_system import LinearSystem

FEWEST_DRAWS, DRAWS, RIVAL_DRAWS = 2, 4, 10
MOST_NEIGHBOURS, LINEARISING_COST = 160, 4  # systems over all draws, and how many a nonlinear one counts as
FIRST_SCALES, LAST_SCALES = 24, 128  # time scales over which signals are tried, for a short test and for a long one
FEWEST_ROWS, MOST_ROWS = 256, 2**16
USUAL_VALUES, MOST_VALUES = 2 * 10**6, 4 * 10**7  # in the pulse responses of all draws
MOST_POLISHED = 512  # values in half a period
MOST_PROPOSED = 10**6  # rows of a test whose duration was not given
WORTHWHILE = 0.05  # by which a polished signal must lower the score, since a plain one is easier to play and to read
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
        trials = self._trials(self._tried_rows(), self._probes)
        squares = candidates.best_squares(trials)
        usual = {
            "white noise": candidates.white_noise(trials),
            "PRBS": candidates.best_prbs(trials, self.scale),
            "step test": candidates.step_test(trials),
        }
        if (own := self._pilots_signal) is not None:
            usual["pilot's input"] = candidates.replayed(trials, own, balanced=self._ramps)
        best = min([*squares, *usual.values()], key=lambda one: one.score)
        best = min(
            [best, *self._polished(trials, min(squares, key=lambda one: one.score), best.rows)],
            key=lambda one: one.score + WORTHWHILE * (one is not best),
        )
        best = min([best, *usual.values()], key=lambda one: one.rows)
        if math.isinf(best.rows):
            raise InputError(
                f"No signal within these limits determines the model well enough for {self._goal.describe()}. Widen "
                "the band or the limits, or allow a longer duration."
            )
        times = {name: one.rows for name, one in usual.items()}
        if own is None and (rows := self._pilots_time(trials)) is not None:
            times["pilot's input"] = rows
        return self._described(best, {name: rows / best.rows for name, rows in times.items()}, trials)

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
        if self.controller is None:
            return time_scale(self.linear)
        return slowest_decay(self.rig.poles(self._system)) + float(self._system.dead_time.max()) / self._system.dt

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
            goal = Tolerance(response=1e-9)  # out of reach, so that the error at the end decides
        return Prober(self.pilot, goal, linear=True)

    @cached_property
    def _probes(self) -> list[Probe]:
        size = self._prober.forms[0].size
        values = size * len(self._sizes) * len(self.pilot.channels.measured) * self._horizon(FIRST_SCALES)
        neighbours = MOST_NEIGHBOURS // (1 if self.pilot.dynamics else LINEARISING_COST)
        most = RIVAL_DRAWS if len(self._prober.forms) > 1 else DRAWS
        count = int(np.clip(min(USUAL_VALUES // values, neighbours // size), FEWEST_DRAWS, most))
        probes = self._prober.draws(count, self.rig.holds)
        if len(probes) < count:  # some draws grow, or lack the tolerance's quantities
            probes += [probe for _, probe in self._prober.estimates(2) if self.rig.holds(probe.system)]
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

    def _horizon(self, scales: float) -> int:
        """The rows over which signals are tried."""
        limits = self.limits
        lowest = 4 / limits.band[1] if limits.band else 0
        wanted = max(min(scales, LAST_SCALES) * self.scale, FEWEST_ROWS, scales * limits.hold, 4 * lowest)
        return int(min(wanted, limits.steps or math.inf, max(MOST_ROWS, 8 * limits.hold)))

    def _tried_rows(self) -> int:
        """A longer period serves only a test that is long enough to play it, which a quick trial shows."""
        short, long = self._horizon(FIRST_SCALES), self._horizon(LAST_SCALES)
        if long < 1.5 * short or (self.tolerance is None and self.limits.steps):
            return long
        needed = candidates.best_squares(self._trials(short, self._probes[:2]), refined=False)[0].rows
        return int(np.clip(3 * needed, short, long))

    def _trials(self, rows: int, probes: list[Probe]) -> Trials:
        each = probes[0].predictor.form.size * len(self._sizes) * len(self.pilot.channels.measured)
        if each * FEWEST_ROWS > MOST_VALUES:
            raise InputError(
                f"A design for this model needs {each * FEWEST_ROWS:.1e} values; the limit is {MOST_VALUES:.0e}. Use "
                "fewer channels or a lower order."
            )
        rows = min(rows, MOST_VALUES // each)
        probes = probes[:: math.ceil(len(probes) * each * rows / MOST_VALUES)]
        reach = stopping_reach(self.pilot, self.pilot.certificate.confidence)
        return Trials(probes, self.rig, self._allowed, self._centre, self._sizes, rows, reach)

    def _polished(self, trials: Trials, start: Tried, rows: float) -> list[Tried]:
        """Periods from about the `rows` of the test down, by factors of 3."""
        unit, found = self.limits.hold, []
        half = min(trials.rows, 1.5 * rows) / 2
        turns = np.abs(np.angle(self.rig.poles(self._system) if self.controller is None else np.ones(1)))
        for _ in range(3):
            # A resonance needs some eight values in each of its cycles.
            hold = unit * max(
                int(min(half / MOST_POLISHED + unit, np.pi / 4 / max(turns.max(initial=0), 1e-9)) / unit), 1
            )
            count = min(int(half / hold), 8 * MOST_POLISHED)
            if count >= 2 * len(self._sizes) and start.moves.any():
                moves = polished(trials, start.moves, count, hold, self.broadband)
                found += [] if moves is None else [trials.tried(moves)]
            half /= 3
        return found

    @property
    def _pilots_signal(self) -> Array | None:
        runs, count = self._prober.runs, len(self._sizes)
        if self.controller is None:
            return None if (inputs := self._prober.inputs) is None else inputs[:, :count]
        setpoints = [run.setpoints for run in runs if run.setpoints is not None and run.setpoints.shape[1] == count]
        if self.feedback is not None or not setpoints:
            return None
        signal = np.vstack(setpoints)
        return np.asarray(signal[np.isfinite(signal).all(axis=1)])

    def _pilots_time(self, trials: Trials) -> float | None:
        """For a pilot whose input is not at hand: the time that its bounds imply, at the size that is allowed."""
        if self.controller is not None or self.limits.band or np.isfinite(self.limits.outputs).any():
            return None
        swings = np.array([np.ptp(self.pilot.operating_range[name]) for name in self.pilot.channels.manipulated]) / 2
        counts = [one.probe.as_in_pilot(self.pilot.rows).rows_until(trials.reach) for one in trials.pulses]
        return float(np.exp(np.log(counts).mean()) * np.mean(np.square(swings / self._sizes)))

    def _described(self, best: Tried, speedup: dict[str, float], trials: Trials) -> Design:
        steps, notes, goal, rows = self.limits.steps, [], self._goal, best.rows
        if self.tolerance is None and steps:
            errors = np.log([one.error(steps, bounded=True) for one in best.progress])
            share = min(math.exp(np.median(errors)) * trials.reach * 1e-9, 1)
            goal, rows = Tolerance(response=float(f"{share:.2g}") or 1e-300), steps
        elif steps and rows > steps:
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
        steps = steps or math.ceil(min(max(rows, len(best.moves) / 2), MOST_PROPOSED))
        return self._design(best.moves, steps, notes, speedup, goal.describe(), math.ceil(rows))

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
        return self._design(np.repeat(np.vstack([half, -half]), hold, axis=0), limits.steps, [note], {}, "", None)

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
        if self.pilot.decimation > 1:
            text = f"The model's sample time, and so the signal's, is {self.pilot.decimation} rows of the pilot log."
            notes.append(Note("decimated", text))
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
            notes=(*with_code(self.linear.notes, "linearised"), *notes),
            goal=goal,
            samples=rows,
            controller=None if self.feedback is not None else self.controller,
        )
