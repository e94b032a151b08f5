"""The printed sections on a linear model's response."""

from dataclasses import replace
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.poles import swing_of
from certidyn.estimation.results.sections import Block, Formula, Section, Table, Text
from certidyn.estimation.results.text import number, span
from certidyn.guarantees.interval import Interval

MOST_POLES = 4
MOST_MODES = 20
MOST_PAIRS = 9  # of an input and an output, for the sections that only help with a small plant
MOST_FACTORS = 8
MOST_FORMULA_LINES = 9


def response_sections(result: Fitted) -> list[Section]:
    dynamics = result.dynamics
    if dynamics is None or result.certificate.grade == "none":
        return []
    parts = (
        _band,
        _transfer_functions,
        _gains,
        _slopes,
        _dead_times,
        _time_constants,
        _modes,
        _distortion,
        _bandwidths,
        _relative_gains,
    )
    return [section for part in parts if (section := part(result, dynamics)) is not None]


def response_overview(result: Fitted) -> list[Section]:
    """Each path's transfer function if it is short, one table of the intervals, and the modes."""
    dynamics = result.dynamics
    if dynamics is None:
        return []
    functions, modes = _transfer_functions(result, dynamics), _modes(result, dynamics)
    if functions is not None and len(str(functions).splitlines()) > 1 + min(
        2 * len(functions.blocks), MOST_FORMULA_LINES
    ):
        functions = None
    if modes is not None:
        modes = replace(modes, blocks=modes.blocks[:1])
    if (levels := _distortion(result, dynamics)) is not None:
        levels = replace(levels, blocks=[])
    sections = _band(result, dynamics), functions, _intervals(result, dynamics), modes, levels
    return [one for one in sections if one]


def _intervals(result: Fitted, dynamics: Dynamics) -> Section | None:
    """A row for each path, and a line of time constants."""
    blocks: list[Block] = []
    if result.channels.inputs and dynamics.shows_gain:
        slopes, is_delayed = dynamics.system.slope, bool(dynamics.system.dead_time.any())
        gains, rows = [] if slopes.all() else _columns(dynamics, "gain")[1], []
        for name, index in zip(_pairs(result), np.ndindex(slopes.shape), strict=True):
            gain = f"slope {_cell([dynamics.slope], index)}" if slopes[index] else _cell(gains, index)
            has_delay = is_delayed and dynamics.system.gain[index] != 0
            rows.append([name, gain, _cell([dynamics.dead_time], index) if has_delay else ""])
        kind = f"gain, or slope {_per_time(result)}" if slopes.any() else "gain"
        blocks.append(Table(rows, ["", kind, "dead time" if is_delayed else ""]))
    if (lags := _lags(dynamics)).size:
        columns = _columns(dynamics, "time_constants")[1]
        cells = [f"{_cell(columns, lag)}," for lag in lags[:MOST_POLES]]
        cells[-1] = cells[-1][:-1] + f" and {len(lags) - MOST_POLES} more" * (len(lags) > MOST_POLES)
        blocks.append(Formula([f"time constant{'s' * (len(lags) > 1)}:", *cells]))
    lead = f"{result.certificate.confidence * 100:g}%, {dynamics.certificate.grade}"
    if dynamics.certificate.grade == "proven" and (dynamics.system.dead_time.any() or dynamics.system.slope.any()):
        lead += " but for dead times and slopes"
    return Section("intervals", "Intervals", blocks, f"{lead}; times are in {_time_unit(result)}") if blocks else None


def _cell(intervals: list[Interval], index: Any) -> str:
    """A value with its interval, and with the large-sample one if that is given too."""
    spans = "; approximately ".join(span(one.low[index], one.high[index]) for one in intervals)
    return f"{number(intervals[0].value[index])} ({spans})"


def response_summary(result: Fitted) -> dict[str, Any]:
    """The quantities that are printed, by name, for other programs."""
    dynamics = result.dynamics
    if dynamics is None:
        return {}
    summary: dict[str, Any] = {
        name: getattr(result, name) for name in ("stability", "gain", "time_constants", "damping")
    }
    shown = {section.code for section in response_sections(result)}
    for code in shown & {"slope", "dead time", "bandwidth", "relative gain"}:
        if dynamics.region is dynamics.uncertainty or code != "bandwidth":
            summary[code.replace(" ", "_")] = getattr(result, code.replace(" ", "_"))
    if "modes" in shown:
        summary["modes"] = {"frequency": dynamics.modes.frequency, "damping": dynamics.modes.damping}
        summary["modes"] |= {"shape": dynamics.modes.shape} if _has_shapes(result) else {}
    if "transfer function" in shown:
        summary["transfer_function"] = [[str(one) for one in row] for row in result.transfer_function]
    return dict(sorted(summary.items()))


