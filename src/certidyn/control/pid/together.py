"""Pair the inputs of a plant with its outputs, and tune the loops so that they keep their margin together."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from certidyn.control import spectrum
from certidyn.control.loop import Plants
from certidyn.control.pid.joint import Case, adjusted, need_integral, shared_notes
from certidyn.control.pid.multiloop import Multiloop
from certidyn.control.pid.single import Draft, Pair, Request
from certidyn.control.pid.trial import interval_over
from certidyn.control.plants import part
from certidyn.control.recovery import limit_notes
from certidyn.control.running import as_limits, as_setpoint
from certidyn.control.subject import KEPT_DRAWS, Subject, fit_notes
from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem

Pairs = Iterable[Sequence[str | int]]
MOST_LOOPS = 8
BARRED = 1e9  # the cost of a pair whose relative gain is not positive
UNEVEN = 10.0  # the ratio from which channels are taken to be in unlike units, as in LAPACK
DEPENDENT = 1e6  # a relative gain from which the inputs are taken not to move the outputs independently


def tune_together(source: LinearSystem | Result, subject: Subject, given: Pairs | None, request: Request) -> Multiloop:
    need_integral(request, "Loops that are tuned together need")
    chosen = _as_pairs(subject, [(k, k) for k in range(subject.moved)] if given is None else given)
    outputs, inputs = sorted(pair.output for pair in chosen), sorted(pair.input for pair in chosen)
    own, loads = subject.channels, list(chosen[0].loads)
    system = part(subject.system, outputs, inputs + loads, subject.input_levels)
    names = tuple(own.measured[k] for k in outputs), tuple(own.inputs[k] for k in inputs + loads)
    channels = replace(own, measured=names[0], inputs=names[1], are_states=system.are_states)
    gains = _relative_gain(system, len(chosen))
    suggested = [Pair(subject, outputs[row], inputs[column]) for row, column in enumerate(_pairing(gains))]
    pairs = suggested if given is None else chosen
    goal = None if request.setpoint is None else as_setpoint(request.setpoint, channels)
    if goal is not None and np.isnan(goal).any():
        raise InputError(f"Each loop needs a set point. Give one for each of {channels.measured}, or none.")
    bounds, drafts = as_limits(request.limits, len(pairs)), []
    advice = f"The relative gains suggest {_listed(suggested)}."
    for index, pair in enumerate(pairs):
        rows = {
            key: _row(getattr(request, key), key, index, len(pairs)) for key in ("present", "output_span", "input_span")
        }
        rows["setpoint"] = None if goal is None else goal[outputs.index(pair.output)]
        rows["limits"] = None if bounds is None else bounds[:, inputs.index(pair.input)]
        drafts.append(Draft.of(pair, replace(request, **rows)))
    case, is_suggested = _case(subject, drafts), set(_named(pairs)) == set(_named(suggested))
    if (settings := adjusted(drafts, [draft.tuning.settings for draft in drafts], [case])) is None:
        cure = "Try a longer test, other pairs, or mpc." if is_suggested else advice
        raise InputError(f"No settings were found that keep {_listed(pairs)} stable together. {cure}")

    loops = [draft.controller(source, one) for draft, one in zip(drafts, settings, strict=True)]
    peaks, confidence = case.survey(settings, case.plants)[0], loops[0].confidence
    peak, stable, drawn = interval_over(peaks, confidence), int(np.isfinite(peaks[1:]).sum()), len(peaks) - 1
    notes = [] if given is not None and is_suggested else [Note("pairing", advice)]
    for pair in pairs:
        if (gain := gains[outputs.index(pair.output), inputs.index(pair.input)]) < 0:
            text = f"{_listed([pair])} has a relative gain of {number(gain, 3)}, so the other loops reverse its effect."
            notes.append(Note("integrity", f"{text} Putting a loop in manual can make the rest unstable."))
    named = {f"{_listed([pair])}, alone": loop for pair, loop in zip(pairs, loops, strict=True)}
    notes += shared_notes(named, float(peak.high), stable, drawn, "Other pairs, a longer test or mpc may do better.")
    if present := [loop.present.settings for loop in loops if loop.present]:
        high = float(interval_over(case.survey(present, case.plants)[0], confidence).high)
        finding = f"have a peak sensitivity of up to {number(high, 3)}" if np.isfinite(high) else "may be unstable"
        notes.append(Note("present", f"With all loops closed, the present settings {finding}."))
    if goal is not None:
        notes += subject.setpoint_notes(system, channels, goal, bounds)
    places = outputs + [len(own.measured) + k for k in inputs + loads]
    controller = Multiloop(
        system,
        channels,
        tuple(loops),
        peak=peak,
        stable=stable,
        drawn=drawn,
        relative_gain=gains,
        suggested=_named(suggested),
        setpoint=goal,
        limits=bounds,
        grade="nominal" if subject.fit is None else "approximate" if stable == drawn else "none",
        reasons=(),
        levels=None if subject.levels is None else subject.levels[places],
        plants=tuple(part(plant, outputs, inputs) for plant in subject.draws[:KEPT_DRAWS]),
    )
    return replace(controller, reasons=(*notes, *fit_notes(source, channels), *subject.notes, *limit_notes(controller)))


def _as_pairs(subject: Subject, given: Pairs) -> list[Pair]:
    entries = list(given) if isinstance(given, Iterable) else []
    if not entries or any(np.ndim(entry) != 1 or len(entry) != 2 for entry in entries):
        raise InputError(f"pairs is {given!r}; it needs an (output, input) for each loop, such as [(0, 0), (1, 1)].")
    if len(entries) > MOST_LOOPS:
        raise InputError(f"Got {len(entries)} loops, and at most {MOST_LOOPS} are tuned together. Name fewer pairs.")
    pairs = [Pair.of(subject, *entry) for entry in entries]
    if min(len({pair.output for pair in pairs}), len({pair.input for pair in pairs})) < len(pairs):
        raise InputError(f"The pairs are {_listed(pairs)}. Give each output and each input to one loop at most.")
    return pairs


def _relative_gain(system: LinearSystem, count: int) -> Array:
    """Bristol's array. It is taken at a very low frequency, since an integrator has no gain at rest."""
    response = spectrum.plant_response(system, np.array([spectrum.LOWEST]))[0][0, :, :count]
    if np.linalg.det(response):
        gains = response * np.linalg.inv(response).T
        if np.abs(gains).max() < DEPENDENT:
            return np.asarray(gains.real)
    raise InputError(
        "In this model, these inputs cannot hold these outputs at separate set points. Name fewer loops with pairs=, "
        "or one with output= and input=."
    )


