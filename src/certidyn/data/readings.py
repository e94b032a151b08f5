"""Take interpolated runs back to the rate of their readings, which is all that a fit may count on."""

from collections.abc import Sequence

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory


def reading_factor(runs: Sequence[Trajectory]) -> int:
    """How many rows make one with a new reading in every run."""
    return max(run.rows_per_reading for run in runs)


def at_readings(runs: Sequence[Trajectory]) -> list[Trajectory]:
    """The runs with one row for each reading, and the mean of each input from there to the next."""
    factor = reading_factor(runs)
    if factor == 1:
        return list(runs)
    slow = [run[run.first_reading :].decimate(factor) for run in runs if len(run) - run.first_reading >= 2 * factor]
    if not slow:
        raise InputError(
            f"The measurements have one reading in {factor} rows, and no run holds more than two. Log for longer, or "
            "bridge the gaps between the runs with max_gap (--max-gap)."
        )
    return slow


def readings_note(factor: int) -> list[Note]:
    text = (
        f"Only one row in {factor} holds a new reading, so the model was fitted at the rate of the readings, with the "
        "mean of each input between them."
    )
    return [Note("interpolated", text)] if factor > 1 else []
