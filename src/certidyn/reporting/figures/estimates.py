"""Figures of any fit's coefficients, scores and solver. None needs the log."""

import numpy as np

from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.step_band import StepBand
from certidyn.estimation.results.text import number, span
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, COLOURS, DARK, GREY, Figure, plain

MOST_PANELS = 3


def coefficients(result: Result, *, most: int = 32) -> Figure:
    """Each unknown coefficient with its interval; of more than `most`, those that stand clearest of zero.

    Coefficients differ in units, so each row is scaled to its own larger end, with the numbers beside it.
    """
    certificate = canvas.expect(result, Result, "the result of fit").certificate
    layout, bounds = certificate.layout, certificate.intervals
    unknown = np.broadcast_to(np.isnan(layout.known), bounds.value.shape)
    value, low, high = bounds.value[unknown], bounds.low[unknown], bounds.high[unknown]
    clearance = np.abs(value) / np.maximum(high - low, 1e-200)
    kept = np.sort(np.argsort(-clearance, kind="stable")[: as_count(most, "most", 1)])
    value, low, high, places = value[kept], low[kept], high[kept], np.arange(len(kept))
    sizes = np.abs([value, low, high])
    unit = np.maximum(np.where(np.isfinite(sizes), sizes, 0).max(axis=0), 1e-200)

    figure, ((panel,),) = canvas.panels(1, 1, 0.2 * len(kept) + 1.3)
    is_clear = (low > 0) | (high < 0)
    for rows, colour, name in ((is_clear, BLUE, "excludes zero"), (~is_clear, GREY, "includes zero")):
        if rows.any():
            ends = (np.clip(end[rows] / unit[rows], -2, 2) for end in (low, high))
            name = "no bound" if certificate.grade == "none" else f"{canvas.interval_name(certificate)}: {name}"
            panel.hlines(places[rows], *ends, color=colour, alpha=0.5, linewidth=4, label=name)
            panel.plot(value[rows] / unit[rows], places[rows], "o", color=colour, markersize=4)
    panel.axvline(0, color=DARK, linewidth=0.8)
    names = []
    for *block, target, term in np.argwhere(unknown)[kept]:
        name = plain(layout.terms[term].label, 28)
        name = f"{plain(layout.targets[target] + layout.target_time, 22)} ← {name}" if len(layout.targets) > 1 else name
        names.append(f"mode {plain(layout.blocks[block[0]], 10)}: {name}" if block else name)
    panel.set_yticks(places, names)
    panel.set(xlim=(-1.1, 1.1), ylim=(len(kept) - 0.4, -0.6), xlabel="share of the row's larger end")
    panel.set_xticks([-1, 0, 1])
    numbers = panel.secondary_yaxis("right")
    numbers.set_yticks(places, [f"{number(mid)}  ({span(*ends)})" for mid, *ends in zip(value, low, high, strict=True)])
    numbers.tick_params(labelsize=8, length=0)
    numbers.spines["right"].set_visible(False)
    rest = f"The {len(kept)} of {len(clearance)} coefficients that stand clearest of zero are shown."
    return canvas.finish(figure, rest * (len(kept) < len(clearance)))


def scores(result: Result) -> Figure:
    """The fit in percent at each horizon, against that of repeating the last measurement."""
    every = canvas.expect(result, Result, "the result of fit").scores
    if not every:
        raise InputError("This fit has no scores: its runs are no longer than the model's warmup. Fit longer runs.")
    figure, ((panel,),) = canvas.panels(1, 1, 2.7)
    horizons, kinds = (list(dict.fromkeys(getattr(score, name) for score in every)) for name in ("label", "data"))
    width = 0.7 / len(kinds)
    for score in every:
        kind = kinds.index(score.data)
        place = horizons.index(score.label) + (kind - (len(kinds) - 1) / 2) * width
        bars = panel.bar(place, max(score.fit, 0), 0.92 * width, color=COLOURS[kind], alpha=0.75, label=score.data)
        panel.bar_label(bars, ["diverges" if score.diverged else number(score.fit, 3)], fontsize=8, padding=4)
        if score.baseline_fit > 0:
            panel.plot(place - width / 3, score.baseline_fit, "D", c=DARK, ms=4, label="repeating the last value")
    panel.set_xticks(range(len(horizons)), horizons)
    panel.set(ylim=(0, 115), yticks=range(0, 101, 25), ylabel="fit (%)", xlabel="prediction horizon")
    panel.grid(axis="x", visible=False)
    return canvas.finish(figure)


def convergence(result: Result) -> Figure:
    """The loss of an iterative fit at each iteration, and how far it then was above the lowest."""
    record = getattr(canvas.expect(result, Result, "the result of fit"), "convergence", None)
    if record is None:
        raise InputError(f"The fit of this {result.structure.describe()} keeps no record of iterations to plot.")
    figure, ((left, right),) = canvas.panels(1, 2, 2.6, sharex=True)
    losses = np.where(np.isfinite(record.losses), record.losses, np.nan)
    excess = losses - np.fmin.reduce(losses)
    for panel, values, name in ((left, losses, "loss"), (right, excess, "loss above the lowest")):
        if (values > 0).any():
            values = np.where(values > 0, values, np.nan)
            canvas.line(panel, np.arange(len(values)), values, color=BLUE, marker="." if len(values) < 60 else "")
            panel.set_yscale("log")
            panel.xaxis.get_major_locator().set_params(integer=True)
        else:
            canvas.placeholder(panel, "Zero throughout.")
        panel.set(xlabel="iteration", ylabel=name)
    return canvas.finish(figure, "The fit converged." if record.converged else "The fit did not converge.")


def step_band(item: Result | StepBand) -> Figure:
    """The proven band from random steps, window by window, with the model's response if a fit is given."""
    band = canvas.expect(item.step_band if isinstance(item, Result) else item, StepBand, "a band from random steps")
    if band.grade == "none":
        raise InputError(f"There is no band to plot. {' '.join(band.reasons)}")
    channels, (outputs, inputs) = band.channels, np.minimum(band.value.shape[1:], MOST_PANELS)
    model = band.of_system(item.dynamics.system) if isinstance(item, Result) and item.dynamics else None
    figure, grid = canvas.panels(outputs, inputs, 1 + 2.2 * outputs, sharex=True)
    edges = channels.dt * (band.windows + np.array([-0.5, 0.5])).ravel()
    for (output, column), panel in np.ndenumerate(grid):
        value, low, high = (ends[:, output, column] for ends in (band.value, band.low, band.high))
        panel.plot(band.time, value, "o", color=canvas.BLUE, markersize=4, label="measured")
        if model is not None:
            panel.plot(band.time, model[:, output, column], "x-", color=canvas.RED, linewidth=1, label="model")
        canvas.frame(panel, value, low, high, value if model is None else model[:, output, column])
        canvas.band(panel, edges, low.repeat(2), high.repeat(2), label=f"{band.confidence * 100:g}% band, proven")
        panel.set_title(canvas.plain(f"{channels.inputs[column]} to {channels.measured[output]}"))
    for panel in grid[-1]:
        panel.set_xlabel(f"time after the step ({canvas.time_unit(channels)})")
    return canvas.finish(figure, "The first channels are shown." * (max(band.value.shape[1:]) > MOST_PANELS))
