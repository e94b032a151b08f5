"""Figures of a linear model's behaviour. None needs the log, though one can show it."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_floats
from certidyn.data.errors import InputError
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.diagnostics import at_model_rate, plausible_systems
from certidyn.estimation.results.dynamics import Dynamics, FrequencyResponse
from certidyn.estimation.results.line_summary import LineSummary
from certidyn.estimation.results.result import Result
from certidyn.estimation.spectra import MeasuredResponse, measured_response
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, DARK, GREY, PALE, RED, Axes, Figure, Names, plain
from certidyn.reporting.figures.signals import Data, runs_of
from certidyn.systems.actuator import behind
from certidyn.systems.linear_system import LinearSystem

MOST_TIME_CONSTANTS = 8
MOST_SHAPES = 16
MOST_STEPS = 2000
LONGEST_WINDOW = 8192
NO_BOUND = "The fit has no error bound."


def poles(result: Result) -> Figure:
    """The poles among those of other plausible models, beside the time constants with their intervals."""
    dynamics = _dynamics(result, "poles")
    figure, ((plane, times),) = canvas.panels(1, 2, 3.7)
    circle, own = np.exp(2j * np.pi * np.linspace(0, 1, 361)), dynamics.system.poles
    plane.plot(circle.real, circle.imag, color=GREY, linewidth=0.8, label="edge of stability")
    others = plausible_systems(result, int(np.clip(1500 // max(len(own), 1), 10, 200)))
    if cloud := [pole for system in others if isinstance(system, LinearSystem) for pole in system.poles]:
        style = {"color": BLUE, "alpha": 0.3, "markersize": 4, "markeredgewidth": 0}
        plane.plot(np.real(cloud), np.imag(cloud), "o", label="plausible poles, approximate", **style)
    plane.plot(own.real, own.imag, "x", color=RED, markersize=6, label="estimate")
    reach = 1.1 * max(dynamics.system.spectral_radius, 1)
    plane.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xlabel="real part", ylabel="imaginary part")
    remark = _time_constants(times, dynamics)
    times.set_xlabel(f"time constant ({canvas.time_unit(result.channels)})")
    return canvas.finish(figure, remark, NO_BOUND * (dynamics.region is None))


def _time_constants(panel: Axes, dynamics: Dynamics) -> str:
    constants = dynamics.time_constants
    rows = np.flatnonzero(np.isfinite(constants.value))[:MOST_TIME_CONSTANTS]
    if not rows.size:
        canvas.placeholder(panel, "No pole has a time constant.")
        return ""
    values, places = constants.value[rows], np.arange(len(rows))
    limits = values.min() / 4, values.max() * 4
    for (grade, bounds), width, alpha in zip(_graded(dynamics), (10, 4), (0.3, 0.8), strict=False):
        low, high = np.clip([bounds.time_constants.low[rows], bounds.time_constants.high[rows]], *limits)
        name = canvas.interval_name(dynamics.certificate, grade)
        panel.hlines(places, low, high, color=BLUE, alpha=alpha, linewidth=width, label=name)
    panel.plot(values, places, "x", color=RED, markersize=6)
    names = [
        f"{pole.real:.3g} ± {pole.imag:.2g}j" if pole.imag else f"{pole.real:.4g}" for pole in constants.poles[rows]
    ]
    panel.set_yticks(places, names)
    panel.set(xscale="log", xlim=limits, ylim=(len(rows) - 0.5, -0.5), ylabel="pole")
    count = len(constants.value)
    return f"Time constants are shown for the {len(rows)} slowest of {count} poles that decay." * (len(rows) < count)


def frequency_response(
    result: Result,
    data: Data = None,
    *,
    frequencies: ArrayLike | None = None,
    outputs: Names = None,
    inputs: Names = None,
) -> Figure:
    """Gain and phase with their bands, under the response that the log shows without a model, and its coherence.

    `frequencies` are in radians per unit of time, by default over the fit's band. A loaded fit needs its log as `data`
    to show the measured response.
    """
    dynamics = _dynamics(result, "frequency response", driven=True)
    lowest = None if result.lines is None else float(result.lines.frequencies[0])
    grid_points = _frequencies(dynamics, result.rows, lowest) if frequencies is None else frequencies
    points = np.unique(as_floats(grid_points, "frequencies"))
    if not points.size or not (np.isfinite(points) & (points > 0)).all():
        raise InputError(f"frequencies must be positive and finite for a logarithmic axis; got {points}.")
    shown, more = canvas.chosen(result.channels.measured, outputs, 3, "outputs")
    driving, more_inputs = canvas.chosen(result.channels.inputs, inputs, 3, "inputs")
    measured = (data is None and _of_lines(result.lines)) or _measured(result, data)
    ratios = [1.5, 1, 0.8][: 2 + isinstance(measured, MeasuredResponse)]
    each, ratios = len(ratios), ratios * len(shown)
    figure, grid = canvas.panels(len(ratios), len(driving), sum(ratios) + 0.9, sharex=True, height_ratios=ratios)
    responses = [(grade, bounds.frequency_response(points)) for grade, bounds in _graded(dynamics)]
    # The estimate is cheap, so it gets a grid that is fine enough to follow the phase of a long delay.
    filling = [spread(points[0], points[-1], 500) for spread in (np.linspace, np.geomspace)]
    fine = points if frequencies is not None else np.union1d(points, filling)
    own, coarse = replace(dynamics, region=None).frequency_response(fine), np.searchsorted(fine, points)
    for row, column in np.ndindex(len(shown), len(driving)):
        gain, phase = grid[each * row : each * row + 2, column]
        entry = np.s_[:, shown[row], driving[column]]
        size, angle = _decibels(own.magnitude.value[entry]), own.phase.value[entry]
        for panel, values, room in ((gain, size, 6), (phase, angle, 25)):
            panel.semilogx(fine, values, color=RED, linewidth=1.2, label="estimate")
            panel.set_ylim(values.min() - room, values.max() + room)
            panel.margins(x=0)
        for (grade, response), alpha in zip(responses, (0.2, 0.4), strict=False):
            name, ends = canvas.interval_name(result.certificate, grade), response.magnitude
            canvas.band(gain, points, _decibels(ends.low[entry]), _decibels(ends.high[entry]), alpha=alpha, label=name)
            width = (response.phase.high - response.phase.value)[entry]
            canvas.band(phase, points, angle[coarse] - width, angle[coarse] + width, alpha=alpha)
        if measured is not None:
            _draw_measured(grid[each * row : each * (row + 1), column], measured, entry, fine, angle)
        if isinstance(measured, MeasuredResponse):
            grid[each * row + 2, 0].set_ylabel("coherence")
        gain.set_title(_path(result, shown[row], driving[column], len(driving)), fontsize=9)
        grid[each * row, 0].set_ylabel("gain (dB)")
        grid[each * row + 1, 0].set_ylabel("phase (degrees)" if each == 2 else "phase\n(degrees)")
        grid[-1, column].set_xlabel(f"frequency (rad per {canvas.per_time(result.channels)})")
    return canvas.finish(figure, NO_BOUND * (not responses), more, more_inputs)


def _of_lines(lines: LineSummary | None) -> FrequencyResponse | None:
    if lines is None or lines.gain is None or lines.phase is None:
        return None
    return FrequencyResponse(2 * np.pi * lines.frequencies, lines.gain * np.exp(1j * lines.phase), 0 * lines.gain)


def _measured(result: Result, data: Data) -> MeasuredResponse | None:
    """None without a log that shows it. Under feedback that takes set-points, or it would show the controller."""
    if data is None and not isinstance(result.source, Source):
        return None
    runs = [at_model_rate(result, run) for run in runs_of(result, data)]
    if not runs or (runs[0].setpoints is None and fed_back_inputs(runs)):
        return None
    try:
        return measured_response(behind(result.actuator, runs), window=LONGEST_WINDOW)
    except InputError:  # too few rows
        return None


def _draw_measured(panels: Array, measured: FrequencyResponse, entry: Any, span: Array, angle: Array) -> None:
    """Points over the model's gain and its phase `angle`, where the data resolves them."""
    frequencies, value = measured.frequencies, measured.value[entry]
    within = np.flatnonzero((span[0] <= frequencies) & (frequencies <= span[-1]))
    within = within[np.unique(np.geomspace(1, len(within), 400).astype(int)) - 1] if len(within) > 400 else within
    resolved = within[measured.radius[entry][within] < np.abs(value[within])]
    model = np.interp(frequencies[resolved], span, angle)
    turned = model + (np.degrees(np.angle(value[resolved])) - model + 180) % 360 - 180
    for panel, values in ((panels[0], _decibels(np.abs(value[resolved]))), (panels[1], turned)):
        panel.plot(frequencies[resolved], values, ".", color=DARK, markersize=3, label="measured")
    if isinstance(measured, MeasuredResponse):
        panels[2].semilogx(frequencies[within], measured.coherence[within, entry[1]], color=DARK, linewidth=0.8)
        panels[2].set(ylim=(0, 1.05), xlim=(span[0], span[-1]) if len(span) > 1 else None)


