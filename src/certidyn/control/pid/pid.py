"""Tune PID controllers from a system or a fit."""

from typing import Any

from numpy.typing import ArrayLike

from certidyn.control.pid.scheduling import tune_schedule
from certidyn.control.pid.single import Draft, Pair, Request
from certidyn.control.pid.together import Pairs, tune_together
from certidyn.control.running import Setpoint
from certidyn.control.subject import Subject
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.systems.linear_system import LinearSystem


def pid(
    source: LinearSystem | Result,
    sensitivity: float = 1.6,
    *,
    derivative: bool = False,
    integral: bool = True,
    series: bool = False,
    crossover: float | None = None,
    noise: float | None = None,
    guard: bool = True,
    output: str | int | None = None,
    input: str | int | None = None,
    pairs: Pairs | None = None,
    at: ArrayLike | None = None,
    present: ArrayLike | None = None,
    setpoint: Setpoint | None = None,
    setpoint_weight: float | None = None,
    limits: ArrayLike | None = None,
    dt: float | None = None,
    output_span: ArrayLike | None = None,
    input_span: ArrayLike | None = None,
) -> Any:
    """The PI, PID or P controller with the least absolute error after a load step at the plant's input.

    Its peak sensitivity is at most `sensitivity` on the plants that the data allows, at the fit's confidence level:
    1.2 is gentle and 2 is aggressive. `noise` limits the standard deviation of the input that the sensor's noise
    causes; it is by default a quarter of the range that the input covered in the log. `series` keeps td short
    enough for a controller in series form. `crossover`, in cycles per unit of time, is where the loop's gain falls
    through 1, unless the other demands need a slower loop.

    With `guard`, the loop also stays stable on a light resonance that the log could not have shown. Where that or the
    noise would hold the gain back, the settings include a filter on the measurement.

    `output` and `input` choose a pair of a larger plant, whose other inputs are taken to be held. `present` is the kp,
    ti, td and the two filters' times now in use, or the first of these, to check beside the new ones. `setpoint_weight`
    is by default the largest that keeps the overshoot within 5%. `limits` is (low, high), and `dt` the time between
    steps, by default that of the log. `output_span` and `input_span` are the values at 0% and 100%, for a gain in
    percent of span; the input's are by default 0 and 100.

    `pairs` lists the (output, input) of several loops, which keep the peak with all of them closed. A plant with as
    many inputs as outputs is by default paired by its relative gains. The result is then a `Multiloop`; `limits` may
    have a row for each input, and `present` and the spans one for each loop. `at` lists levels of the input of a
    nonlinear fit, and the result is a `Schedule` that keeps the peak over the logged range. Its `limits` are by
    default a little beyond that range.
    """
    if isinstance(source, Result) and not source.verdict.usable_for_control:
        verdict = source.verdict
        reasons = [
            f"Settings from this model could not be trusted. Its verdict is {verdict.level}.",
            verdict.summary,
        ]
        raise InputError(" ".join([*reasons, *verdict.findings[:2]]))
    request = Request(
        sensitivity=sensitivity,
        derivative=derivative,
        integral=integral,
        series=series,
        crossover=crossover,
        noise=noise,
        guard=guard,
        present=present,
        setpoint=setpoint,
        setpoint_weight=setpoint_weight,
        limits=limits,
        output_span=output_span,
        input_span=input_span,
    )
    names_one_loop = output is not None or input is not None
    if pairs is not None and (names_one_loop or at is not None):
        raise InputError("pairs names several loops, and output, input and at are for one. Give one or the other.")
    if at is not None:
        return tune_schedule(source, at, request, output=output, input=input, dt=dt)
    subject = Subject.of(source, dt, "pid")
    if pairs is not None or (len(subject.channels.measured) == subject.moved > 1 and not names_one_loop):
        return tune_together(source, subject, pairs, request)
    return Draft.of(Pair.of(subject, output, input), request).controller(source)