def _pairing(gains: Array) -> list[int]:
    """Each output's input, such that closing the other loops changes the gains least, and reverses none if it can."""
    from scipy.optimize import linear_sum_assignment

    interaction = np.abs(1 / gains.clip(1 / BARRED) - 1)
    return [int(column) for column in linear_sum_assignment(interaction)[1]]


def _case(subject: Subject, drafts: list[Draft]) -> Case:
    """The plants in the order of the loops, with each signal measured against the range that it covered in the log."""
    pairs = [draft.pair for draft in drafts]
    outputs, inputs = [pair.output for pair in pairs], [pair.input for pair in pairs]
    model, *others = (part(plant, outputs, inputs) for plant in (subject.system, *subject.draws))
    plants = Plants.of(model, others, subject.remainder and subject.remainder.part(outputs, inputs))
    if subject.fit is None or not subject.fit.assessment.has_rows:
        laws = [(one.loops, one.tuning.settings.response(one.loops.frequencies, model.dt)) for one in drafts]
        slowest = min(loops.crossover(law) for loops, law in laws)
        return Case(plants, list, *_units(np.abs(spectrum.plant_response(model, np.array([slowest]))[0][0])))
    ranges = np.array([[np.ptp(subject.fit.operating_range[name]) for name in names] for names in _named(pairs)])
    return Case(plants, list, *ranges.T)


def _units(sizes: Array) -> tuple[Array, Array]:
    """The units of the outputs and the inputs of a system without a log, from the `sizes` of its responses.

    They are those given, unless that leaves the channels far apart; the rows or the columns are then evened out.
    """

    def if_uneven(factors: Array) -> Array:
        return factors if factors.max() > UNEVEN * factors.min() else np.ones(len(factors))

    outputs = if_uneven(sizes.max(axis=1))
    return outputs, if_uneven(1 / (sizes / outputs[:, None]).max(axis=0))


def _row(value: Any, name: str, index: int, count: int) -> Any:
    """One loop's part of an option that is given once for all, or as a row for each."""
    if value is None or (rows := as_floats(value, name)).ndim < 2:
        return value
    if len(rows) != count:
        raise InputError(f"{name} has {len(rows)} rows; it needs one for each of the {count} loops.")
    return rows[index]


def _named(pairs: list[Pair]) -> tuple[tuple[str, str], ...]:
    own = pairs[0].subject.channels
    return tuple((own.measured[pair.output], own.inputs[pair.input]) for pair in pairs)


def _listed(pairs: list[Pair]) -> str:
    return " and ".join(f"{input} -> {output}" for output, input in _named(pairs))
