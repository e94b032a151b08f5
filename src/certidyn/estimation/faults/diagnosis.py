"""The causes that a log and a model of it show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.gaps import filled, stretches
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.control_law import law_of_moves
from certidyn.estimation.faults.order import out_of_order
from certidyn.estimation.faults.rail import rails
from certidyn.estimation.faults.rivals import InputRivals
from certidyn.estimation.faults.routine import routine_stiction
from certidyn.estimation.faults.trial import Trial, tried_rows
from certidyn.estimation.feedback import is_controlled, with_readings
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.rounding import is_coarse
from certidyn.estimation.screening.informative import is_single_loop
from certidyn.estimation.symptoms import Symptom, first_rows, is_transposed, wrapped
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

FEWEST_ROWS, MOST_ROWS, MOST_SEARCHED_ROWS = 60, 5000, 50_000
MOST_PAIRS = 12  # of an input and an output; a wider log is not searched
LEAST_CHANGE = 0.1  # of a gain over the log, that is worth a finding


def symptoms_in(system: System, runs: Sequence[Trajectory], known: Sequence[Symptom] | None) -> tuple[Symptom, ...]:
    """The faults of a log, or else the causes of a linear system's misfit, unless those are `known` already."""
    if faults := faults_of_log(system, runs):
        return tuple(faults)
    if not isinstance(system, LinearSystem):
        return ()
    # Under a controller, two set points would pass for rails.
    if not is_controlled(runs) and (run := _longest(runs)) is not None and (found := rails(system, run)):
        return tuple(found)
    if known is not None:
        return tuple(known)
    tried = tried_rows(runs)
    return other_causes(rivals_of(Trial(system, tried, tried)))


def faults_of_log(system: System, runs: Sequence[Trajectory]) -> list[Symptom]:
    """Those that no model can make up for."""
    if is_transposed(runs):
        return [Symptom("transposed")]
    found = wrapped(max(runs, key=len)[:MOST_SEARCHED_ROWS])
    if found or (run := _longest(runs)) is None:
        return found
    if found := _controllers(with_readings(max(runs, key=len))[:MOST_ROWS]):
        return found
    # A controller's later moves do explain the measurements, and coarse rounding may hide the controller.
    may_be_controlled = is_controlled(runs) or any(map(is_coarse, run.drive.T))
    if may_be_controlled:
        return []
    # Sparse readings are searched at their own rate, since filling them in would pass for evidence.
    unexplained, slow = min(free_run_error(system, [run[:MOST_ROWS]]), 1) ** 2, filled(with_readings(run))[0]
    found = out_of_order(slow[:MOST_ROWS], unexplained) if len(slow) >= FEWEST_ROWS else []
    return [replace(one, size=one.size * run.rows_per_reading) for one in found]


def rivals_of(trial: Trial) -> list[InputRivals]:
    """Those of each manipulated input that moves."""
    channels = trial.runs[0].channels
    if not 0 < len(channels.inputs) * len(channels.measured) <= MOST_PAIRS or not trial.is_possible:
        return []
    commands = np.hstack([stretch.commands for stretch in trial.stretches])[: len(channels.manipulated)]
    return [InputRivals(trial, index) for index, signal in enumerate(commands) if signal.min() < signal.max()]


def routine_causes(runs: Sequence[Trajectory]) -> tuple[Symptom, ...]:
    """What the routine operation of a single loop shows without a model of its plant."""
    actuator = routine_stiction(tried_rows(runs)) if is_single_loop(runs) else None
    return (Symptom("routine stiction", runs[0].input_names[0], actuator.size),) if actuator else ()


def other_causes(rivals: Sequence[InputRivals]) -> tuple[Symptom, ...]:
    """Friction, or the gains that move along the log."""
    found = []
    for own in rivals:
        channels, (code, size) = own.trial.runs[0].channels, own.other_cause() or ("", 0.0)
        if code == "friction" and size * own.direction > 0:
            found.append(Symptom(code, channels.measured[0], abs(size)))
        elif code == "moving gain" and abs(size) > LEAST_CHANGE:
            found.append(Symptom(code, channels.inputs[own.index], size))
    return tuple(found)


def _longest(runs: Sequence[Trajectory]) -> Trajectory | None:
    """The longest stretch, without its last input, if it suits a search."""
    parts = (part for run in first_rows(runs, MOST_SEARCHED_ROWS) for part in stretches(run))
    run = max(parts, key=len, default=runs[0][:1])
    is_suited = len(run) > FEWEST_ROWS and 0 < len(run.input_names) * len(run.names) <= MOST_PAIRS
    return run[:-1] if is_suited and np.isfinite(run.measured[:-1]).any(axis=0).all() else None


def _controllers(run: Trajectory) -> list[Symptom]:
    """The outputs that a controller computes from the inputs."""
    laws = (law_of_moves(signal, run.drive) for signal in (run.measured.T if run.states is None else []))
    return [
        Symptom("controller", name)
        for name, law in zip(run.names, laws, strict=False)
        if law.is_exact and law.is_prompt and (law.integrates or law.has_jumps)
    ]
