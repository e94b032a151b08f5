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
from certidyn.families.transfer_function.structure import FROM_REST

MOST_ROWS = 200_000  # of a run that is tested for being one sinusoid


def refusal(runs: Sequence[Trajectory], options: Options) -> Result | None:
    """A result with no bound, if even the simplest regression is undetermined, or nothing could determine its order."""
    reasons = unexcited(runs)
    whole = [part for run in runs for part in filled(run)]
    runs = whole or runs  # the rows around the gaps may hold all the moves
    result = fit_regression(Linear() if runs[0].channels.are_states else ARX(1, 1, 1), runs, options)
    if result.certificate.grade == "none":
        moves = [np.less(*column_range(run.drive[2:-1])) for run in runs if len(run) > 3]
        reasons = [*result.certificate.reasons, *reasons]
        if moves and not np.any(moves, axis=0).all():
            reasons.append(FROM_REST)
    elif not reasons:
        return None
    return replace(result, certificate=result.certificate.without_bound(*reasons))


def unexcited(runs: Sequence[Trajectory]) -> list[str]:
    """Why the inputs cannot show the form of a plant: each is one sinusoid, or a controller's with nothing added.

    What their rounding adds does not count. States are spared, since their form is known.
    """
    channels, reasons = runs[0].channels, list[str]()
    if channels.are_states:
        return reasons
    setpoints = np.vstack([run.setpoints for run in runs if run.setpoints is not None] or [np.zeros((1, 1))])
    if (names := feedback_in(runs).unexcited) and not np.less(*column_range(setpoints)).any():
        text = (
            f"Under feedback at a fixed set point, nothing but the measurements and rounding moves {', '.join(names)}, "
            "so the log shows the controller and not the plant. Step the set point, or add steps to the input."
        )
        reasons.append(Note("fixed set point", text))
    for index, name in enumerate(channels.manipulated if len(runs) == 1 else ()):
        if is_sinusoid(runs[0].drive[:MOST_ROWS, index]):
            text = (
                f"{name} is one sinusoid but for its rounding. That is too few frequencies to show a gain or a lag. "
                "Apply steps, or several sinusoids."
            )
            reasons.append(Note("one sinusoid", text))
    return reasons
