"""The printed sections on a linear model's response."""

from typing import TYPE_CHECKING, Any

import numpy as np

from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.results.sections import Section, Table
from certidyn.estimation.results.text import number, span

if TYPE_CHECKING:
    from certidyn.estimation.results.result import Result

MOST_POLES = 4


def response_sections(result: "Result") -> list[Section]:
    if result.dynamics is None or result.certificate.grade == "none":
        return []
    return [*_gains(result, result.dynamics), *_time_constants(result, result.dynamics)]


def _columns(dynamics: Dynamics, name: str) -> tuple[list[str], list[Any]]:
    """Headings and intervals for a quantity: the certificate's, and the large-sample one where a proof says little."""
    certificate, own = dynamics.certificate, getattr(dynamics, name)
    headings, intervals = ["value", f"{certificate.confidence * 100:g}% interval, {certificate.grade}"], [own]
    if certificate.grade == "proven" and not np.all(own.high[:1] < own.low[:1] + np.abs(own.value[:1])):
        headings.append("approximate")
        intervals.append(getattr(dynamics.typical, name))
    return headings, intervals


def _gains(result: "Result", dynamics: Dynamics) -> list[Section]:
    if not result.channels.inputs:
        return []
    headings, gains = _columns(dynamics, "gain")
    rows = []
    for index in np.ndindex(dynamics.gain.value.shape):
        name = f"{result.channels.inputs[index[1]]} -> {result.channels.measured[index[0]]}"
        rows.append(
            [
                name,
                number(gains[0].value[index]),
                *(span(gain.low[index], gain.high[index]) for gain in gains),
            ]
        )
    return [Section("gain", "Steady-state gain", [Table(rows, ["", *headings])])]


def _time_constants(result: "Result", dynamics: Dynamics) -> list[Section]:
    if not len(dynamics.time_constants.value):
        return []
    headings, columns = _columns(dynamics, "time_constants")
    rows, swing, last = [], 0, columns[-1]
    for index, pole in enumerate(last.poles):
        remark = "alternates in sign" if pole.real < 0 else ""
        if pole.imag:
            remark = (
                f"period {number(last.period[swing])}, damping {number(last.damping.value[swing], 3)} "
                f"({span(last.damping.low[swing], last.damping.high[swing])})"
            )
            swing += 1
        rows.append([number(last.value[index]), *(span(one.low[index], one.high[index]) for one in columns), remark])
    unit = result.channels.time_unit or ("samples" if result.channels.dt == 1 else "the log's time unit")
    return [
        Section(
            "time constants", f"Time constants, slowest first, in {unit}", [Table(rows, [*headings, ""], MOST_POLES)]
        )
    ]
