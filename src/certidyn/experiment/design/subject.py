"""What an input is designed for: a system or a pilot fit, and the regression that will be fitted."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_matrix
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.diagnostics import plausible_systems
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.experiment.design.criteria import DesignCriterion
from certidyn.experiment.design.limits import Limits
from certidyn.experiment.design.loop import ExcitedPlant
from certidyn.experiment.design.problem import DesignProblem
from certidyn.experiment.information.rehearsal import channels_of
from certidyn.families.arx.structure import ARX
from certidyn.families.linear.structure import Linear
from certidyn.regression.layout import Layout
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure


def designed_channels(source: LinearSystem | Result) -> Channels:
    """The channels of anything that an input can be designed for."""
    system = source.system if isinstance(source, Result) else source
    if not (isinstance(system, LinearSystem) or (isinstance(source, Result) and not source.system.modes)):
        raise InputError(
            f"Got {type(system).__name__}; an input is designed for a fit without modes, or a linear system."
        )
    channels = source.channels if isinstance(source, Result) else channels_of(source)
    if not channels.manipulated:
        raise InputError("This model has no inputs, so there is nothing to design. Give it B, or fit with inputs.")
    return channels


def pose(
    source: LinearSystem | Result,
    structure: Structure | None,
    feedback: ArrayLike | None,
    limits: Limits,
    criterion: str,
    past: Array | float = 0.0,
) -> DesignProblem:
    """The problem for the best estimate and any other plausible systems, each under `feedback`."""
    channels = designed_channels(source)
    if channels.disturbances:
        raise InputError(
            "These criteria would move the measured disturbances. Leave out criterion, structure and period, or "
            "give a tolerance."
        )
    pilot = source.linearise() if isinstance(source, Result) else None
    system = pilot.system if pilot else source
    assert isinstance(system, LinearSystem)
    layout, notes = _layout(system, pilot.structure if pilot and structure is None else structure, channels)
    gain = None if feedback is None else as_matrix(feedback, "feedback", system.input_size, len(system.C))
    if gain is not None and system.D.any():
        raise InputError("Feedback needs a model without a direct term D. Fit it with a delay of at least 1.")
    loops = [ExcitedPlant.of(system, layout, gain)]
    if not loops[0].is_stable:
        if gain is not None or not (pilot and pilot.dynamics and pilot.dynamics.typical.stability == "not established"):
            raise InputError(
                f"The {'model' if gain is None else 'closed loop'} has a pole of modulus "
                f"{loops[0].system.spectral_radius:.6g}, so a periodic input has no steady response. Give a feedback "
                "gain K for which u = signal - K y is stable."
            )
        if np.isfinite(limits.outputs).any():
            raise InputError(
                "The fitted model is unstable, so it cannot keep output_limits. Give feedback or a longer pilot."
            )
        notes.append(
            "The fitted model is unstable, but the pilot data is too short to tell, so the design is for a "
            "damped one. Watch the outputs while the signal plays, and give a feedback gain if they drift."
        )
    if pilot:
        count = 2 * int(np.clip(48 // system.state_size, 3, 16))  # fewer of a larger model
        drawn = [ExcitedPlant.of(other, layout, gain) for other in plausible_systems(pilot, count)]
        notes += _pilot_notes(pilot, len(drawn), sum(loop.is_stable for loop in drawn))
        loops = [loop.damped(pilot.rows) for loop in loops + drawn]
    return DesignProblem(tuple(loops), layout, DesignCriterion.of(criterion, layout), limits, gain, tuple(notes), past)


def _layout(system: LinearSystem, structure: Structure | None, channels: Channels) -> tuple[Layout, list[str]]:
    """The regression whose information counts. An ARX model of the system's order stands in where there is none."""
    if structure is not None and not isinstance(structure, Structure):
        raise InputError(f"Got {structure!r} as the structure; give one such as Linear() or ARX(2, 2, 1).")
    offset, notes = getattr(structure, "offset", True), []
    if structure is None and channels.are_states:
        layout = Linear().layout(channels)
    elif isinstance(structure, Regression) and structure.is_complete(channels):
        layout = structure.layout(channels)
    else:
        lags, is_direct = math.ceil(system.state_size / len(system.C)), bool(system.D.any())
        stand_in = ARX(lags, lags + is_direct, 1 - is_direct, offset=offset)
        layout = stand_in.layout(channels)
        known = layout.known.copy()
        known[:, layout.positions("measured")[system.state_size :]] = 0  # past the order, they depend on the others
        layout = replace(layout, known=known)
        notes.append(f"The information is that of {stand_in.describe()}, which matches the model's order.")
    if layout.blocks or layout.positions("feature"):
        raise InputError("An input is designed for a structure that is linear in the signals: Linear or ARX.")
    if not np.isnan(layout.known[:, layout.varying]).any():
        raise InputError("Only the offset is unknown, and no input helps to learn that. Mark unknown entries with NaN.")
    return layout, notes


def _pilot_notes(result: Result, drawn: int, stable: int) -> list[str]:
    notes = model_notes(result)
    if not drawn:
        notes.append("The pilot data does not determine the model, so half the power is spread over the band.")
    elif stable < drawn:
        notes.append(
            f"{drawn - stable} of {drawn} systems that fit the pilot data are unstable, and were damped. "
            "Watch the outputs while the signal plays."
        )
    return notes


def model_notes(pilot: Result) -> list[str]:
    """What the user of a signal must know of the linear model behind it."""
    text = f"The model's sample time, and so the signal's, is {pilot.decimation} rows of the pilot log."
    return [*with_code(pilot.notes, "linearised"), *([Note("decimated", text)] if pilot.decimation > 1 else [])]
