"""A faulty actuator and a moving gain, as rivals of the linear model that was fitted to the commands."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.faults.diagnosis import other_causes, rivals_of
from certidyn.estimation.faults.rivals import DECISIVE, PLAUSIBLE, InputRivals, has_two_levels
from certidyn.estimation.faults.trial import Trial
from certidyn.estimation.feedback import feedback_in
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.symptoms import Symptom
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.guarantees.uncertainty import Rivals
from certidyn.systems.actuator import Actuator, behind
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure

Fitter = Callable[[Structure | None, Sequence[Trajectory], Options], Result]
MOST_ROUNDS = 3  # of finding the fault under one plant, and the plant behind that fault
END_WEIGHT = 0.15  # of each rival at an end of the range that the data leaves, beside 1 for the fit itself
SIMULATES = 0.8  # the ratio of free-run errors that is clearly better


def takes_actuator(structure: Structure | None) -> bool:
    """Whether the form is left to the data."""
    return structure is None or (isinstance(structure, TransferFunction) and structure.poles is None)


def with_actuator(
    linear: Result, structure: Structure | None, runs: Sequence[Trajectory], fit: Fitter, options: Options
) -> Result:
    """The plant behind a faulty actuator if that explains the log better, and else the `linear` fit."""
    if not isinstance(linear.system, LinearSystem) or linear.uncertainty is None or linear.decimation > 1:
        return linear
    search, trial = _Search(structure, runs, fit, options), Trial(linear.system, runs, runs)
    rivals = rivals_of(trial)
    if suspects := [(own, actuator) for own in rivals if (actuator := own.best_actuator())]:
        own, actuator = max(suspects, key=lambda pair: pair[0].linear - pair[0].tried[pair[1]])
        with suppress(InputError):  # the fault leaves the input too little to fit
            if (found := search.confirmed(own, actuator)) is not None:
                return found
    symptoms = other_causes(rivals)
    moved = [_scaled(runs, one, side) for one in symptoms if one.code == "moving gain" for side in (-0.5, 0.5)]
    result = search.widened(linear, moved)
    return replace(_with_source(result, runs, symptoms), notes=(*result.notes, *_two_levels(runs)))


@dataclass(frozen=True, eq=False)
class _Search:
    structure: Structure | None
    runs: Sequence[Trajectory]
    fit: Fitter
    options: Options

    def confirmed(self, first: InputRivals, actuator: Actuator) -> Result | None:
        """Fit the plant and the fault in turn. The fault must win under the plant's own disturbance, and as a whole.

        Where the checks reject even that model, a likelihood is not enough, and it must also simulate clearly better.
        """
        for remaining in reversed(range(MOST_ROUNDS)):
            driven = behind(actuator, self.runs)
            result = self._fitted(self.structure, driven)
            if not isinstance(result.system, LinearSystem) or result.uncertainty is None:
                return None
            trial = Trial(result.system, self.runs, driven)
            if not trial.is_possible or trial.gain_over(first.trial) < DECISIVE / 2:
                return None
            rivals = InputRivals(trial, first.index)
            best = rivals.best_actuator(actuator)
            if best is None:
                return None
            if not remaining or rivals.gain(best, actuator) < PLAUSIBLE / 2:
                break
            actuator = best
        if rivals.evidence(actuator) < DECISIVE:
            return None
        is_rejected = any(check.biases and not check.passed for check in result.certificate.checks)
        if is_rejected and free_run_error(result.system, driven) > SIMULATES * free_run_error(
            first.trial.system, self.runs
        ):
            return None
        result = self.widened(result, [behind(other, self.runs) for other in rivals.plausible(actuator)])
        symptom = Symptom(actuator.kind, self.runs[0].input_names[actuator.index], actuator.size)
        return replace(_with_source(result, self.runs, (symptom,)), actuator=actuator)

    def widened(self, result: Result, others: Sequence[Sequence[Trajectory]]) -> Result:
        """A result whose intervals allow for the fits of its form to other versions of the inputs."""
        members = [result.uncertainty]
        for runs in others:
            with suppress(InputError):
                members.append(self._fitted(result.structure, runs).uncertainty)
        kept = tuple(one for one in members if one is not None)
        if len(kept) < 2:
            return result
        weights = np.append(1, np.full(len(kept) - 1, END_WEIGHT))
        return replace(result.approximate, rivals=Rivals(kept, weights, result.certificate.confidence))

    def _fitted(self, structure: Structure | None, runs: Sequence[Trajectory]) -> Result:
        feedback_in(runs, logged=self.runs)
        return self.fit(structure, runs, self.options)


def _with_source(result: Result, runs: Sequence[Trajectory], symptoms: tuple[Symptom, ...]) -> Result:
    if not isinstance(result.source, Source):
        return result
    return replace(result, source=replace(result.source, runs=tuple(runs), symptoms=symptoms))


def _scaled(runs: Sequence[Trajectory], moving: Symptom, time: float) -> list[Trajectory]:
    """The runs whose fit has the gain of one moment, which is counted from the middle as a share of the log."""
    factors = np.where(np.array(runs[0].input_names) == moving.channel, max(1 + time * moving.size, 0.1), 1)
    centre = np.nanmean(runs[0].drive, axis=0)
    return [unchecked(run, inputs=centre + (run.inputs - centre) / factors) for run in runs]


def _two_levels(runs: Sequence[Trajectory]) -> list[Note]:
    names = runs[0].channels.manipulated
    signals = (np.concatenate([run.drive[:, index] for run in runs]) for index in range(len(names)))
    if not (plain := [name for name, signal in zip(names, signals, strict=True) if has_two_levels(signal)]):
        return []
    text = (
        f"{', '.join(plain)} took only two levels, so stiction, backlash, a dead zone or saturation would pass for a "
        "lower gain, and a rate limit for a lag. Steps of several sizes in both directions would show them."
    )
    return [Note("two levels", text)]
