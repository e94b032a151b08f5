"""Figures of a linear model's behaviour. None needs the log."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_floats
from certidyn.data.errors import InputError
from certidyn.estimation.results.diagnostics import plausible_systems
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.results.result import Result
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, DARK, GREY, RED, Axes, Figure, Names, plain
from certidyn.systems.linear_system import LinearSystem

MOST_TIME_CONSTANTS = 8
MOST_STEPS = 2000
NO_BOUND = "The fit has no error bound."


def poles(result: Result) -> Figure:
    """The poles among those of other plausible models, beside the time constants with their intervals."""
    dynamics = _dynamics(result, "poles")
    figure, ((plane, times),) = canvas.panels(1, 2, 3.7)
    circle, own = np.exp(2j * np.pi * np.linspace(0, 1, 361)), dynamics.system.poles
    plane.plot(circle.real, circle.imag, color=GREY, linewidth=0.8, label="edge of stability")
    others = plausible_systems(result, int(np.clip(1500 // len(own), 10, 200)))
    if cloud := [pole for system in others if isinstance(system, LinearSystem) for pole in system.poles]:
        style = {"color": BLUE, "alpha": 0.3, "markersize": 4, "markeredgewidth": 0}
        plane.plot(np.real(cloud), np.imag(cloud), "o", label="plausible poles, approximate", **style)
    plane.plot(own.real, own.imag, "x", color=RED, markersize=6, label="estimate")
    reach = 1.1 * max(abs(own[0]), 1)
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
    result: Result, *, frequencies: ArrayLike | None = None, outputs: Names = None, inputs: Names = None
) -> Figure:
    """Gain and phase with their bands. `frequencies` are in radians per unit of time, by default up to Nyquist's."""
    dynamics = _dynamics(result, "frequency response", driven=True)
    grid_points = _frequencies(dynamics.system, result.rows) if frequencies is None else frequencies
    points = np.unique(as_floats(grid_points, "frequencies"))
    if not points.size or not (np.isfinite(points) & (points > 0)).all():
        raise InputError(f"frequencies must be positive and finite for a logarithmic axis; got {points}.")
    shown, more = canvas.chosen(result.channels.measured, outputs, 3, "outputs")
    driving, more_inputs = canvas.chosen(result.channels.inputs, inputs, 3, "inputs")
    ratios = [1.5, 1] * len(shown)
    figure, grid = canvas.panels(len(ratios), len(driving), 2.5 * len(shown) + 0.9, sharex=True, height_ratios=ratios)
    responses = [(grade, bounds.frequency_response(points)) for grade, bounds in _graded(dynamics)]
    # The estimate is cheap, so it gets a grid that is fine enough to follow the phase of a long delay.
    fine = points if frequencies is not None else np.union1d(points, np.linspace(points[0], points[-1], 500))
    own, coarse = replace(dynamics, region=None).frequency_response(fine), np.searchsorted(fine, points)
    for row, column in np.ndindex(len(shown), len(driving)):
        gain, phase = grid[2 * row : 2 * row + 2, column]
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
        gain.set_title(_path(result, shown[row], driving[column], len(driving)), fontsize=9)
        grid[2 * row, 0].set_ylabel("gain (dB)")
        grid[2 * row + 1, 0].set_ylabel("phase (degrees)")
        grid[-1, column].set_xlabel(f"frequency (rad per {canvas.per_time(result.channels)})")
    return canvas.finish(figure, NO_BOUND * (not responses), more, more_inputs)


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
    """The steps in which the slowest pole decays, or grows, by a factor of about 150."""
    rate = abs(np.log(max(system.spectral_radius, 1e-3)))
    return min(int(5 / max(rate, 1e-9)) + system.state_size + 5, MOST_STEPS)


def _dynamics(result: Result, name: str, *, driven: bool = False) -> Dynamics:
    dynamics = canvas.expect(result, Result, "the result of fit").dynamics
    if dynamics is None:
        raise InputError(f"Only a linear model has a plot of its {name}, and this is a {result.structure.describe()}.")
    if driven and not result.channels.inputs:
        raise InputError(f"A {name} needs a model with inputs. Name the inputs, and fit again.")
    return dynamics


def _graded(dynamics: Dynamics) -> list[tuple[str, Dynamics]]:
    """The bounds to draw: the certificate's and, within proven ones, the large-sample ones."""
    grade: str = dynamics.certificate.grade
    return [(grade, dynamics)] * (grade != "none") + [("approximate", dynamics.typical)] * (grade == "proven")


def _frequencies(system: LinearSystem, rows: int) -> Array:
    """From well below the slowest pole, through each resonance. A large model gets fewer, since its bands are dear."""
    lowest = np.clip(np.abs(system.poles - 1).min() / 20, 0.1 / rows, 0.03)
    peaks = np.angle(system.poles[(system.poles.imag > 0) & (np.abs(system.poles) > 0.9)])[:8]
    count = 150 if system.state_size <= 12 else 60
    return np.append(np.geomspace(lowest, np.pi, count), peaks[peaks > lowest]) / system.dt


def _decibels(size: Array) -> Array:
    return 20 * np.log10(np.maximum(size, 1e-30))


def _path(result: Result, output: int, source: int, columns: int) -> str:
    width = 38 // columns
    return f"{plain(result.channels.inputs[source], width)} → {plain(result.channels.measured[output], width)}"
