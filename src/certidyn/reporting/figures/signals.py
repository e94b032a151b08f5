"""Figures of a fit against its log."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory, as_runs
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.diagnostics import (
    at_model_rate,
    correlations,
    free_run_bands,
)
from certidyn.estimation.results.predictor import residuals_of
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import has_diverged
from certidyn.estimation.screening.screen import EPOCH
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, COLOURS, DARK, GREEN, GREY, PALE, RED, Axes, Figure, Names, plain
from certidyn.systems.actuator import behind
from certidyn.systems.switching import SwitchingSystem

Data: TypeAlias = Trajectory | Iterable[Trajectory] | None
MOST_LAGS = 25
LONG_UNITS = ("days", 86_400), ("h", 3600)


def runs_of(result: Result, data: Data) -> list[Trajectory]:
    """The given runs, checked against the model; or else the ones that were fitted."""
    source = canvas.expect(result, Result, "the result of fit").source
    if data is not None:
        return [_timed(result, result.compatible(run)) for run in as_runs(data)]
    if not isinstance(source, Source):
        raise InputError("A loaded result holds none of the log's rows. Pass the log as data.")
    return list(source.runs)


def _timed(result: Result, run: Trajectory) -> Trajectory:
    """A run that states no sample time has that of the fitted log."""
    if run.dt != 1 or run.time_unit or result.channels.dt == 1:
        return run
    dt = result.channels.dt / result.decimation
    return replace(run, dt=dt, start=run.start * dt, time_unit=result.channels.time_unit)


class TimeAxis:
    """One time axis for several runs: their own times if they follow each other, and otherwise end to end."""

    def __init__(self, runs: Sequence[Trajectory]) -> None:
        starts, lengths = np.array([[run.start, len(run) * run.dt] for run in runs]).T
        gaps, total = starts[1:] - (starts + lengths)[:-1], lengths.sum()
        if (gaps < -runs[0].dt / 2).any() or gaps.sum() > total:
            self.shifts, name = np.cumsum(lengths) - lengths - starts, "time, with the runs end to end"
        elif abs(starts[0]) > min(100 * total, EPOCH):
            self.shifts, name = np.full(len(runs), -starts[0]), "time since the first row"
        else:
            self.shifts, name = np.zeros(len(runs)), "time"
        unit = canvas.time_unit(runs[0].channels)
        unit, self.scale = next((long for long in LONG_UNITS if unit == "s" and total >= 4 * long[1]), (unit, 1))
        self.breaks, self.label = (starts + self.shifts)[1:] / self.scale, f"{name} ({unit})"

    def times(self, runs: Sequence[Trajectory]) -> Array:
        """The times of these runs or of decimated copies, to go with `joined` values."""
        moved = (run.time + shift for run, shift in zip(runs, self.shifts, strict=True))
        return np.concatenate([np.append(time, time[-1]) for time in moved]) / self.scale

    def mark(self, column: Sequence[Axes]) -> None:
        """Label the last of a column of panels, and mark where the runs meet unless they are many."""
        column[-1].set_xlabel(self.label)
        for panel in column:
            panel.margins(x=0)
            for time in self.breaks if len(self.breaks) <= 30 else ():
                panel.axvline(time, color=GREY, linewidth=0.6, linestyle=":")


def joined(tables: Iterable[Array], gap: int = 1) -> Array:
    """Tables end to end, with `gap` missing rows after each."""
    return np.vstack([part for table in tables for part in (table, np.full((gap, table.shape[1]), np.nan))])


def simulation(
    result: Result, data: Data = None, *, outputs: Names = None, inputs: Names = None, band: bool = True
) -> Figure:
    """The measurements against the model's free run, above the inputs. `data` is by default the fitted log.

    The `band` is where the model expects the measurements, given its noise and the uncertainty of its coefficients.
    It comes from simulations and is approximate. `outputs` and `inputs` choose channels by name.
    """
    runs, channels = runs_of(result, data), result.channels
    shown, more = canvas.chosen(channels.measured, outputs, 6, "outputs")
    driving, more_inputs = canvas.chosen(channels.inputs, inputs, 4, "inputs")
    heights = [1.55] * len(shown) + [0.75] * len(driving)
    figure, grid = canvas.panels(len(heights), 1, sum(heights) + 0.8, sharex=True, height_ratios=heights)
    timeline, slow = TimeAxis(runs), [at_model_rate(result, run) for run in behind(result.actuator, runs)]
    time, measured = timeline.times(runs), joined(run.measured for run in runs)
    response, bands = joined(map(result.respond, runs)), free_run_bands(result, slow) if band else None
    thickness = 2.8 if len(time) < 1000 else 1.6  # so that the measurements show from under a close simulation
    ends = [joined(one[end] for one in bands) for end in (0, 1)] if bands else []
    for panel, index in zip(grid[:, 0], shown, strict=False):
        canvas.frame(panel, measured[:, index], response[:, index], *(end[:, index] for end in ends))
        canvas.line(panel, time, measured[:, index], color=PALE, linewidth=thickness, label="measured")
        visible = np.clip(response[:, index], *(panel.get_ylim() + np.ptp(panel.get_ylim()) * np.array([-9, 9])))
        canvas.line(panel, time, visible, color=RED, linewidth=1.1, label="simulated (free run)")
        if ends:
            name = f"{result.certificate.confidence * 100:g}% band, approximate"
            canvas.band(panel, timeline.times(slow), ends[0][:, index], ends[1][:, index], color=RED, label=name)
        panel.set_ylabel(plain(channels.measured[index], 18, 2))
    drive = joined(run.drive for run in runs)
    for panel, index in zip(grid[len(shown) :, 0], driving, strict=True):
        canvas.line(panel, time, drive[:, index], color=BLUE, linewidth=0.8, drawstyle="steps-post", label="input")
        panel.set_ylabel(plain(channels.inputs[index], 9, 3))
    timeline.mark(grid[:, 0])
    return canvas.finish(figure, "The free run diverges." * has_diverged(response, measured), more, more_inputs)


def residuals(result: Result, data: Data = None, *, outputs: Names = None, inputs: Names = None) -> Figure:
    """The residuals over time, their distribution, and their correlation with their past and with the inputs.

    They are one-step errors, or a grey box's free-run errors. If they are white, each correlation is in the grey
    band with the fit's confidence.
    """
    runs, channels = [at_model_rate(result, run) for run in runs_of(result, data)], result.channels
    shown, more = canvas.chosen(channels.measured, outputs, 4, "outputs")
    driving, more_inputs = canvas.chosen(channels.inputs, inputs, 4, "inputs")
    widths = [1.7, 0.6, 1.2] + [1.2] * bool(driving)
    figure, grid = canvas.panels(len(shown), len(widths), 1.4 * len(shown) + 1, sharex="col", width_ratios=widths)
    timeline, errors = TimeAxis(runs), [residuals_of(result.system, run) for run in behind(result.actuator, runs)]
    time, drawn = timeline.times(runs), joined(errors)
    # With these gaps, no lag reaches from one run into the next.
    apart, drive = joined(errors, MOST_LAGS), joined((run.drive for run in runs), MOST_LAGS)
    for row, index in zip(grid, shown, strict=True):
        values = drawn[np.isfinite(drawn[:, index]), index]
        canvas.line(row[0], time, drawn[:, index], color=DARK, linewidth=0.5)
        row[0].set_ylabel(plain(channels.measured[index], 16, 2))
        _distribution(row[1], values, row[0].get_ylim())
        lags = np.arange(1, min(MOST_LAGS, max(len(values) // 4, 1)) + 1)
        row[2].bar(lags, correlations(apart[:, index], apart[:, index], lags), 0.6, color=DARK)
        for source, colour in zip(driving, COLOURS, strict=False):
            name = f"input {plain(channels.inputs[source], 24)}"
            row[3].plot(
                lags, correlations(apart[:, index], drive[:, source], lags), ".-", ms=3, lw=0.8, c=colour, label=name
            )
        confidence = result.certificate.confidence
        limit = scipy.special.ndtri((1 + confidence) / 2) / np.sqrt(max(len(values), 4))
        for panel in row[2:]:
            panel.axhspan(-limit, limit, color=GREY, alpha=0.25, lw=0, label=f"{confidence * 100:g}% of white noise")
            reach = max(2 * limit, *np.abs(panel.get_ylim()))
            panel.set_ylim(-reach, reach)
    kind = "Free-run error" if result.system.is_output_error else "One-step error"
    titles = kind, "Distribution", "Autocorrelation", "Correlation with inputs"
    for column, title, label in zip(grid.T, titles, ("", "density", "lag (samples)", "lag (samples)"), strict=False):
        column[0].set_title(title, fontsize=9)
        column[-1].set_xlabel(label)
    timeline.mark(grid[:, 0])
    return canvas.finish(figure, more, more_inputs)


def _distribution(panel: Axes, values: Array, limits: tuple[float, float]) -> None:
    """A sideways histogram with its Gaussian, both relative to the Gaussian's peak."""
    panel.set(xticks=[], ylim=limits)
    panel.tick_params(labelleft=False)
    panel.yaxis.get_offset_text().set_visible(False)
    if len(values) > 1 and (spread := values.std()) > 1e-9 * np.abs(values).max():
        density, edges = np.histogram(values, int(np.clip(np.sqrt(len(values)), 5, 40)), density=True)
        heights, levels = density * spread * np.sqrt(2 * np.pi), np.linspace(*limits, 200)
        panel.stairs(heights, edges, orientation="horizontal", fill=True, color=GREY)
        panel.plot(np.exp(-(((levels - values.mean()) / spread) ** 2) / 2), levels, c=GREEN, lw=1, label="Gaussian")


