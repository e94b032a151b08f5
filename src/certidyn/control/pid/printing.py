"""What a PID controller prints."""

import math

from certidyn.control.pid.settings import Settings
from certidyn.control.pid.trial import Trial
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Block, Table, Text
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval

WORTH_A_TEST = 0.02  # the least share of the load error that a longer test must save to be advised


def settings_blocks(own: Settings, setpoint_weight: float, channels: Channels, unit: str) -> list[Block]:
    one = unit.removesuffix("s") if unit.endswith(("samples", "units")) else unit
    rows = [
        ["ideal", f"kp = {number(own.kp)}", f"ti = {number(own.ti)} {unit}", f"td = {number(own.td)} {unit}"],
        ["parallel", f"kp = {number(own.kp)}", f"ki = {number(own.ki)} per {one}", f"kd = {number(own.kd)} {unit}"],
    ]
    if (series := own.series) is not None:
        kp, ti, td = map(number, series)
        rows.append(["series", f"kp = {kp}", f"ti = {ti} {unit}", f"td = {td} {unit}"])
    shown = [True, True, "I" in own.kind, "D" in own.kind]
    output, input = channels.measured[0], channels.manipulated[0]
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
    remarks.append(f"The set point's weight in the proportional part is {number(setpoint_weight, 2)}.")
    return [
        Table([[cell for cell, is_shown in zip(row, shown, strict=True) if is_shown] for row in rows]),
        Text(" ".join(remarks)),
    ]


def margins_table(trial: Trial, unit: str, confidence: float) -> Table:
    margins = {"peak sensitivity": trial.peak, "gain margin (factor)": trial.gain_margin}
    if trial.lower_gain_margin.value > 0:
        margins["gain margin downwards"] = trial.lower_gain_margin
    margins |= {"phase margin (degrees)": trial.phase_margin, f"delay margin ({unit})": trial.delay_margin}
    rows = [[name, number(float(one.value), 3), _range(one)] for name, one in margins.items()]
    header = ["", "on the model", f"range, each end at {100 * confidence:g}%"]
    columns = 3 if trial.drawn else 2
    return Table([row[:columns] for row in rows], header[:columns])


def comparison_blocks(trials: list[Trial], channels: Channels, unit: str) -> list[Block]:
    output, input = channels.measured[0], channels.manipulated[0]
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


def longer_test(load_error: float, exact_load_error: float) -> str:
    """What caution costs falls as the error of the model does, with the root of the test's length."""
    saving = max(1 - exact_load_error / load_error, 0)
    if saving < WORTH_A_TEST:
        return f"it would buy little. Even an exact model would cut the load error by under {WORTH_A_TEST:.0%}."
    return (
        f"four times the data would cut the load error by about {saving / 2:.0%}, and an exact model by {saving:.0%}."
    )
