"""A faulty actuator and a moving gain, as rivals of the linear model that was fitted to the commands."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.faults.diagnosis import other_causes, rivals_of, routine_causes
from certidyn.estimation.faults.rivals import DECISIVE, PLAUSIBLE, InputRivals, has_two_levels
from certidyn.estimation.faults.trial import Trial, tried_rows
from certidyn.estimation.feedback import feedback_in, is_closed_loop
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.symptoms import Symptom
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.guarantees.uncertainty import Rivals
from certidyn.selection.in_band import resonances
from certidyn.selection.refusal import unexcited_inputs
from certidyn.systems.actuator import Actuator, behind
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure

Fitter = Callable[[Structure | None, Sequence[Trajectory], Options], Result]
MOST_ROUNDS = 3  # of finding the fault under one plant, and the plant behind that fault
END_WEIGHT = 0.15  # of each rival that the data leaves, beside 1 for the fit itself
TELL_APART = "Small and large steps in both directions, away from the resting level, would."
WORSE = 1.4  # in deviance for each row, which doubles the one-step errors
BLOWS = 0.01  # of the rows
SIMULATES = 0.8  # the ratio of free-run errors that is clearly better


def takes_actuator(structure: Structure | None) -> bool:
    """Whether the form is left to the data."""
    return structure is None or (isinstance(structure, TransferFunction) and structure.poles is None)


def with_actuator(
    linear: Result, structure: Structure | None, runs: Sequence[Trajectory], fit: Fitter, options: Options
) -> Result:
    """The plant behind a faulty actuator if that explains the log decisively better, and else the `linear` fit.

    A fault that is merely plausible, and a gain that moves, widen that fit's intervals.
    """
    if unexcited_inputs(runs):  # the fit has not found the plant
        return _with_source(linear, runs, routine_causes(runs))
    is_struck = _are_blows(runs) and resonances(linear)  # a hammer's force is measured, and passes no actuator
    if not isinstance(linear.system, LinearSystem) or linear.uncertainty is None or linear.decimation > 1 or is_struck:
        return _with_source(linear, runs, ())
    tried = tried_rows(runs)
    trial, explored = _sharpest(linear, tried)
    search, rivals, others = _Search(runs, tried, fit, options), rivals_of(trial), []
    with suppress(InputError):  # the fault leaves the input too little to fit
        if (suspect := search.suspect(structure or explored, rivals)) is not None:
            if suspect.is_decisive and (found := search.confirmed(suspect, linear, structure)) is not None:
                return found
            others.append(suspect.result)
    symptoms = other_causes(rivals)
    moved = [_scaled(tried, one, side) for one in symptoms if one.code == "moving gain" for side in (-0.5, 0.5)]
    result = _widened(linear, [*others, *search.fits(linear.structure, moved)])
    return replace(_with_source(result, runs, symptoms), notes=(*result.notes, *_two_levels(runs)))


def _are_blows(runs: Sequence[Trajectory]) -> bool:
    """Whether the power of each input lies in a few rows."""
    drive = max(runs, key=len).drive
    powers = np.nan_to_num(drive - drive.mean(axis=0)) ** 2
    return bool(np.all(powers.sum(axis=0) ** 2 < BLOWS * len(drive) * np.square(powers).sum(axis=0)))


def _sharpest(linear: Result, runs: Sequence[Trajectory]) -> tuple[Trial, Structure | None]:
    """The trial under the transfer function, with that family, unless the fit that beat it predicts far better.

    A black box blurs the edge of a dead time, and its errors there hide a fault or pass for a rate limit.
    """
    assert isinstance(linear.system, LinearSystem)
    own = Trial(linear.system, runs, runs)
    system = linear.source.transfer_function if isinstance(linear.source, Source) else None
    if system is None:
        return own, None
    if system is linear.system:
        return own, TransferFunction()
    other = Trial(system, runs, runs)
    is_sharper = (
        other.is_possible and own.is_possible and other.gain_over(own) > -WORSE * min(linear.rows, sum(map(len, runs)))
    )
    return (other, TransferFunction()) if is_sharper else (own, None)


class _Suspect(NamedTuple):
    """An `actuator` with the `result` for the plant behind it, and its `rivals` under that plant."""

    actuator: Actuator
    result: Result
    rivals: InputRivals
    is_decisive: bool


@dataclass(frozen=True, eq=False)
class _Search:
    """Faults are sought on the `tried` rows, and the plant behind the one that is found is fitted to all the `runs`."""

    runs: Sequence[Trajectory]
    tried: Sequence[Trajectory]
    fit: Fitter
    options: Options

    def suspect(self, structure: Structure | None, rivals: list[InputRivals]) -> _Suspect | None:
        """Fit the fault and the plant in turn. It must win under the plant's own disturbance, and as a whole."""
        if not (found := [(own, actuator) for own in rivals if (actuator := own.best_actuator)]):
            return None
        own, actuator = max(found, key=lambda pair: pair[0].linear - pair[0].tried[pair[1]])
        trial = own.trial
        for remaining in reversed(range(MOST_ROUNDS)):
            driven = behind(actuator, self.tried)
            result = self._fitted(structure, driven)
            if (later := self._trial(result, driven)) is None or (gain := later.gain_over(trial)) < PLAUSIBLE:
                return None
            own = InputRivals(later, own.index, actuator)
            best = own.best_actuator or actuator
            if not remaining or own.gain(best, actuator) < PLAUSIBLE / 2:
                break
            actuator = best
        evidence, margin = min(own.evidence(actuator), 2 * gain), own.margin(actuator)
        if evidence < PLAUSIBLE or margin < -PLAUSIBLE:
            return None
        return _Suspect(actuator, result, own, evidence > DECISIVE and margin > PLAUSIBLE)

    def confirmed(self, suspect: _Suspect, linear: Result, structure: Structure | None) -> Result | None:
        """Where the checks reject even this model, a likelihood is not enough: it must also simulate clearly better."""
        actuator, result, rivals, _ = suspect
        driven = behind(actuator, self.runs)
        if self.tried is not self.runs or _is_rejected(result):
            result = self._fitted(structure, driven)
        if _is_rejected(result) or _is_rejected(suspect.result):
            most = SIMULATES * free_run_error(linear.system, self.runs)
            if result.uncertainty is None or free_run_error(result.system, driven) > most:
                return None
        ends = [behind(other, self.tried) for other in rivals.plausible(actuator)]
        result = _widened(result, self.fits(result.structure, ends))
        symptom = Symptom(actuator.kind, self.runs[0].input_names[actuator.index], actuator.size)
        notes = [*result.notes]
        # Under feedback a valve jumps so often that the search may miss its timing, and find only how far it trails.
        may_stick = actuator.kind == "backlash" and is_closed_loop(self.runs)
        if alike := rivals.alike(actuator) or (["stiction"] if may_stick else []):
            text = f"These moves cannot tell {actuator.kind} from {' or '.join(alike)}. {TELL_APART}"
            notes.append(Note("alike faults", text))
        return replace(_with_source(result, self.runs, (symptom,)), actuator=actuator, notes=tuple(notes))

    def fits(self, structure: Structure, versions: Sequence[Sequence[Trajectory]]) -> list[Result]:
        """The fit of one form to each version of the runs that allows it."""
        results = []
        for runs in versions:
            with suppress(InputError):
                results.append(self._fitted(structure, runs))
        return results

    def _trial(self, result: Result, driven: Sequence[Trajectory]) -> Trial | None:
        if not isinstance(result.system, LinearSystem) or result.uncertainty is None:
            return None
        return trial if (trial := Trial(result.system, self.tried, driven)).is_possible else None

    def _fitted(self, structure: Structure | None, runs: Sequence[Trajectory]) -> Result:
        feedback_in(runs, logged=self.runs)
        return self.fit(structure, runs, self.options)


def _is_rejected(result: Result) -> bool:
    return any(check.biases and not check.passed for check in result.certificate.checks)


def _widened(result: Result, others: Sequence[Result]) -> Result:
    """A result whose intervals allow for some others."""
    members = tuple(one.uncertainty for one in (result, *others) if one.uncertainty is not None)
    if len(members) < 2:
        return result
    weights = np.append(1, np.full(len(members) - 1, END_WEIGHT))
    return replace(result.approximate, rivals=Rivals(members, weights, result.certificate.confidence))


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