def _columns(dynamics: Dynamics, name: str) -> tuple[list[str], list[Any]]:
    """Headings and intervals for a quantity: the certificate's, and the large-sample one where a proof says little."""
    certificate, own = dynamics.certificate, getattr(dynamics, name)
    headings, intervals = ["value", f"{certificate.confidence * 100:g}% interval, {certificate.grade}"], [own]
    if certificate.grade == "proven" and not np.all(own.high[:1] < own.low[:1] + np.abs(own.value[:1])):
        headings.append("approximate")
        intervals.append(getattr(dynamics.typical, name))
    return headings, intervals


def _band(result: Fitted, dynamics: Dynamics) -> Section | None:
    band = dynamics.band
    if band is None or not band.is_confined:
        return None
    ends = f"{number(band.low, 3)} to {number(band.high, 3)} {_frequency_unit(result)}"
    limit = "Nothing is claimed outside it" + ", so the steady-state gain is unknown" * (not dynamics.shows_gain)
    if not result.channels.inputs:
        limit = "Nothing is claimed outside it"
    return Section("band", "Fitted band" if band.is_stated else "Excited band", [Text(f"{limit}.")], ends)


def _transfer_functions(result: Fitted, dynamics: Dynamics) -> Section | None:
    is_large = len(dynamics.system.poles) > MOST_FACTORS * max(dynamics.gain.value.size, 1)
    if not 0 < dynamics.gain.value.size <= MOST_PAIRS or is_large or not dynamics.shows_gain:
        return None
    functions = [one for row in result.transfer_function for one in row]
    if max(len(roots) for one in functions for roots in (one.poles, one.zeros)) > MOST_FACTORS:
        return None
    blocks = [Formula([f"{name}:", *one.parts()]) for name, one in zip(_pairs(result), functions, strict=True)]
    variable = "z is one sample ahead" if functions[0].is_discrete else f"times are in {_time_unit(result)}"
    return Section("transfer function", "Transfer function", blocks, f"gains are in output per input, and {variable}")


def _gains(result: Fitted, dynamics: Dynamics) -> Section | None:
    if not result.channels.inputs or not dynamics.shows_gain or dynamics.system.slope.all():
        return None
    headings, gains = _columns(dynamics, "gain")
    rows = [
        [name, number(gains[0].value[index]), *(span(gain.low[index], gain.high[index]) for gain in gains)]
        for name, index in zip(_pairs(result), np.ndindex(gains[0].value.shape), strict=True)
        if not np.isinf(gains[0].value[index])
    ]
    return Section("gain", "Steady-state gain", [Table(rows, ["", *headings])])


def _slopes(result: Fitted, dynamics: Dynamics) -> Section | None:
    if not (integrates := dynamics.system.slope != 0).any():
        return None
    lead = f"the plant integrates, so it has no steady state. In output per input, {_per_time(result)}"
    return Section("slope", "Slope", [_pair_table(result, dynamics.slope, integrates)], lead)


def _dead_times(result: Fitted, dynamics: Dynamics) -> Section | None:
    if not dynamics.system.dead_time.any():
        return None
    table = _pair_table(result, dynamics.dead_time, dynamics.system.gain != 0)
    return Section("dead time", f"Dead time, in {_time_unit(result)}", [table])


def _lags(dynamics: Dynamics) -> Array:
    """Which time constants are shown. Oscillating modes have their own table, and an integrator has its slope."""
    poles = dynamics.time_constants.poles
    is_lag = (poles.imag == 0) & (poles != 1)
    if dynamics.band is not None and not dynamics.shows_gain:
        is_lag &= dynamics.band.holds(swing_of(poles)[0] / dynamics.system.dt)
    return np.flatnonzero(is_lag)


def _time_constants(result: Fitted, dynamics: Dynamics) -> Section | None:
    if not (lags := _lags(dynamics)).size:
        return None
    poles = dynamics.time_constants.poles
    headings, columns = _columns(dynamics, "time_constants")
    rows = [
        [
            number(columns[0].value[index]),
            *(span(one.low[index], one.high[index]) for one in columns),
            "alternates in sign" if poles[index].real < 0 else "",
        ]
        for index in lags
    ]
    heading = f"Time constants, slowest first, in {_time_unit(result)}"
    return Section("time constants", heading, [Table(rows, [*headings, ""], MOST_POLES)])


