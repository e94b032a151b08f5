"""Tune one loop, with any other inputs held."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.loop import EXPOSED
from certidyn.control.pid.controller import PID
from certidyn.control.pid.feedforward import NO_FEEDFORWARD, Feedforward, design_feedforward
from certidyn.control.pid.loops import Loops, Transients
from certidyn.control.pid.proof import holds_over_the_set
from certidyn.control.pid.rules import textbook_settings
from certidyn.control.pid.search import MOST_PEAK, Demands, Tuning, tune
from certidyn.control.pid.settings import Settings, tustin
from certidyn.control.pid.trial import Trial, load_error
from certidyn.control.pid.vendor import as_spans
from certidyn.control.plants import part
from certidyn.control.recovery import limit_notes
from certidyn.control.running import Setpoint, as_limits, as_setpoint
from certidyn.control.subject import KEPT_DRAWS, Subject, fit_notes
from certidyn.data.arrays import as_flag, as_floats, as_positive
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.remainder import Remainder
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem

NOISE_SHARE = 0.25  # of the range that the input covered in the log: the actuator's noise, unless a limit is given
MOST_OVERSHOOT = 0.05  # of a set-point step on the model, for the automatic set-point weight
LEAST_PEAK = 1.05
SLOWEST_CROSSOVER = 1e-6  # cycles per sample
WORTH_A_NOTE = 1.1  # a factor on the load error
NEAR_LIMIT = 0.95  # of a limit, from which it counts as reached


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `pid` that concern one loop, as they were given."""

    sensitivity: float
    derivative: bool
    integral: bool
    series: bool
    crossover: float | None
    noise: float | None
    guard: bool
    present: ArrayLike | None
    setpoint: Setpoint | None
    setpoint_weight: float | None
    limits: ArrayLike | None
    output_span: ArrayLike | None
    input_span: ArrayLike | None


@dataclass(frozen=True, eq=False)
class Pair:
    """The loop from one `input` of a subject to one `output`."""

    subject: Subject
    output: int
    input: int

    @classmethod
    def of(cls, subject: Subject, output: str | int | None, input: str | int | None) -> Self:
        if subject.system.modes:
            raise InputError("A jump system has a response in each mode. Tune for system.in_mode(label), or use lqr.")
        own = subject.channels
        if input in own.disturbances:
            raise InputError(
                f"{input} is a measured disturbance, which is not ours to move. Choose from {own.manipulated}."
            )
        return cls(subject, _position(output, own.measured, "output"), _position(input, own.manipulated, "input"))

    @cached_property
    def model(self) -> LinearSystem:
        return self.cut(self.subject.system)

    @cached_property
    def with_loads(self) -> LinearSystem:
        """The model with the measured disturbances too, and the other inputs at their means."""
        return part(self.subject.system, self.output, [self.input, *self.loads], self.subject.input_levels)

    @property
    def remainder(self) -> Remainder | None:
        whole = self.subject.remainder
        return whole and whole.part([self.output], [self.input])

    @property
    def loads(self) -> range:
        return range(self.subject.moved, len(self.subject.channels.inputs))

    @property
    def places(self) -> list[int]:
        """Where this loop's channels are among the measured ones followed by the inputs."""
        return [self.output, *(len(self.subject.channels.measured) + index for index in (self.input, *self.loads))]

    @cached_property
    def channels(self) -> Channels:
        own = self.subject.channels
        inputs = own.inputs[self.input], *own.disturbances
        return replace(own, measured=(own.measured[self.output],), inputs=inputs, are_states=self.with_loads.are_states)

    def cut(self, plant: LinearSystem) -> LinearSystem:
        return part(plant, self.output, [self.input])

    def loops(self) -> Loops:
        return Loops.of(self.model, [self.cut(plant) for plant in self.subject.draws], self.remainder)

    def demands(self, sensitivity: float, noise: float | None, integral: bool, derivative: bool) -> Demands:
        fit, most = self.subject.fit, math.inf
        if noise is not None:
            most = math.inf if noise == math.inf else as_positive(noise, "noise")
        elif fit is not None:
            most = NOISE_SHARE * self.subject.input_range(self.input)
        confidence = 0.95 if fit is None else fit.certificate.confidence
        flags = as_flag(integral, "integral"), as_flag(derivative, "derivative")
        return Demands(as_peak(sensitivity), most, *flags, confidence)


