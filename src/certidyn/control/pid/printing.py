"""What a PID controller prints."""

import math

from certidyn.control.pid.settings import Settings
from certidyn.control.pid.trial import Trial
from certidyn.control.pid.vendor import BlockSettings
from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Block, Table, Text
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval

WORTH_A_TEST = 0.02  # the least share of the load error that a longer test must save to be advised


def settings_blocks(own: Settings, setpoint_weight: float, channels: Channels, unit: str) -> list[Block]:
    one = _singular(unit)
    rows = [
        ["ideal", f"kp = {number(own.kp)}", f"ti = {number(own.ti)} {unit}", f"td = {number(own.td)} {unit}"],
        ["parallel", f"kp = {number(own.kp)}", f"ki = {number(own.ki)} per {one}", f"kd = {number(own.kd)} {unit}"],
    ]
    if (series := own.series) is not None:
        kp, ti, td = map(number, series)
        rows.append(["series", f"kp = {kp}", f"ti = {ti} {unit}", f"td = {td} {unit}"])
    shown = [True, True, "I" in own.kind, "D" in own.kind]
    output, input = channels.measured[0], channels.manipulated[0]
    remarks = [f"kp is in units of {input} per unit of {output}."]
    if own.measurement_filter:
        remarks.append(
            f"The margins need a first-order filter of {number(own.measurement_filter)} {unit} on the measurement."
        )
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


def vendor_blocks(block: BlockSettings, spans: Array | None, channels: Channels, unit: str) -> list[Block]:
    output, input = channels.measured[0], channels.manipulated[0]
    unit = "min" if block.is_in_minutes else unit
    rows = [
        ["action", f"{block.action}: {input} {'rises' if block.action == 'direct' else 'falls'} when {output} rises"]
    ]
    if block.proportional_band is None:
        rows.append(["gain", number(block.gain)])
    else:
        rows += [
            ["gain", f"{number(block.gain)} % per %"],
            ["proportional band", f"{number(block.proportional_band)} %"],
        ]
    if math.isfinite(block.ti):
        repeats = f"{number(block.repeats)} repeats per {_singular(unit)}"
        rows.append(["integral time", f"{number(block.ti)} {unit}, or {repeats}"])
    times = {
        "derivative time": block.td,
        "derivative filter": block.filter_time,
        "measurement filter": block.measurement_filter,
    }
    rows += [[name, f"{number(time)} {unit}"] for name, time in times.items() if time]
    if spans is None:
        remark = (
            f"For a gain in percent and a proportional band, give the span of {output}: output_span or --output-span."
        )
    else:
        remark = f"The spans are {span(*spans[0])} for {output}, and {span(*spans[1])} for {input}."
    return [Table(rows), Text(f"This is the ideal form. {remark}")]


def time_unit(channels: Channels) -> str:
    return channels.time_unit or ("samples" if channels.dt == 1 else "time units")


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if unit.endswith(("samples", "units")) else unit


def margins_table(trial: Trial, unit: str, confidence: float) -> Table:
    margins = {"peak sensitivity": trial.peak, "gain margin (factor)": trial.gain_margin}
    if trial.lower_gain_margin.value > 0:
        margins["gain margin downwards"] = trial.lower_gain_margin
    margins |= {"phase margin (degrees)": trial.phase_margin, f"delay margin ({unit})": trial.delay_margin}
    rows = [[name, number(float(one.value), 3), _range(one)] for name, one in margins.items()]
    if trial.crossover:
        rows.append([f"crossover (cycles per {_singular(unit)})", number(trial.crossover, 3), ""])
    header = ["", "on the model", f"range, each end at {100 * confidence:g}%"]
    columns = 3 if trial.drawn else 2
    return Table([row[:columns] for row in rows], header[:columns])


def comparison_blocks(trials: list[Trial], channels: Channels, unit: str) -> list[Block]:
    output, input = channels.measured[0], channels.manipulated[0]
    rows = [
        [trial.name, *_cells(trial.settings), peak_text(trial.peak, trial.drawn), _error(trial), number(trial.noise, 3)]
        for trial in trials
    ]
    header = ["", "kp", f"ti ({unit})", f"td ({unit})", "peak sensitivity", "load error", "noise"]
    legend = (
        f"The load error is the integral of the absolute error in {output} after a load of one unit of {input}. The "
        f"noise is the standard deviation of {input} that the sensor causes."
    )
    if exposed := [trial.name for trial in trials[1:] if trial.exposure > 1 and math.isfinite(trial.peak.value)]:
        legend += f" A resonance that the log could not have shown would make these unstable: {', '.join(exposed)}."
    return [Table(rows, header), Text(legend)]


def _cells(settings: Settings) -> list[str]:
    return [number(value) if 0 < abs(value) < math.inf else "-" for value in (settings.kp, settings.ti, settings.td)]


def settings_table(heading: str, names: list[str], trials: list[Trial], unit: str) -> Table:
    """A row for each of several loops, with the times that any of them has."""
    titles = {"ti": "ti", "td": "td", "filter_time": "td's filter", "measurement_filter": "measurement filter"}
    times = [time for time in titles if any(getattr(trial.settings, time) for trial in trials)]
    rows = [
        [name, *(number(getattr(trial.settings, key)) for key in ("kp", *times)), peak_text(trial.peak, trial.drawn)]
        for name, trial in zip(names, trials, strict=True)
    ]
    return Table(rows, [heading, "kp", *(f"{titles[time]} ({unit})" for time in times), "peak sensitivity"])


def peak_text(peak: Interval, drawn: int) -> str:
    if math.isinf(peak.value):
        return "unstable"
    return number(float(peak.value), 3) + f" ({_range(peak)})" * bool(drawn)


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