def distortion(result: Result, *, outputs: Names = None) -> Figure:
    """Each output on the excited lines, over the noise and distortion of periods, or else over the model's error."""
    if (lines := canvas.expect(result, Result, "the result of fit").lines) is None:
        raise InputError("Only a fit to the lines of a periodic test or of a frequency response has this plot.")
    shown, more = canvas.chosen(result.channels.measured, outputs, 4, "outputs")
    figure, grid = canvas.panels(len(shown), 1, 1.9 * len(shown) + 1, sharex=True)
    levels = {"distortion": lines.distortion, "noise in one period": lines.noise}
    for panel, output in zip(grid[:, 0], shown, strict=True):
        signal, error = _decibels(lines.signal[:, output]), _decibels(lines.error[:, output])
        panel.plot(lines.frequencies, signal, ".", color=DARK, markersize=3, label="measured")
        panel.plot(lines.frequencies, error, ".", color=PALE, markersize=2, label="error of the model")
        for (name, level), colour in zip(levels.items(), (RED, BLUE), strict=True):
            if level is not None:
                sizes = np.where(level[:, output] > 0, _decibels(level[:, output]), np.nan)
                panel.plot(lines.frequencies, sizes, color=colour, linewidth=1, label=name)
        panel.set(ylabel="size (dB)", xscale="log" if lines.frequencies[-1] > 300 * lines.frequencies[0] else "linear")
        panel.set_title(plain(result.channels.measured[output]), fontsize=9)
    grid[-1, 0].set_xlabel(f"frequency (cycles per {canvas.per_time(result.channels)})")
    return canvas.finish(figure, more)