@dataclass(frozen=True, eq=False)
class Draft:
    """The `tuning` that is best for a `pair` on its own, before it becomes a controller."""

    pair: Pair
    request: Request
    asked: Demands
    loops: Loops
    tuning: Tuning

    @classmethod
    def of(cls, pair: Pair, request: Request) -> Self:
        asked = replace(
            pair.demands(request.sensitivity, request.noise, request.integral, request.derivative),
            series=as_flag(request.series, "series"),
            crossover=_as_crossover(request.crossover, pair.subject.system.dt),
            exposure=1.0 if as_flag(request.guard, "guard") else math.inf,
        )
        loops = pair.loops()
        return cls(pair, request, asked, loops, _tuning(pair, loops, asked, may_be_noisier=request.noise is None))

    def controller(self, source: LinearSystem | Result, shared: Settings | None = None) -> PID:
        """The controller, with its margins. Settings that were `shared` out among several get no feedforward."""
        pair, request, asked, loops, tuning = self.pair, self.request, self.asked, self.loops, self.tuning
        subject, channels, settings = pair.subject, pair.channels, shared or tuning.settings
        goal = None if request.setpoint is None else as_setpoint(request.setpoint, channels)
        bounds = as_limits(request.limits, 1)
        given = {} if request.present is None else {"present": Settings.of(request.present, subject.system.dt)}
        tuned = Trial.of("tuned", settings, loops, asked.confidence)
        others = [Trial.of(*entry, loops, asked.confidence) for entry in (given | textbook_settings(loops)).items()]
        notes = [*_shortcomings(pair, asked, tuning, tuned), *fit_notes(source, channels), *subject.notes]
        notes += map(_on_the_present, others[: len(given)])
        if goal is not None:
            notes += subject.setpoint_notes(pair.with_loads, channels, goal, bounds)
        share_if_exact = min(load_error(tuning.if_exact, loops) / load_error(tuning.settings, loops), 1)
        controller = PID(
            pair.with_loads,
            channels,
            tuned=tuned,
            others=tuple(others),
            setpoint_weight=_setpoint_weight(request.setpoint_weight, settings, loops),
            feedforward=(NO_FEEDFORWARD,) * len(pair.loads) if shared else _feedforward(pair, loops, settings),
            setpoint=goal,
            limits=bounds,
            sensitivity=asked.peak,
            confidence=asked.confidence,
            exact_load_error=share_if_exact * tuned.load_error,
            grade="nominal" if subject.fit is None else "approximate" if tuned.is_stable else "none",
            reasons=(),
            levels=None if subject.levels is None else subject.levels[pair.places],
            plants=tuple(loops.systems[1 : KEPT_DRAWS + 1]),
            spans=as_spans(request.output_span, request.input_span),
        )
        if controller.grade == "approximate" and holds_over_the_set(
            subject, _feedback(controller), pair.output, pair.input
        ):
            text = f"Stability holds with {100 * asked.confidence:g}% confidence, under the assumptions of the fit."
            notes.insert(0, Note("proof", f"{text} The margins are large-sample figures."))
            controller = replace(controller, grade="proven")
        return replace(controller, reasons=(*notes, *limit_notes(controller)))


def as_peak(sensitivity: float) -> float:
    if not LEAST_PEAK <= (peak := as_positive(sensitivity, "sensitivity")) <= MOST_PEAK:
        raise InputError(
            f"sensitivity is {peak:g}; it needs a peak from {LEAST_PEAK:g} to {MOST_PEAK:g}, usually 1.2 to 2."
        )
    return peak


def _as_crossover(crossover: float | None, dt: float) -> float | None:
    """In radians per sample."""
    if crossover is None:
        return None
    if not SLOWEST_CROSSOVER < (cycles := as_positive(crossover, "crossover") * dt) < 0.5:
        raise InputError(
            f"crossover is {crossover:g}; it needs cycles per unit of time, from {SLOWEST_CROSSOVER / dt:g} up to half "
            f"the sampling rate, which is {0.5 / dt:g}."
        )
    return 2 * math.pi * cycles


def _position(choice: str | int | None, names: tuple[str, ...], role: str) -> int:
    if choice is None and len(names) > 1:
        raise InputError(
            f"A PID controller has one {role}, and this model has {names}. Choose one with {role}= or --{role}, "
            "or name several loops with pairs= or --pair."
        )
    if isinstance(choice, str) and choice in names:
        return names.index(choice)
    if choice is not None and choice not in range(len(names)):
        raise unknown_name(role, str(choice), names)
    return int(choice or 0)


def _tuning(pair: Pair, loops: Loops, asked: Demands, *, may_be_noisier: bool) -> Tuning:
    (output,), input = pair.channels.measured, pair.channels.inputs[0]
    if not loops.has_lasting_effect:
        raise InputError(
            f"In this model, {input} has no lasting effect on {output}, so it cannot hold it at a set point."
        )
    if (against := np.mean(loops.signs != loops.signs[0])) > 1 - asked.confidence:
        raise InputError(
            f"The data does not show which way {input} moves {output} in the end: {against:.0%} of the plants that it "
            "allows go against the model. Record larger or longer steps."
        )
    if (tuning := tune(loops, asked, may_be_noisier=may_be_noisier)) is None:
        cures = ["a derivative"] * (not asked.derivative) + ["a higher noise limit"] * (not may_be_noisier)
        cures += ["a higher crossover"] * (asked.crossover is not None)
        cures += ["a longer test"] * (pair.subject.fit is not None)
        raise InputError(
            f"No such controller keeps this loop stable with a peak sensitivity under {MOST_PEAK:g}. "
            f"Try {', or '.join([*cures, 'lqr'])}."
        )
    return tuning


