"""A loop's whole log, with the stretches that can identify its plant."""

from collections.abc import Sequence

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory, as_runs
from certidyn.estimation.screening.informative import Stretch, informative_stretches, is_single_loop, setpoints_of
from certidyn.estimation.screening.screen import screen
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, DARK, GREEN, RED, Figure, plain
from certidyn.reporting.figures.signals import TimeAxis, joined

MOST_NUMBERED = 9


def stretches(data: Trajectory | Sequence[Trajectory]) -> Figure:
    """The log of one loop, with its informative stretches shaded and numbered by rank. Blemishes are left blank."""
    runs = as_runs(data)
    if not is_single_loop(runs):
        raise InputError(f"Got {runs[0]}; stretches are found in a log of one input and one output, without modes.")
    runs = screen(runs).runs
    return shaded_log(runs, informative_stretches(runs))


def shaded_log(runs: Sequence[Trajectory], ranked: Sequence[Stretch]) -> Figure:
    figure, grid = canvas.panels(2, 1, 3.2, sharex=True, height_ratios=[3, 2])
    (above, below), timeline = grid[:, 0], TimeAxis(runs)
    time = timeline.times(runs)
    canvas.line(above, time, joined(run.measured for run in runs)[:, 0], color=DARK, linewidth=0.6, label="measured")
    if runs[0].setpoints is not None:
        setpoints = joined(setpoints_of(run)[:, None] for run in runs)[:, 0]
        canvas.line(above, time, setpoints, color=RED, linewidth=0.9, label="set point")
    canvas.line(below, time, joined(run.drive for run in runs)[:, 0], color=BLUE, linewidth=0.6, label="input")
    for rank, one in enumerate(ranked, 1):
        first, last = ((end + timeline.shifts[one.run]) / timeline.scale for end in one.times(runs))
        for panel in (above, below):
            panel.axvspan(first, last, color=GREEN, alpha=0.25, linewidth=0, label="informative, by rank")
        if rank <= MOST_NUMBERED:
            above.text((first + last) / 2, 1.02, rank, transform=above.get_xaxis_transform(), ha="center", fontsize=8)
    above.set_ylabel(plain(runs[0].names[0], 18, 2))
    below.set_ylabel(plain(runs[0].input_names[0], 12, 2))
    timeline.mark(grid[:, 0])
    return canvas.finish(figure)