def mode_shapes(result: Result) -> Figure:
    """How far each output swings in each mode, with its interval, beside the one that swings most."""
    modes, names = _dynamics(result, "mode shapes").modes, result.channels.measured
    if not len(modes) or len(names) < 2:
        raise InputError(f"Shapes need a mode and several outputs; this fit has {len(modes)} and {len(names)}.")
    count, places = min(len(modes), MOST_SHAPES), np.arange(len(names))
    rows, columns = -(-count // 4), min(count, 4)
    figure, grid = canvas.panels(rows, columns, 1.6 * rows + 0.9, sharex=True, sharey=True)
    for mode, panel in enumerate(grid.flat[:count]):
        low, high = np.clip([modes.shape.low[mode], modes.shape.high[mode]], -2, 2)
        panel.axhline(0, color=GREY, linewidth=0.8)
        panel.vlines(
            places, low, high, color=BLUE, linewidth=4, label=canvas.interval_name(result.certificate, "approximate")
        )
        panel.plot(places, modes.shape.value[mode], "o-", color=RED, markersize=3, linewidth=1, label="estimate")
        panel.set_title(f"{modes.frequency.value[mode]:.4g}, damped {modes.damping.value[mode]:.2%}", fontsize=9)
        every = 1 + len(names) // 8
        panel.set_xticks(places[::every], [plain(name, 10) for name in names[::every]], rotation=90)
        panel.set_ylim(-1.25, 1.25)
    for panel in grid.flat[count:]:
        panel.set_axis_off()
    more = f"The first {count} of {len(modes)} modes are shown." * (count < len(modes))
    return canvas.finish(figure, f"Frequencies are in cycles per {canvas.per_time(result.channels)}.", more)


def step_response(result: Result, *, steps: int | None = None, outputs: Names = None, inputs: Names = None) -> Figure:
    """The response to a unit step in each input, with its band; by default until it has settled."""
    dynamics = _dynamics(result, "step response", driven=True)
    shown, more = canvas.chosen(result.channels.measured, outputs, 4, "outputs")
    driving, more_inputs = canvas.chosen(result.channels.inputs, inputs, 3, "inputs")
    steps = settling_steps(dynamics.system) if steps is None else as_count(steps, "steps", 2)
    response = dynamics.step_response(steps)
    figure, grid = canvas.panels(len(shown), len(driving), 1.6 * len(shown) + 1, sharex=True)
    for row, column in np.ndindex(grid.shape):
        panel, entry = grid[row, column], np.s_[:, shown[row], driving[column]]
        value, low, high = response.value[entry], response.low[entry], response.high[entry]
        canvas.line(panel, response.time, value, color=RED, linewidth=1.2, label="estimate")
        canvas.frame(panel, value, low, high, room=1.5 * (response.grade != "none") or 0.05)
        if response.grade != "none":
            canvas.band(panel, response.time, low, high, label=canvas.interval_name(result.certificate, response.grade))
        if dynamics.system.is_stable:
            panel.axhline(dynamics.system.gain[entry[1:]], color=DARK, lw=0.7, ls="--", label="steady state")
        panel.margins(x=0)
        panel.set_title(_path(result, shown[row], driving[column], len(driving)), fontsize=9)
        grid[row, 0].set_ylabel("change per unit input")
        grid[-1, column].set_xlabel(f"time ({canvas.time_unit(result.channels)})")
    return canvas.finish(figure, NO_BOUND * (response.grade == "none"), more, more_inputs)


def settling_steps(system: LinearSystem) -> int:
    """The steps in which the slowest pole decays, or grows, by a factor of about 150, after any delay."""
    moduli = np.abs(system.poles[system.poles != 1])  # an integrator shows as soon as the others have settled
    rate = abs(np.log(moduli.max(initial=0.8 if 1 in system.poles else 1e-3)))
    return min(int(5 / max(rate, 1e-9)) + 5, MOST_STEPS) + system.plant.state_size


def _dynamics(result: Result, name: str, *, driven: bool = False) -> Dynamics:
    dynamics = canvas.expect(result, Result, "the result of fit").dynamics
    if dynamics is None:
        raise InputError(
            f"Only a linear model has a plot of its {name}, and this is a {result.structure.describe()}. "
            "Plot result.linearise()."
        )
    if driven and not result.channels.inputs:
        raise InputError(f"A {name} needs a model with inputs. Name the inputs, and fit again.")
    return dynamics


def _graded(dynamics: Dynamics) -> list[tuple[str, Dynamics]]:
    """The bounds to draw: the certificate's and, within proven ones, the large-sample ones."""
    grade: str = dynamics.certificate.grade
    return [(grade, dynamics)] * (grade != "none") + [("approximate", dynamics.typical)] * (grade == "proven")


def _frequencies(dynamics: Dynamics, rows: int, measured: float | None) -> Array:
    """Over the band, or from the lowest `measured` line or well below the slowest pole, and through each resonance.

    A large model gets fewer, since its bands are dear.
    """
    system, band = dynamics.system, dynamics.band
    lowest, highest = float(np.clip(np.abs(system.poles - 1).min(initial=1) / 20, 0.1 / rows, 0.03)), np.pi
    if band is not None and band.is_confined:
        highest = 2 * np.pi * band.high * system.dt * (1 - 1e-9)
        lowest = 2 * np.pi * band.low * system.dt * (1 + 1e-9) or min(lowest, highest / 30)
        lowest = lowest if band.low or measured is None else 2 * np.pi * measured * system.dt
    peaks = np.angle(system.poles[(system.poles.imag > 0) & (np.abs(system.poles) > 0.9)])[:20]
    count = 150 if len(system.poles) <= 16 else 60
    return np.append(np.geomspace(lowest, highest, count), peaks[(peaks > lowest) & (peaks < highest)]) / system.dt


def _decibels(size: Array) -> Array:
    return 20 * np.log10(np.maximum(size, 1e-30))


def _path(result: Result, output: int, source: int, columns: int) -> str:
    width = 38 // columns
    return f"{plain(result.channels.inputs[source], width)} → {plain(result.channels.measured[output], width)}"
