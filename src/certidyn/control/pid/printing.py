"""What a PID controller prints."""

import math
from typing import TYPE_CHECKING

from certidyn.control.pid.settings import Settings
from certidyn.control.pid.trial import Trial
from certidyn.estimation.results.sections import Block, Bullets, Section, Table, Text
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval

if TYPE_CHECKING:
    from certidyn.control.pid.controller import PID

HEADLINES = {
    "proven": "certified. It stabilises every model that the data allows.",
    "approximate": "approximate. It stabilises all {drawn} plants drawn from the fit, which is no guarantee.",
    "nominal": "nominal. It is tuned for the system as given, with no allowance for error.",
    "none": "not certified. It stabilises only {stable} of {drawn} plants drawn from the fit.",
}
WORTH_A_TEST = 0.02  # the least share of the load error that a longer test must save to be advised


def pid_sections(pid: "PID") -> list[Section]:
    tuned, channels = pid.tuned, pid.channels
    headline = HEADLINES[pid.grade].format(drawn=tuned.drawn, stable=tuned.stable)
    unit = channels.time_unit or ("samples" if channels.dt == 1 else "time units")
    loop = f"{channels.manipulated[0]} controls {channels.measured[0]}, every {pid.period}."
    sections = [
        Section("grade", f"{tuned.settings.kind} controller", [Bullets(pid.reasons)], headline),
        Section("settings", "Settings", _settings(pid, unit), loop),
        Section("margins", "Margins", [_margins(tuned, unit, pid.confidence)]),
        Section("comparison", "Compared with other settings", _comparison(pid, unit)),
    ]
    if pid.feedforward:
        rows = [
            [name, *map(number, (one.gain, one.lead, one.lag, one.delay))]
            for name, one in zip(channels.disturbances, pid.feedforward, strict=True)
        ]
        header = ["from", "gain", *(f"{name} ({unit})" for name in ("lead", "lag", "dead time"))]
        sections.append(Section("feedforward", "Feedforward, added to the input", [Table(rows, header)]))
    if tuned.drawn:
        sections.append(Section("longer test", "A longer test", lead=_longer_test(pid)))
    return sections


def _settings(pid: "PID", unit: str) -> list[Block]:
    own, one = pid.tuned.settings, unit.removesuffix("s") if unit.endswith(("samples", "units")) else unit
    rows = [
        ["ideal", f"kp = {number(own.kp)}", f"ti = {number(own.ti)} {unit}", f"td = {number(own.td)} {unit}"],
        ["parallel", f"kp = {number(own.kp)}", f"ki = {number(own.ki)} per {one}", f"kd = {number(own.kd)} {unit}"],
    ]
    if (series := own.series) is not None:
        kp, ti, td = map(number, series)
        rows.append(["series", f"kp = {kp}", f"ti = {ti} {unit}", f"td = {td} {unit}"])
    shown = [True, True, "I" in own.kind, "D" in own.kind]
    output, input = pid.channels.measured[0], pid.channels.manipulated[0]
    action = (
        f"direct: {input} rises when {output} does" if own.kp < 0 else f"reverse: {input} falls when {output} rises"
    )
    remarks = [f"kp is in units of {input} per unit of {output}. The action is {action}."]
    if own.td:
        remarks.append(
            f"The derivative acts on the measurement, through a filter of {number(own.filter_time)} {unit} "
            f"(td / {number(own.td / own.filter_time, 2)})."
        )
    if series is None:
        remarks.append("It has no series form, since td is long beside ti. For one, tune with series=True or --series.")
    remarks.append(f"The set point's weight in the proportional part is {number(pid.setpoint_weight, 2)}.")
    return [
        Table([[cell for cell, is_shown in zip(row, shown, strict=True) if is_shown] for row in rows]),
        Text(" ".join(remarks)),
    ]


def _margins(trial: Trial, unit: str, confidence: float) -> Table:
    margins = {"peak sensitivity": trial.peak, "gain margin (factor)": trial.gain_margin}
    if trial.lower_gain_margin.value > 0:
        margins["gain margin downwards"] = trial.lower_gain_margin
    margins |= {"phase margin (degrees)": trial.phase_margin, f"delay margin ({unit})": trial.delay_margin}
    rows = [[name, number(float(one.value), 3), _range(one)] for name, one in margins.items()]
    header = ["", "on the model", f"range, each end at {100 * confidence:g}%"]
    columns = 3 if trial.drawn else 2
    return Table([row[:columns] for row in rows], header[:columns])


def _comparison(pid: "PID", unit: str) -> list[Block]:
    trials, output, input = [pid.tuned, *pid.others], pid.channels.measured[0], pid.channels.manipulated[0]
    rows = [
        [trial.name, *_cells(trial.settings), _peak(trial), _error(trial), number(trial.noise, 3)] for trial in trials
    ]
    header = ["", "kp", f"ti ({unit})", f"td ({unit})", "peak sensitivity", "load error", "noise"]
    legend = (
        f"The load error is the integral of the absolute error in {output} after a load of one unit of {input}. The "
        f"noise is the standard deviation of {input} that the sensor causes."
    )
    return [Table(rows, header), Text(legend)]


def _cells(settings: Settings) -> list[str]:
    return [number(value) if 0 < abs(value) < math.inf else "-" for value in (settings.kp, settings.ti, settings.td)]


def _peak(trial: Trial) -> str:
    if math.isinf(trial.peak.value):
        return "unstable"
    return number(float(trial.peak.value), 3) + f" ({_range(trial.peak)})" * bool(trial.drawn)


def _error(trial: Trial) -> str:
    return number(trial.load_error, 3) + " lasting" * math.isinf(trial.settings.ti)


def _range(interval: Interval) -> str:
    return span(float(interval.low), float(interval.high))


def _longer_test(pid: "PID") -> str:
    """What caution costs falls as the error of the model does, with the root of the test's length."""
    saving = max(1 - pid.exact_load_error / pid.tuned.load_error, 0)
    if saving < WORTH_A_TEST:
        return f"it would buy little. Even an exact model would cut the load error by under {WORTH_A_TEST:.0%}."
    return (
        f"four times the data would cut the load error by about {saving / 2:.0%}, and an exact model by {saving:.0%}."
    )
