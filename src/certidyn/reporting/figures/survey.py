"""One loop of a survey."""

import numpy as np

from certidyn.fleet.loop import Sketch
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, DARK, GREEN, RED, Figure, plain
from certidyn.reporting.figures.signals import LONG_UNITS


def loop_sketch(sketch: Sketch, unit: str) -> Figure:
    """The whole log with its informative stretches, beside some of its routine rows."""
    figure, grid = canvas.panels(2, 2, 2.5, sharex="col", width_ratios=[3, 2], height_ratios=[3, 2])
    for (above, below), table, title in zip(grid.T, sketch[:2], ("whole log", "detail"), strict=True):
        total = np.ptp(table[:, 0])
        name, scale = next((long for long in LONG_UNITS if unit == "s" and total >= 4 * long[1]), (unit, 1))
        time = (table[:, 0] - table[0, 0]) / scale
        above.plot(time, table[:, 1], color=DARK, linewidth=0.7)
        above.plot(time, table[:, 2], color=RED, linewidth=0.9)
        below.plot(time, table[:, 3], color=BLUE, linewidth=0.7)
        below.set_xlabel(f"{title} ({plain(name, 16)})" if name else title)
        for panel in (above, below):
            panel.margins(x=0)
            for first, last in sketch.shaded / scale if table is sketch.whole else ():
                panel.axvspan(first, last, color=GREEN, alpha=0.25, linewidth=0)
    grid[0, 0].set_ylabel("PV and SP")
    grid[1, 0].set_ylabel("OP")
    return canvas.finish(figure)