def _shortcomings(pair: Pair, asked: Demands, tuning: Tuning, tuned: Trial) -> list[Note]:
    notes, input, own = [], pair.channels.inputs[0], pair.subject.channels
    if tuning.demands.peak > asked.peak:
        cure = "A longer test may lower it." if asked.derivative else "A derivative may lower it."
        text = f"No {tuned.settings.kind} controller reaches a peak sensitivity of {asked.peak:g} on this plant."
        notes.append(Note("sensitivity", f"{text} These settings hold {number(float(tuned.peak.high), 3)}. {cure}"))
    if tuned.noise > asked.noise:
        text = f"This plant needs a gain at which the sensor's noise moves {input} by {number(tuned.noise, 3)}."
        notes.append(Note("noise", text))
    elif tuned.noise > NEAR_LIMIT * asked.noise:
        text = f"The limit of {number(asked.noise, 3)} on the noise in {input} holds these settings back."
        notes.append(Note("noise", f"{text} Raise it for a smaller load error."))
    if asked.crossover is not None and 2 * math.pi * tuned.crossover * pair.model.dt < NEAR_LIMIT * asked.crossover:
        text = f"The crossover is only {number(tuned.crossover, 3)}: a faster loop would break the other demands"
        notes.append(Note("crossover", f"{text}, or have a larger load error."))
    if tuned.exposure > 1:
        notes.append(Note("resonance", f"{EXPOSED} Test with quick moves to rule one out."))
    elif tuning.guard_price > WORTH_A_NOTE:
        text = (
            f"The log leaves room for a light resonance, and allowing for it adds {tuning.guard_price - 1:.0%} to the"
        )
        cure = "Test with quick moves, or if the plant cannot ring, tune with guard=False or --no-guard."
        notes.append(Note("resonance", f"{text} load error. {cure}"))
    if not tuned.is_stable:
        text = "The others are far from the model, and holding them too would cost too much or cannot be done."
        notes.append(Note("unstable", f"{text} Longer steps would settle that."))
    if len(own.manipulated) > 1:
        text = "The other inputs are taken to be held. Closing loops on them changes this one's margins"
        notes.append(Note("pair", f"{text}: tune them together with pairs= or --pair."))
    return notes


def _on_the_present(trial: Trial) -> Note:
    if math.isinf(trial.peak.value):
        finding = "are unstable on the model. If the real loop is stable, check their form, their sign and their units"
    elif not trial.is_stable:
        finding = f"are unstable on {trial.drawn - trial.stable} of {trial.drawn} plants drawn from the fit"
    else:
        margins = number(float(trial.gain_margin.low), 3), number(float(trial.phase_margin.low), 3)
        finding = (
            f"are stable, with a peak sensitivity of up to {number(float(trial.peak.high), 3)}, a gain margin of at "
            f"least {margins[0]} and a phase margin of at least {margins[1]} degrees"
        )
    return Note("present", f"The present settings {finding}.")


def _setpoint_weight(given: float | None, settings: Settings, loops: Loops) -> float:
    if given is not None:
        weight = as_floats(given, "setpoint_weight")
        if weight.shape or not 0 <= weight <= 1 or (math.isinf(settings.ti) and weight != 1):
            raise InputError(f"setpoint_weight is {given!r}; it needs a number from 0 to 1, and 1 without an integral.")
        return float(weight)
    if math.isinf(settings.ti):
        return 1.0
    dt, weights = loops.model.dt, np.arange(20, -1, -1) / 20
    transients = Transients.of(loops, loops.crossover(settings.response(loops.frequencies, dt)))
    forward = settings.kp * weights[:, None] + settings.ki * dt / tustin(transients.frequencies)
    overshoots = transients.overshoots(settings.response(transients.frequencies, dt), forward)
    return float(weights[np.argmax(overshoots <= max(MOST_OVERSHOOT, overshoots.min() + 0.01))])


def _feedforward(pair: Pair, loops: Loops, settings: Settings) -> tuple[Feedforward, ...]:
    controller = settings.response(loops.frequencies, loops.model.dt)
    loads = (part(pair.subject.system, pair.output, [index]) for index in pair.loads)
    return tuple(design_feedforward(loops, controller, load) for load in loads)


def _feedback(controller: PID) -> LinearSystem:
    """The controller from the measurement to the input, with only the states that lie between them."""
    whole = controller.as_system()
    own = np.flatnonzero(whole.B[:, 0])
    return whole.unchecked(A=whole.A[np.ix_(own, own)], B=whole.B[own, :1], C=whole.C[:, own], D=whole.D[:, :1])