def _modes(result: Fitted, dynamics: Dynamics) -> Section | None:
    if not len(dynamics.time_constants.period):
        return None
    grade, (frequency, damping) = dynamics.certificate.grade, dynamics.swings
    if grade == "proven" and not np.all(damping.high - damping.low < np.abs(damping.value)):
        grade, (frequency, damping) = "approximate", dynamics.typical.swings
    rows = [
        [
            cell
            for one in (frequency, damping)
            for cell in (number(one.value[mode]), span(one.low[mode], one.high[mode]))
        ]
        for mode in range(len(frequency.value))
    ]
    header = [f"frequency, {_frequency_unit(result)}", _interval_name(result, grade), "damping", "interval"]
    blocks: list[Block] = [
        Table(rows, header, MOST_MODES if dynamics.band and dynamics.band.is_confined else MOST_POLES * 2)
    ]
    if _has_shapes(result):
        shapes = [
            [row[0], *(f"{value:z.2f}" for value in shape)] for row, shape in zip(rows, dynamics.shapes, strict=True)
        ]
        blocks.append(Table(shapes, ["shape at", *result.channels.measured], MOST_MODES))
    return Section("modes", "Modes", blocks)


def _distortion(result: Fitted, dynamics: Dynamics) -> Section | None:
    lines = result.assessment.lines
    if lines is None or lines.noise_share is None or lines.distortion_share is None:
        return None
    shares = zip(result.channels.measured, lines.noise_share, lines.distortion_share, strict=True)
    rows = [[name, f"{noise:.2%}", f"{distortion:.2%}"] for name, noise, distortion in shares]
    most = "up to " * (len(rows) > 1)
    lead = (
        f"{most}{lines.noise_share.max():.2%} and {lines.distortion_share.max():.2%} of the output on the excited lines"
    )
    return Section(
        "distortion", "Noise and distortion", [Table(rows, ["", "noise", "distortion"])] if most else [], lead
    )


def _bandwidths(result: Fitted, dynamics: Dynamics) -> Section | None:
    """Its bounds come from draws, which a proven fit has no other need to make."""
    gain = dynamics.gain
    is_known = np.isfinite(gain.value) & ((gain.low > 0) | (gain.high < 0))
    if not is_known.any() or gain.value.size > MOST_PAIRS or dynamics.region is not dynamics.uncertainty:
        return None
    if not (is_known := is_known & np.isfinite(dynamics.bandwidth.value)).any():
        return None
    table = _pair_table(result, dynamics.bandwidth, is_known)
    return Section("bandwidth", f"Bandwidth (-3 dB), in {_frequency_unit(result)}", [table])


def _relative_gains(result: Fitted, dynamics: Dynamics) -> Section | None:
    size = len(result.channels.measured)
    if not 1 < size == len(result.channels.manipulated) <= 4 or result.channels.are_states or not dynamics.shows_gain:
        return None
    array = result.relative_gain
    if not np.isfinite(array.value).all():
        return None
    rows = [
        [name, *(f"{value:z.2f} ({span(low, high)})" for value, low, high in zip(*cells, strict=True))]
        for name, *cells in zip(result.channels.measured, array.value, array.low, array.high, strict=True)
    ]
    lead = "pair each output with an input whose entry is near 1, and never with a negative one"
    return Section("relative gain", "Relative gain array", [Table(rows, ["", *result.channels.manipulated])], lead)


def _has_shapes(result: Fitted) -> bool:
    return 1 < len(result.channels.measured) <= MOST_FACTORS and not result.channels.are_states


def _pairs(result: Fitted) -> list[str]:
    return [f"{source} -> {output}" for output in result.channels.measured for source in result.channels.inputs]


def _pair_table(result: Fitted, bounds: Interval, is_shown: Array) -> Table:
    rows = [
        [name, number(bounds.value.item(index)), span(bounds.low.item(index), bounds.high.item(index))]
        for name, index in zip(_pairs(result), np.ndindex(is_shown.shape), strict=True)
        if is_shown[index]
    ]
    return Table(rows, ["", "value", _interval_name(result, "approximate")])


def _interval_name(result: Fitted, grade: str) -> str:
    return f"{result.certificate.confidence * 100:g}% interval, {grade}"


def _time_unit(result: Fitted) -> str:
    return result.channels.time_unit or ("samples" if result.channels.dt == 1 else "the log's time unit")


def _per_time(result: Fitted) -> str:
    return "per " + (result.channels.time_unit or ("sample" if result.channels.dt == 1 else "unit of time"))


def _frequency_unit(result: Fitted) -> str:
    return "Hz" if result.channels.time_unit == "s" else f"cycles {_per_time(result)}"
