"""Whether the inputs of a log determine no model of any form."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import column_range
from certidyn.data.gaps import filled
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import feedback_in
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.rounding import is_sinusoid
from certidyn.families.arx.structure import ARX
from certidyn.families.linear.structure import Linear
from certidyn.families.state_space.structure import StateSpace
from certidyn.families.transfer_function.structure import FROM_REST, TransferFunction
from certidyn.systems.structure import Structure

MOST_ROWS = 200_000  # of a run that is tested for being one sinusoid


def refusal(runs: Sequence[Trajectory], options: Options) -> Result | None:
    """A result with no bound, if even the simplest regression is undetermined."""
    runs = [part for run in runs for part in filled(run)] or runs  # the rows around the gaps may hold all the moves
    result = fit_regression(Linear() if runs[0].channels.are_states else ARX(1, 1, 1), runs, options)
    if result.certificate.grade != "none":
        return None
    moves = [np.less(*column_range(run.drive[2:-1])) for run in runs if len(run) > 3]
    if moves and not np.any(moves, axis=0).all():
        result = replace(result, certificate=result.certificate.without_bound(*result.certificate.reasons, FROM_REST))
    return result


def as_excited(result: Result, structure: Structure | None, runs: Sequence[Trajectory]) -> Result:
    """A result without its bound, if the log had to show the plant's form and no more than rounding could have.

    Several measured states show a form by themselves.
    """
    channels, certificate = runs[0].channels, result.certificate
    is_open = isinstance(structure, ARX) and not structure.is_complete(channels)
    if structure is None:
        is_open = runs[0].modes is None and not (channels.are_states and len(channels.measured) > 1)
    if not is_open and not isinstance(structure, TransferFunction | StateSpace):
        return result
    reasons = [*_sinusoids(runs), *_fixed_set_point(runs)]
    if not reasons:
        return result
    earlier = certificate.reasons if certificate.grade == "none" else ()
    return replace(result, certificate=certificate.without_bound(*reasons, *earlier))


def unexcited_inputs(runs: Sequence[Trajectory]) -> tuple[str, ...]:
    """Those that only a controller at a fixed set point moves."""
    setpoints = [run.setpoints for run in runs if run.setpoints is not None]
    return () if setpoints and np.less(*column_range(np.vstack(setpoints))).any() else feedback_in(runs).unexcited


def _fixed_set_point(runs: Sequence[Trajectory]) -> list[Note]:
    if not (names := unexcited_inputs(runs)):
        return []
    text = (
        f"Under feedback at a fixed set point, nothing but the measurements and rounding moves {', '.join(names)}, so "
        "the log shows the controller and not the plant. Step the set point, or add steps to the input."
    )
    return [Note("fixed set point", text)]


def _sinusoids(runs: Sequence[Trajectory]) -> list[Note]:
    """Several runs may each have another frequency."""
    text = (
        "{} is one sinusoid but for its rounding. That is too few frequencies to show a gain or a lag. Apply steps, or "
        "several sinusoids."
    )
    signals = zip(runs[0].channels.manipulated, runs[0].drive[:MOST_ROWS].T, strict=False)
    return [
        Note("one sinusoid", text.format(name)) for name, signal in signals if len(runs) == 1 and is_sinusoid(signal)
    ]
