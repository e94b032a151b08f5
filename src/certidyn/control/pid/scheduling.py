"""Tune a loop at several levels of its input, so that it keeps its margin at all levels that the log covers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.pid.joint import Case, adjusted, need_integral, shared_notes
from certidyn.control.pid.loops import Loops
from certidyn.control.pid.schedule import Schedule, interpolated
from certidyn.control.pid.search import QUICKEST_FILTER
from certidyn.control.pid.settings import Settings
from certidyn.control.pid.single import WORTH_A_NOTE, Draft, Pair, Request
from certidyn.control.pid.trial import interval_over, load_error
from certidyn.control.running import as_limits, as_setpoint
from certidyn.control.subject import Subject, fit_notes, levels_of
from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.linearised import Linearised
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number, span
from certidyn.systems.linear_system import LinearSystem

MOST_LEVELS = 12
BEYOND = 0.1  # of the logged range, by which a level may leave it, and the input too unless limits are given
CHECKS = 3  # of the margin, from each level to the next and to each end of the range


def tune_schedule(
    source: LinearSystem | Result,
    at: ArrayLike,
    request: Request,
    *,
    output: str | int | None,
    input: str | int | None,
    dt: float | None,
) -> Schedule:
    if not isinstance(source, Result) or source.system.linear_parts:
        raise InputError(
            "A schedule needs a nonlinear fit, since a linear model is the same at every level. Fit "
            "NonlinearStateSpace() (--model nonlinear-statespace), or leave at out."
        )
    need_integral(request, "A schedule needs")
    fit, usual = source, Pair.of(Subject.of(source, dt, "pid"), output, input)
    name, notes = usual.channels.inputs[0], []
    logged = fit.operating_range[name]
    knots = _as_levels(at, name, logged)
    if request.limits is None:
        low, high = logged + BEYOND * np.ptp(logged) * np.array([-1, 1])
        request = replace(request, limits=(low, high))
        text = f"{name} is kept within {span(low, high)}, near its logged range, since the plant is unknown beyond."
        notes.append(Note("limits", f"{text} Give the actuator's own with limits= or --limits."))
    bounds = as_limits(request.limits, 1)
    assert bounds is not None

    def pair_at(level: float) -> Pair:
        inputs = levels_of(fit)[len(fit.channels.measured) :]
        inputs[usual.input] = level
        return replace(usual, subject=Subject.of(fit.linearise(inputs=inputs), dt, "pid"))

    drafts = {level: Draft.of(pair_at(level), replace(request, setpoint=None)) for level in knots.tolist()}
    first, cases, steady, unknown = drafts[knots[0]], [], [], []
    ends = np.clip(logged, *bounds[:, 0])
    for level in _checked_levels(knots, ends):
        try:
            pair = drafts[level].pair if level in drafts else pair_at(level)
        except InputError:  # it has no steady state there
            unknown.append(level)
            continue
        plants = drafts[level].loops if level in drafts else pair.loops()
        if _acts_alike(plants, first):
            cases.append(Case(plants, partial(_in_force, knots, level), np.ones(1), np.ones(1)))
            steady.append((level, _output_at_rest(pair)))
        elif level in drafts:
            raise InputError(
                f"{name} moves {usual.channels.measured[0]} one way at {knots[0]:g} and the other way at {level:g}. "
                "Keep the levels and the limits on one side of the turn."
            )
        else:
            unknown.append(level)
    alone = _of_one_form([draft.tuning.settings for draft in drafts.values()], usual.model.dt)
    if (settings := adjusted(list(drafts.values()), alone, cases)) is None:
        raise InputError(f"No settings at these levels keep the loop stable between them. Give more levels of {name}.")

    tuned = [draft.controller(fit, one) for draft, one in zip(drafts.values(), settings, strict=True)]
    loops = tuple(replace(loop, setpoint_weight=min(one.setpoint_weight for one in tuned)) for loop in tuned)
    peaks = np.max([case.survey(settings, case.plants)[0] for case in cases], axis=0)
    peak, stable, drawn = (
        interval_over(peaks, first.asked.confidence),
        int(np.isfinite(peaks[1:]).sum()),
        len(peaks) - 1,
    )
    named = {f"At {number(level)}": loop for level, loop in zip(knots, loops, strict=True)}
    notes += shared_notes(named, float(peak.high), stable, drawn, "More levels or a longer test may do better.")
    for level, loop in zip(knots, loops, strict=True):
        if (
            price := loop.tuned.load_error / load_error(drafts[level].tuning.settings, drafts[level].loops)
        ) > WORTH_A_NOTE:
            text = (
                f"Keeping the margin at the levels around {number(level)} adds {price - 1:.0%} to the load error there."
            )
            notes.append(Note("levels", f"{text} More levels, or narrower limits, would save that."))
    if unknown:
        text = (
            f"With {name} at {', '.join(map(number, unknown))}, the model has no steady state or may act the other way."
        )
        notes.append(Note("unchecked", f"{text} No margin holds there, so keep away with limits."))
    return Schedule(
        fit.system,
        usual.channels,
        knots,
        loops,
        steady=np.transpose(steady),
        peak=peak,
        stable=stable,
        drawn=drawn,
        setpoint=None if request.setpoint is None else as_setpoint(request.setpoint, usual.channels),
        limits=bounds,
        grade="approximate" if stable == drawn else "none",
        reasons=(*notes, *fit_notes(fit, usual.channels)),
        levels=loops[0].levels,
    )


def _as_levels(at: ArrayLike, name: str, logged: tuple[float, float]) -> Array:
    levels, slack = np.unique(as_floats(at, "at")), BEYOND * np.ptp(logged)
    if not (2 <= len(levels) <= MOST_LEVELS and logged[0] - slack <= levels[0] and levels[-1] <= logged[1] + slack):
        raise InputError(
            f"at is {levels[: MOST_LEVELS + 1].tolist()}; it needs 2 to {MOST_LEVELS} different levels of {name} "
            f"within its logged range, {span(*logged)}."
        )
    return levels


def _checked_levels(knots: Array, ends: Array) -> list[float]:
    corners = np.unique([min(ends[0], knots[0]), *knots, max(ends[1], knots[-1])])
    return [*np.linspace(corners[:-1], corners[1:], CHECKS, endpoint=False).T.ravel().tolist(), float(corners[-1])]


def _acts_alike(plants: Loops, first: Draft) -> bool:
    """Whether the input surely moves the output the way that it does at the first level."""
    is_against = plants.signs != first.loops.signs[0]
    return plants.has_lasting_effect and not is_against[0] and is_against.mean() <= 1 - first.asked.confidence


def _output_at_rest(pair: Pair) -> float:
    assert pair.subject.fit is not None
    point, system = pair.subject.fit.structure, pair.subject.fit.system
    assert isinstance(point, Linearised)
    return float(system.observe(point.state[None], point.inputs[None])[0, pair.output])


def _in_force(knots: Array, level: float, settings: Sequence[Settings]) -> list[Settings]:
    return [interpolated(knots, settings, level)]


def _of_one_form(settings: list[Settings], dt: float) -> list[Settings]:
    """A filter that any level has is had by all, since one that faded out would ring on the way."""
    for key in ("filter_time", "measurement_filter"):
        if any(getattr(one, key) for one in settings):
            settings = [replace(one, **{key: max(getattr(one, key), QUICKEST_FILTER * dt)}) for one in settings]
    return settings
