"""The look of the gallery's figures."""

import numpy as np
from matplotlib.figure import Figure


def panels(*labels, width=3.4):
    """A figure with a panel for each (title, x label, y label), at most three in a row."""
    columns = 2 if len(labels) == 4 else len(labels)
    rows = len(labels) // columns
    figure = Figure(figsize=(max(width * columns, 6.5), 3.1 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for panel, (title, across, up) in zip(axes, labels, strict=True):
        panel.set_title(title, fontsize=10)
        panel.set(xlabel=across, ylabel=up)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(which="both", labelsize=8)
    return figure, axes


def shaded(panel, points, mean, deviation, label):
    """A mean on a logarithmic axis, one standard deviation either way. The shade stops at a fifth of the mean."""
    (line,) = panel.semilogy(points, mean, label=label, linewidth=1.3)
    panel.fill_between(
        points, np.maximum(mean - deviation, mean / 5), mean + deviation, color=line.get_color(), alpha=0.15, lw=0
    )
    return line.get_color()


def legends(*axes):
    for panel in axes:
        panel.legend(fontsize=7, framealpha=0.7, edgecolor="none")
