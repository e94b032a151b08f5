"""Figures of monitors, plans, designs and controllers."""

import math
from dataclasses import fields, replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.lqr.controller import Controller
from certidyn.control.running import Running
from certidyn.data.arrays import Seed
from certidyn.data.trajectory import as_runs
from certidyn.experiment.design.result import Design
from certidyn.experiment.monitor.demand import Demand
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.plan.result import MEANINGS, Plan
from certidyn.reporting.figures import canvas
from certidyn.reporting.figures.canvas import BLUE, DARK, GREEN, GREY, RED, Figure, Names, plain
from certidyn.reporting.figures.dynamics import settling_steps
from certidyn.reporting.figures.signals import Data
from certidyn.systems.linear_system import LinearSystem


def stopping(monitor: Monitor, data: Data = None) -> Figure:
    """The bound against samples, with the tolerance and the stop. The monitor is left as it is.

    A monitor that has no history of its own gets one from `data`, which is passed through a copy.
    """
    if not len(canvas.expect(monitor, Monitor, "a Monitor").history) and data is not None:
        runs, settings = as_runs(data), {field.name: getattr(monitor, field.name) for field in fields(Demand)}
        monitor = Monitor(**settings, channels=runs[0].channels)
        for run in runs:
            monitor.start_run()
            monitor.update(run.states, run.inputs, outputs=run.outputs, modes=run.modes)
    tolerance, history = monitor.tolerance, monitor.history
    samples, shortfalls, _ = history[np.isfinite(history[:, 1])].T
    failures = history[history[:, 2] > 0, 0]
    radius = tolerance.radius if isinstance(tolerance, Tolerance) and tolerance.is_radius else None
    figure, ((panel,),) = canvas.panels(1, 1, 3.4)
    panel.set(xlabel="samples", ylabel="bound on the spectral-norm error" if radius else "bound over the tolerance")
    if not samples.size:
        canvas.placeholder(panel, "There is no bound yet.")
        return canvas.finish(figure, monitor.status())
    bounds = shortfalls * (radius or 1)
    panel.loglog(samples, bounds, ".-", color=BLUE, markersize=4, linewidth=1, label="bound at each decision")
    panel.axhline(radius or 1, color=DARK, linestyle="--", linewidth=0.9, label="tolerance")
    if failures.size:
        panel.axvline(failures[0], color=RED, linestyle=":", label="first failed check")
    if monitor.done:
        panel.plot(monitor.samples, bounds[-1], "o", color=GREEN, label=f"stop, {monitor.grade}")
    unproven = "After a failed check, the curve is approximate." * bool(failures.size)
    return canvas.finish(figure, monitor.status(), unproven)


def plan(budget: Plan) -> Figure:
    """The three sample counts of a plan, with their likely range if the plan came from a pilot fit."""
    canvas.expect(budget, Plan, "the result of plan for a tolerance")
    figure, ((panel,),) = canvas.panels(1, 1, 2.2)
    counts = np.array([getattr(budget, name) for name in MEANINGS], float)
    finite = np.maximum(counts[np.isfinite(counts)], 1)
    low, high = budget.uncertainty or (1, 1)
    limits = (
        finite.min(initial=np.inf if finite.size else 1) * max(low, 0.01) / 3,
        finite.max(initial=1) * min(high, 100) * 3,
    )
    for place, count in enumerate(counts):
        spot = float(np.clip(count, 1, limits[1] / 1.5))
        panel.plot(spot, place, "o" if math.isfinite(count) else ">", color=BLUE)
        text = f"{count:,.0f}" if math.isfinite(count) else "never"
        panel.annotate(text, (spot, place), (0, 6), textcoords="offset points", ha="center", fontsize=8)
        if budget.uncertainty and math.isfinite(count):
            ends = np.clip([spot * low, spot * high], *limits)
            panel.hlines(place, *ends, color=BLUE, alpha=0.3, linewidth=6, label="likely range")
    panel.set_yticks(range(len(counts)), list(MEANINGS))
    panel.set(xscale="log", xlim=limits, ylim=(len(counts) - 0.5, -0.7), xlabel="samples")
    return canvas.finish(figure)


