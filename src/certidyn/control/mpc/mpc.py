"""Design a predictive controller from a system or a fit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control import spectrum
from certidyn.control.loop import EXPOSED
from certidyn.control.mpc.controller import MPC, Course, as_course, tracked_by
from certidyn.control.mpc.problem import MOST_GROWTH, Problem
from certidyn.control.mpc.trial import try_constraints
from certidyn.control.mpc.tuning import Demands, Tuning, tune, upper
from certidyn.control.pid.single import as_peak
from certidyn.control.running import as_limits
from certidyn.control.subject import KEPT_DRAWS, Subject, fit_notes
from certidyn.data.arrays import Array, as_flag, as_floats
from certidyn.data.errors import InputError, import_extra, unknown_name
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem

MOST_STATES = 1500  # with the inputs that a dead time holds
MOST_KEPT_STATES = 40  # of a model, for drawn plants to be kept with its controller
MOST_CHANNELS = 8  # of the outputs, and of the inputs that may be moved
WIDEST_SPAN = 4  # times the range that an input covered in the log
NOISE_SHARE = 0.05  # of its span: the deviation by which the sensors' noise may move an input
NEAR_LIMIT = 0.9  # of the limit on the noise, from which it counts as reached
Ranges = ArrayLike | Mapping[str, ArrayLike]


def mpc(
    source: LinearSystem | Result,
    sensitivity: float = 1.6,
    *,
    setpoint: Course | None = None,
    limits: Ranges | None = None,
    rate: Ranges | None = None,
    bounds: Ranges | None = None,
    guard: bool = True,
    dt: float | None = None,
) -> MPC:
    """A model predictive controller that leaves no offset, and needs no horizons or weights.

    It is the fastest whose peak sensitivity is at most `sensitivity` on the plants that the data allows, at the fit's
    confidence level: 1.2 is gentle and 2 is aggressive. It keeps the sensors' noise from moving an input by more than
    a twentieth of its span. With `guard`, it follows loads slowly enough that no light resonance which the log could
    not have shown would make it unstable.

    `setpoint` has a value for each measured channel (NaN leaves one free), or a row of them for each step of a known
    course. `limits` is (low, high) and `rate` the largest move in one step, for all inputs or for each; these are never
    broken. `bounds` is (low, high) for all outputs or for each; they go before the set points, and give way where they
    cannot be kept. All four may also map names to values.

    `dt` is the time between steps, by default that of the log. Measured disturbances get feedforward.
    """
    import_extra("daqp", "mpc")
    asked, subject = as_peak(sensitivity), Subject.of(source, dt, "mpc")
    _check_size(subject)
    if subject.fit is not None:
        subject.fit.require_log("mpc")
    channels, fit, draws = subject.channels, subject.fit, subject.draws
    course = None if setpoint is None else as_course(setpoint, channels)
    goal = None if course is None else course[0]
    limits, bounds = _as_ranges(limits, "limits", channels.manipulated), _as_ranges(bounds, "bounds", channels.measured)
    rate, tracked = _as_rate(rate, channels.manipulated), tracked_by(goal, channels)
    spans, has_spans = _spans(subject, limits), fit is not None or bool(np.isfinite(limits).all())
    _check_reach(subject, spans, tracked)
    confidence = 0.95 if fit is None else fit.certificate.confidence
    problem = Problem(subject.system, spans, tracked, 1.0, float(max(spans / rate)))
    pressed = np.union1d(tracked, np.flatnonzero(np.isfinite(bounds).any(axis=0)))
    demands = Demands(asked, confidence, NOISE_SHARE if has_spans else math.inf, as_flag(guard, "guard"), pressed)
    if (tuning := tune(subject, problem, demands)) is None:
        raise InputError(
            "No predictive controller stabilises this model. The inputs may not reach an unstable part of it, or the "
            "outputs that have a set point may not show that part. Give more outputs a set point, or try lqr."
        )
    controller = MPC(
        subject.system,
        channels,
        setpoint=goal,
        course=course if course is not None and len(course) > 1 else None,
        limits=limits,
        rate=rate,
        bounds=bounds,
        spans=spans,
        speed=tuning.speed,
        calm=tuning.calm,
        peak=float(tuning.peaks[0]),
        peak_bound=upper(tuning.peaks[1:], confidence),
        confidence=confidence,
        grade="none",
        reasons=(),
        levels=subject.levels,
        plants=tuple(draws[:KEPT_DRAWS]) if subject.system.core.state_size <= MOST_KEPT_STATES else (),
    )
    holds, notes = math.isfinite(controller.peak_bound) or not draws, _margin_notes(controller, tuning, asked)
    if any(np.isfinite(one).any() for one in (limits, rate, bounds)):
        peaks = tuning.peaks[1:]
        hardest = [draws[index] for index in np.argsort(-peaks) if peaks[index] < math.inf]
        settles, note = try_constraints(controller, hardest, has_spans=has_spans)
        holds, notes = holds and settles, [*notes, note]
    if fit is not None and not (draws and fit.certificate.grade != "none" and fit.verdict.usable_for_control):
        holds = False
        notes.append(Note("draws", "This fit cannot vouch for a controller."))
    notes += [*_setpoint_notes(subject, controller), *subject.notes, *fit_notes(source, channels)]
    return replace(controller, grade=("approximate" if fit else "nominal") if holds else "none", reasons=tuple(notes))


def _check_size(subject: Subject) -> None:
    system = subject.system
    if system.modes:
        raise InputError("A jump system has a response in each mode. Design for system.in_mode(label), or use lqr.")
    if max(subject.moved, system.output_size) > MOST_CHANNELS:
        raise InputError(
            f"This model has {subject.moved} inputs to move and {system.output_size} outputs; mpc is limited to "
            f"{MOST_CHANNELS} of each. Fit a part of the plant."
        )
    if system.state_size > MOST_STATES:
        raise InputError(
            f"With the inputs in its dead times, this model has {system.state_size} states; mpc is limited to "
            f"{MOST_STATES}. Give a longer dt, such as {system.dt * math.ceil(10 * system.state_size / MOST_STATES):g}."
        )
    if system.taps.depths.max() * math.log(max(system.spectral_radius, 1)) > math.log(MOST_GROWTH):
        raise InputError("This model runs away within its dead time, so no controller could hold it. Check the fit.")


def _check_reach(subject: Subject, spans: Array, tracked: Array) -> None:
    """A response that fades with the frequency, in some direction, has no lasting effect there."""
    system = subject.system
    responses = (
        system.frequency_response(spectrum.LOWEST * np.array([1, 10]) / system.dt)[:, tracked, : len(spans)] * spans
    )
    sizes = np.linalg.norm(responses[1], axis=1, keepdims=True)
    lower, higher = np.linalg.svd(responses / np.where(sizes > 0, sizes, 1), compute_uv=False)[:, -1]
    if lower <= max(higher / 3, 1e-13):
        names = ", ".join(subject.channels.measured[index] for index in tracked)
        effect = f"cannot hold {names} apart" if len(tracked) > 1 else f"have no lasting effect on {names}"
        raise InputError(
            f"In this model, the inputs {effect}. Give set points to other outputs, or record longer steps."
        )


def _spans(subject: Subject, limits: Array) -> Array:
    """How far each input may move. With neither a log nor limits, the spans make the inputs about equally strong."""
    widths, system = limits[1] - limits[0], subject.system
    if subject.fit is not None:
        logged = np.array([subject.input_range(index) for index in range(subject.moved)])
        widths = np.minimum(widths, np.where(logged > 0, WIDEST_SPAN * logged, np.inf))
    if np.isfinite(widths).all():
        return widths
    sizes = np.abs(system.frequency_response(np.geomspace(1e-3, 1, 10) / system.dt)).max(axis=0)[:, : subject.moved]
    outputs, inputs = np.nonzero(sizes)
    terms = np.hstack([np.eye(subject.moved)[inputs], np.eye(len(sizes))[outputs]])
    return np.exp(-np.linalg.lstsq(terms, np.log(sizes[outputs, inputs]))[0][: subject.moved])


def _by_name(values: Ranges, names: tuple[str, ...], default: ArrayLike) -> Any:
    if not isinstance(values, Mapping):
        return values
    for name in values:
        if name not in names:
            raise unknown_name("channel", str(name), names)
    return [values.get(name, default) for name in names]


def _as_ranges(values: Ranges | None, name: str, channels: tuple[str, ...]) -> Array:
    """A row of lower ends and a row of upper ones, which are infinite where there is none."""
    given = _by_name({} if values is None else values, channels, (-np.inf, np.inf))
    try:
        return np.asarray(as_limits(given, len(channels)))
    except InputError:
        raise InputError(
            f"{name} is {values!r}; it needs (low, high) with low below high, once or for each of {channels}. An "
            "open end is None or infinite."
        ) from None


def _as_rate(rate: Ranges | None, inputs: tuple[str, ...]) -> Array:
    values = as_floats(_by_name({} if rate is None else rate, inputs, np.inf), "rate")
    if values.shape not in ((), (len(inputs),)) or not (values > 0).all():
        raise InputError(
            f"rate is {rate!r}; it needs the largest move in a step, above 0, once or for each of {inputs}."
        )
    return np.broadcast_to(values, len(inputs)).copy()


def _margin_notes(controller: MPC, tuning: Tuning, asked: float) -> list[Note]:
    notes, drawn = [], tuning.peaks[1:]
    if len(drawn):
        text = f"The loop is stable on {np.isfinite(drawn).sum()} of {len(drawn)} plants drawn about the fit."
        notes.append(Note("draws", text if np.isfinite(drawn).all() else f"{text} Record larger or longer steps."))
    if controller.peak > asked or (len(drawn) and controller.peak_bound > asked):
        text = (
            f"No tuning that was tried meets all demands with a peak sensitivity of {asked:g}, so this is the nearest."
        )
        notes.append(Note("sensitivity", text))
    if tuning.exposure > 1:
        notes.append(Note("resonance", f"{EXPOSED} If the plant can ring, record quicker moves."))
    if tuning.noise > 1:
        notes.append(Note("noise", "This plant needs a speed at which the sensors' noise moves the inputs widely."))
    elif tuning.noise > NEAR_LIMIT:
        notes.append(Note("noise", "The sensors' noise holds the speed back, since it would move the inputs too much."))
    return notes


def _setpoint_notes(subject: Subject, controller: MPC) -> list[Note]:
    notes, count = [], len(controller.tracked)
    if count > subject.moved:
        text = f"There are {count} set points and the inputs can hold {subject.moved}, so an offset may remain in each."
        notes.append(Note("offset", f"{text} Leave some outputs free, with bounds if they need any."))
    if controller.setpoint is None:
        return notes
    goal = controller.setpoint if controller.course is None else controller.course[-1]
    for name, value, low, high in zip(subject.channels.measured, goal, *controller.bounds, strict=True):
        if value < low or value > high:
            notes.append(Note("bounds", f"The set point of {name}, {number(value)}, is outside its bounds, which win."))
    return notes + subject.setpoint_notes(subject.system, subject.channels, goal, controller.limits)
