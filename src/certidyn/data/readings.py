"""Take runs to the rate of their readings, for a structure that needs a reading in every row."""

from collections.abc import Sequence

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, reading_steps


def reading_factor(runs: Sequence[Trajectory]) -> int:
    """The usual number of rows from one reading of the slowest measurement to the next."""
    return int(reading_steps(runs).max())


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
