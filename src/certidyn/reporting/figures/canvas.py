"""What all figures share: colours, panels, labels that stay text, and long signals thinned for drawing."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.text import printable
from certidyn.guarantees.certificate import Certificate

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

Figure: TypeAlias = "matplotlib.figure.Figure"
Axes: TypeAlias = "matplotlib.axes.Axes"
Names: TypeAlias = str | Sequence[str] | None
Kind = TypeVar("Kind")

# Okabe and Ito's palette, which readers with a colour deficiency can tell apart.
COLOURS = BLUE, RED, GREEN, PURPLE, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
DARK, GREY, PALE = "#333333", "#8a8a8a", "#a3adb5"
WIDTH = 8.0  # inches
BUCKETS = 1000  # about one for each pixel of a panel's width


def expect(item: Any, kind: type[Kind], origin: str) -> Kind:
    """The item, if it is of the kind that a plot needs."""
    if not isinstance(item, kind):
        raise InputError(f"Got {type(item).__name__} to plot; this plot needs {origin}.")
    return item


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure `height` inches tall, and its panels as a 2-D array."""
    from certidyn.reporting.figures.figure import NotebookFigure

    figure = NotebookFigure(figsize=(WIDTH, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for panel in grid.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e8e8e8", linewidth=0.6)
        panel.set_axisbelow(True)
        panel.locator_params(axis="x", nbins=max(10 // columns, 4))
        panel.tick_params(which="both", labelsize=8)
        for axis in (panel.xaxis, panel.yaxis):
            axis.label.set_size(9)
            axis.get_offset_text().set_size(8)
    return figure, grid


def finish(figure: Figure, *remarks: str) -> Figure:
    """Add one legend for all panels, and remarks below them."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    if entries:
        widths = [len(label) + 8 for label in entries]  # in letters
        columns = len(widths) if sum(widths) <= 125 else max(125 // max(widths), 1)
        figure.legend(
            entries.values(), list(entries), loc="outside upper center", ncols=columns, fontsize=8, frameon=False
        )
    if text := " ".join(filter(None, remarks)):
        figure.supxlabel(plain(text, 120, 3), fontsize=8, color=DARK)
    plain_ticks(figure)
    figure.align_ylabels()
    return figure


def plain_ticks(figure: Figure) -> None:
    """Ordinary numbers on the logarithmic axes, few enough not to collide."""
    from matplotlib import ticker

    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis) if axis.get_scale() == "log"):
        decades = np.ptp(np.log10(axis.get_view_interval()))
        if decades < 2.5:
            steps = (1, 2, 5) if decades < 1.7 else (1, 3)
            axis.set_major_locator(ticker.AutoLocator() if decades < 0.7 else ticker.LogLocator(subs=steps))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def plain(text: str, width: int = 40, lines: int = 1) -> str:
    """A user's text as Matplotlib must get it to show it as written, wrapped and cut to fit.

    A legend also drops labels that start with an underscore, so put a word of your own before a name there.
    """
    text = printable(text).replace("\n", " ")
    if len(text) > width * lines:  # names that differ often do so at the end
        half = (width * lines - 1) // 2
        text = f"{text[:half]}…{text[-half:]}"
    return "\n".join(textwrap.wrap(text, width)).replace("$", r"\$")


def time_unit(channels: Channels) -> str:
    return plain(channels.time_unit, 16) or ("samples" if channels.dt == 1 else "the log's unit")


def per_time(channels: Channels) -> str:
    """The unit of time, as it reads after "per"."""
    return plain(channels.time_unit, 16) or ("sample" if channels.dt == 1 else "unit of time")


def interval_name(certificate: Certificate, grade: str | None = None) -> str:
    return f"{certificate.confidence * 100:g}% interval, {grade or certificate.grade}"


def chosen(names: Sequence[str], wanted: Names, most: int, role: str) -> tuple[list[int], str]:
    """The positions of the `wanted` channels, or of the first `most`; and a remark if that leaves some out."""
    if wanted is None:
        remark = f"The first {most} of {len(names)} {role} are shown." if len(names) > most else ""
        return list(range(min(len(names), most))), remark
    listed = [wanted] if isinstance(wanted, str) else list(wanted)
    if not listed:
        raise InputError(f"{role} is empty; name at least one of {', '.join(names)}, or leave it out.")
    for name in listed:
        if name not in names:
            raise unknown_name("channel", str(name), names)
    return [names.index(name) for name in listed], ""


def extremes(values: Array) -> Array:
    """The rows to draw of a long signal: in each bucket the lowest, the highest and the first that is missing."""
    if len(values) <= 4 * BUCKETS:
        return np.arange(len(values))
    size = -(-len(values) // BUCKETS)
    buckets = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    missing = np.isnan(buckets)
    picks = (
        np.where(missing, np.inf, buckets).argmin(1),
        np.where(missing, -np.inf, buckets).argmax(1),
        missing.argmax(1),
    )
    return np.unique(np.append(np.array(picks) + size * np.arange(len(buckets)), len(values) - 1))


def line(panel: Axes, time: Array, values: Array, *, linewidth: float = 1.0, **style: Any) -> None:
    """Draw a signal of any length, with every spike."""
    rows = extremes(values)
    panel.plot(time[rows], values[rows], linewidth=linewidth, **style)


def band(
    panel: Axes, time: Array, low: Array, high: Array, *, alpha: float = 0.22, color: str = BLUE, label: str = ""
) -> None:
    """Shade between two signals, within the panel's present limits, which it fixes. An end may be infinite."""
    rows, (bottom, top) = np.union1d(extremes(low), extremes(high)), panel.get_ylim()
    low, high = np.clip([low[rows], high[rows]], bottom, top)
    panel.fill_between(time[rows], low, high, alpha=alpha, linewidth=0, color=color, label=label)
    panel.set_ylim(bottom, top)


def frame(panel: Axes, main: Array, *others: Array, room: float = 0.5) -> None:
    """Set the vertical limits to hold `main`, and the `others` as far as `room` times its range beyond it."""
    values = main[np.isfinite(main)]
    if not values.size:
        return
    low, high = values.min(), values.max()
    reach = room * (high - low or abs(high) or 1)
    every = np.concatenate([values, *(np.clip(other[~np.isnan(other)], low - reach, high + reach) for other in others)])
    margin = 0.05 * np.ptp(every) or reach
    panel.set_ylim(every.min() - margin, every.max() + margin)


def placeholder(panel: Axes, text: str) -> None:
    """Say in an empty panel why it is empty."""
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", va="center", fontsize=9, color=DARK)
    panel.set(xticks=[], yticks=[])
