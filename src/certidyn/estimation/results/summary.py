"""The text that `print(result)` shows: the verdict first, then what engineers ask for, then the evidence."""

from typing import TYPE_CHECKING, Any

import numpy as np

from certidyn.estimation.results.assessment import HELD_OUT, HELD_OUT_SHARE, HORIZONS
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.results.text import bullets, number, paragraph, printable, span, table
from certidyn.guarantees.certificate import Certificate

if TYPE_CHECKING:
    from certidyn.estimation.results.result import Result

MOST_POLES = 4
MOST_EQUATIONS = 8
MOST_TERMS = 16


def summarise(result: "Result") -> str:
    verdict, channels = result.verdict, result.channels
    step = f"{number(channels.dt)} {channels.time_unit}".strip()
    sections = [
        [paragraph(f"{verdict.level}. {verdict.summary}", "Verdict: "), *bullets(verdict.findings)],
        [
            paragraph(f"{result.structure.describe()}, from {result.rows} rows, sample time {step}", "Model: "),
            *bullets(result.notes),
        ],
    ]
    if result.dynamics is not None and result.certificate.grade != "none":
        sections += [_gains(result, result.dynamics), _time_constants(result, result.dynamics)]
    ranges = [[name, span(*ends)] for name, ends in result.operating_range.items()]
    sections += result.details()
    sections += [
        _scores(result),
        ["Operating range", *table(ranges)],
        _equations(result),
        _bound(result.certificate),
    ]
    return printable("\n\n".join("\n".join(section) for section in sections if section))


def _columns(dynamics: Dynamics, name: str) -> tuple[list[str], list[Any]]:
    """Headings and intervals for a quantity: the certificate's, and the large-sample one where a proof says little."""
    certificate, own = dynamics.certificate, getattr(dynamics, name)
    headings, intervals = ["value", f"{certificate.confidence * 100:g}% interval, {certificate.grade}"], [own]
    if certificate.grade == "proven" and not np.all(own.high[:1] < own.low[:1] + np.abs(own.value[:1])):
        headings.append("approximate")
        intervals.append(getattr(dynamics.typical, name))
    return headings, intervals


def _gains(result: "Result", dynamics: Dynamics) -> list[str]:
    if not result.channels.inputs:
        return []
    headings, gains = _columns(dynamics, "gain")
    rows = [["", *headings]]
    for index in np.ndindex(dynamics.gain.value.shape):
        name = f"{result.channels.inputs[index[1]]} -> {result.channels.measured[index[0]]}"
        rows.append(
            [
                name,
                number(gains[0].value[index]),
                *(span(gain.low[index], gain.high[index]) for gain in gains),
            ]
        )
    return ["Steady-state gain", *table(rows)]


def _time_constants(result: "Result", dynamics: Dynamics) -> list[str]:
    if not len(dynamics.time_constants.value):
        return []
    headings, columns = _columns(dynamics, "time_constants")
    rows, swing, last = [[*headings, ""]], 0, columns[-1]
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
    return [f"Time constants, slowest first, in {unit}", *table(rows, MOST_POLES + 1)]


def _scores(result: "Result") -> list[str]:
    if not result.scores:
        return []
    labels = {score.horizon: score.label for score in result.scores}
    rows = [["", *(labels[horizon] for horizon in HORIZONS if horizon in labels)]]
    for data in dict.fromkeys(score.data for score in result.scores):
        cells = [result.assessment.find(data, horizon) for horizon in HORIZONS if horizon in labels]
        texts = [
            "" if s is None else "diverges" if s.diverged else f"{s.fit:.1f} ({s.baseline_fit:.1f})" for s in cells
        ]
        rows.append([data, *texts])
    lines = [
        "Fit in %: 100 is perfect, 0 is no better than the mean. In brackets: repeating the last value",
        *table(rows),
    ]
    if rows[-1][0] == HELD_OUT:
        lines.append(
            f"  Held out: the last {HELD_OUT_SHARE:.0%} of the rows, with the coefficients refitted on the others."
        )
    return lines


def _equations(result: "Result") -> list[str]:
    layout, lines = result.certificate.layout, [result.equations_heading]
    if not result.equations_heading:
        return []
    for name, block in zip(layout.blocks or [""], result.certificate.per_block, strict=True):
        lines += [f"  Mode {name}" + (" is undetermined" if block.grade == "none" else "")] if name else []
        for target, row in zip(layout.targets[:MOST_EQUATIONS], block.estimate, strict=False):
            order = [index for index in np.roll(np.arange(len(row)), -layout.has_constant) if row[index]]
            terms = [
                f"{'-' if row[index] < 0 else '+'} {number(abs(row[index]), 5)}"
                + ("" if layout.terms[index].kind == "constant" else f" {layout.terms[index].label}")
                for index in order[:MOST_TERMS]
            ]
            rest = f" + ... ({len(order) - MOST_TERMS} more terms)" if len(order) > MOST_TERMS else ""
            # No-break spaces keep each term on one line.
            text = " ".join(term.replace(" ", "\xa0") for term in terms).removeprefix("+\xa0") or "0"
            text = "-" + text[2:] if text.startswith("-") else text
            lines.append(
                paragraph(f"{target}{layout.target_time} = {text}{rest}", "    " if name else "  ", 4).replace(
                    "\xa0", " "
                )
            )
    hidden = len(layout.targets) - MOST_EQUATIONS
    return lines + ([f"  ... and {hidden} more"] if hidden > 0 else [])


def _bound(certificate: Certificate) -> list[str]:
    lines = [f"Error bound: {certificate.grade}"]
    if certificate.grade != "none":
        parts = ", ".join(f"{name} {number(radius, 3)}" for name, radius in certificate.radii.items())
        lines.append(
            paragraph(
                f"With {certificate.confidence * 100:g}% confidence, the coefficients are within "
                f"{number(certificate.radius, 3)} of those of the {certificate.target} in spectral norm ({parts}; "
                f"{number(certificate.unit_free_radius, 3)} with every channel in its own standard deviations)."
            )
        )
    if certificate.least_excited:
        lines.append(paragraph(f"Least excited direction, in standard deviations: {certificate.least_excited}"))
    passed = [
        name for name in dict.fromkeys(check.name for check in certificate.checks) if name not in certificate.failed
    ]
    for title, names in (("Checks passed", passed), ("Checks failed", certificate.failed)):
        if names:
            lines.append(paragraph(f"{title}: {', '.join(names)}"))
    return lines + bullets(certificate.reasons)
