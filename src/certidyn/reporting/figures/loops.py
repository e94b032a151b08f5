"""Figures of a controller in closed loop, on its model and on other plants that the data allows."""

import numpy as np

from certidyn.control.responses import step_responses
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, DARK, GREY, RED, Axes, Figure, Names, plain
from certidyn.systems.linear_system import LinearSystem

MOST_LOOPS = 2
VIEW = 3.0  # how far from the origin a Nyquist curve is drawn


def loop_responses(controller: Running, *, output: Names = None, input: Names = None) -> Figure:
    """One measured channel and one input, after a unit step in the set point and after a unit load on that input.

    The band holds the responses on the plants that the controller keeps. There is no noise, and no limit is active.
    """
    channels, tracked = _linear(controller).channels, controller.tracked.tolist()
    shown = canvas.chosen(channels.measured, output, 1, "outputs")[0][0] if output or not tracked else tracked[0]
    driving = canvas.chosen(channels.manipulated, input, 1, "inputs")[0][0]
    steps = {f"a load on {plain(channels.inputs[driving], 24)}": step_responses(controller, load=driving)}
    if shown in tracked:
        steps = {"a step in the set point": step_responses(controller, setpoint=shown)} | steps
    figure, grid = canvas.panels(2, len(steps), 4.2, sharex="col")
    for (above, below), (title, responses) in zip(grid.T, steps.items(), strict=True):
        _with_band(above, responses.time, responses.measured[..., shown])
        _with_band(below, responses.time, responses.inputs[..., driving])
        above.set_title(f"After {title}", fontsize=9)
        below.set_xlabel(f"time ({canvas.time_unit(channels)})")
    grid[0, 0].set_ylabel(plain(channels.measured[shown], 20, 2))
    grid[1, 0].set_ylabel(plain(channels.inputs[driving], 20, 2))
    return canvas.finish(figure)


def nyquist(controller: Running, *, inputs: Names = None) -> Figure:
    """The loop's response, broken at each input with the others closed, and the margin about -1."""
    channels, curves = _linear(controller).channels, controller.broken_loops()
    driving, more = canvas.chosen(channels.manipulated, inputs, MOST_LOOPS, "inputs")
    figure, (row,) = canvas.panels(1, len(driving), 4.2)
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 241))
    for panel, index in zip(row, driving, strict=True):
        own, *others = np.where(np.abs(curves[..., index]) < 10 * VIEW, curves[..., index], np.nan)
        panel.plot(circle.real, circle.imag, color=GREY, linewidth=0.6, linestyle=":")
        for other in others:
            panel.plot(
                other.real, other.imag, color=BLUE, alpha=0.2, linewidth=0.7, label="plants that the data allows"
            )
        panel.plot(own.real, own.imag, color=RED, linewidth=1.2, label="model")
        nearest = float(np.abs(1 + curves[0, :, index]).min())
        panel.fill(nearest * circle.real - 1, nearest * circle.imag, color=GREY, alpha=0.25, label="margin")
        panel.plot(-1, 0, "+", color=DARK)
        panel.set(xlim=(-VIEW, VIEW / 2), ylim=(-0.75 * VIEW, VIEW / 2), aspect="equal", xlabel="real part")
        panel.set_title(f"At {plain(channels.inputs[index], 24)}: peak sensitivity {1 / nearest:.3g}", fontsize=9)
    row[0].set_ylabel("imaginary part")
    return canvas.finish(figure, more)


def _linear(controller: Running) -> Running:
    canvas.expect(controller, Running, "the result of pid, lqr or mpc")  # type: ignore[type-abstract]
    if not isinstance(controller.system, LinearSystem):
        raise InputError(
            "A controller with a gain for each mode or level has no one response. Plot closed_loop instead, or one of "
            "a schedule's loops."
        )
    return controller


def _with_band(panel: Axes, time: Array, responses: Array) -> None:
    canvas.line(panel, time, responses[:, 0], color=RED, label="model")
    low, high = responses.min(axis=1), responses.max(axis=1)
    canvas.frame(panel, responses[:, 0], low, high)
    if responses.shape[1] > 1:
        canvas.band(panel, time, low, high, label=f"range over {responses.shape[1] - 1} plants that the data allows")
    panel.margins(x=0)