def modes(result: Result, data: Data = None, *, outputs: Names = None) -> Figure:
    """The measurements above a strip for each mode: when it was logged or, for hidden modes, how likely it was."""
    runs, system = [at_model_rate(result, run) for run in runs_of(result, data)], result.system
    if not isinstance(system, SwitchingSystem):
        raise InputError(f"This is a {result.structure.describe()}, which has no modes. Fit Jump to get some.")
    shown, more = canvas.chosen(result.channels.measured, outputs, 2, "outputs")
    names = system.modes[:20]
    heights = [1.2] * len(shown) + [0.3 * len(names) + 0.3]
    figure, grid = canvas.panels(len(heights), 1, sum(heights) + 0.7, sharex=True, height_ratios=heights)
    timeline, measured = TimeAxis(runs), joined(run.measured for run in runs)
    time, strips = timeline.times(runs), grid[-1, 0]
    for panel, index in zip(grid[:, 0], shown, strict=False):
        canvas.line(panel, time, measured[:, index], color=DARK, linewidth=0.8)
        panel.set_ylabel(plain(result.channels.measured[index], 14, 2))
    each = [system.mode_chances(run) for run in runs]
    chances = joined(joined([own], len(run) - len(own)) for own, run in zip(each, runs, strict=True))
    for index in range(len(names)):
        rows, colour = canvas.extremes(chances[:, index]), COLOURS[index % len(COLOURS)]
        floor = len(names) - 1 - index
        strips.fill_between(time[rows], floor, floor + 0.9 * chances[rows, index], step="post", color=colour, lw=0)
    strips.set_yticks(np.arange(len(names))[::-1] + 0.45, [plain(str(name), 16) for name in names])
    strips.set(ylim=(0, len(names)), ylabel="mode")
    strips.grid(visible=False)
    timeline.mark(grid[:, 0])
    hidden = "A strip's height is the probability of its mode, from 0 to 1." * system.has_hidden_modes
    rest = f"The first {len(names)} of {len(system.modes)} modes are shown." * (len(names) < len(system.modes))
    return canvas.finish(figure, hidden, more, rest)