def design(design: Design, *, inputs: Names = None) -> Figure:
    """One period of each input, and the amplitudes of the sinusoids that make it up."""
    channels = canvas.expect(design, Design, "the result of design_input").channels
    shown, more = canvas.chosen(channels.inputs, inputs, 6, "inputs")
    figure, grid = canvas.panels(len(shown), 2, 1.5 * len(shown) + 0.8, sharex="col", width_ratios=[3, 2])
    lines = np.arange(1, design.period // 2 + 1)
    sides = np.where(2 * lines == design.period, 1, 2)[:, None]
    amplitudes = sides * np.abs(np.fft.rfft(design.waveform, axis=0)[lines]) / design.period
    frequencies, time = 2 * np.pi * lines / (design.period * channels.dt), channels.dt * np.arange(design.period + 1)
    for (signal, spectrum), index in zip(grid, shown, strict=True):
        canvas.line(signal, time, design.signal(design.period + 1)[:, index], color=BLUE, drawstyle="steps-post")
        signal.axhline(design.level[index], color=DARK, linewidth=0.7, linestyle="--", label="operating point")
        signal.set_ylabel(plain(channels.inputs[index], 16, 2))
        signal.margins(x=0)
        rows = np.union1d(canvas.extremes(amplitudes[:, index]), np.arange(min(len(lines), 200)))
        spectrum.vlines(frequencies[rows], 0, amplitudes[rows, index], color=BLUE, linewidth=1.2)
        spectrum.set(xscale="log", ylim=(0, None), ylabel="amplitude")
    grid[0, 0].set_title("One period", fontsize=9)
    grid[0, 1].set_title("Spectrum", fontsize=9)
    grid[-1, 0].set_xlabel(f"time ({canvas.time_unit(channels)})")
    grid[-1, 1].set_xlabel(f"frequency (rad per {canvas.per_time(channels)})")
    return canvas.finish(figure, more)


def closed_loop(
    controller: Running,
    *,
    steps: int | None = None,
    initial: ArrayLike | None = None,
    outputs: Names = None,
    inputs: Names = None,
    rng: Seed = 0,
) -> Figure:
    """The controller on its model, with noise, as in `Controller.simulate`.

    A regulator without a set point is set against a stable model that is left alone under the same noise.
    """
    canvas.expect(controller, Running, "the result of pid, lqr or mpc")  # type: ignore[type-abstract]
    channels, system = controller.channels, controller.system
    if steps is None:
        steps = max(settling_steps(system), 100) if isinstance(system, LinearSystem) else 100
    seed = int(np.random.default_rng(rng).integers(2**32))
    run = controller.simulate(steps, initial=initial, rng=seed)
    shown, more = canvas.chosen(channels.measured, outputs, 4, "outputs")
    driving, more_inputs = canvas.chosen(channels.manipulated, inputs, 3, "inputs")
    count = len(shown) + len(driving)
    figure, grid = canvas.panels(count, 1, 1.25 * count + 0.8, sharex=True)
    free = None
    is_regulator = controller.setpoint is None and isinstance(system, LinearSystem) and system.is_stable
    if is_regulator and isinstance(controller, Controller):
        free = replace(controller, K=0 * controller.K).simulate(steps, initial=initial, rng=seed)
    for panel, index in zip(grid[:, 0], shown, strict=False):
        if free is not None:
            canvas.line(panel, free.time, free.measured[:, index], color=GREY, label="without control")
        canvas.line(panel, run.time, run.measured[:, index], color=RED, label="with control")
        if controller.setpoint is not None and np.isfinite(controller.setpoint[index]):
            panel.axhline(controller.setpoint[index], color=DARK, linewidth=0.8, linestyle="--", label="set point")
        panel.set_ylabel(plain(channels.measured[index], 14, 2))
        panel.margins(x=0)
    for panel, index in zip(grid[len(shown) :, 0], driving, strict=True):
        canvas.line(panel, run.time, run.drive[:, index], color=BLUE, drawstyle="steps-post", label="input")
        for limit in () if controller.limits is None else controller.limits[:, index]:
            if np.isfinite(limit):
                panel.axhline(limit, color=DARK, linewidth=0.8, linestyle=":", label="limit")
        panel.set_ylabel(plain(channels.inputs[index], 14, 2))
        panel.margins(x=0)
    grid[-1, 0].set_xlabel(f"time ({canvas.time_unit(channels)})")
    return canvas.finish(figure, more, more_inputs)
