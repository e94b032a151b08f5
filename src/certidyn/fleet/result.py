"""What `survey` returns."""

import csv
import json
import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from certidyn.data.notes import as_notes
from certidyn.estimation.results.sections import Bullets, Printed, Section, Table, Text, listed
from certidyn.estimation.results.text import number, span
from certidyn.fleet.loop import CONCERNS, Loop
from certidyn.io.export import as_text
from certidyn.io.files import replacing

SAME_PERIOD = 1.05  # the most ratio of two periods in a group
MOST_ROWS, MOST_EXPLAINED = 60, 5  # of the table and of the findings on a screen
UNKNOWN = "?"
HEADER = ("loop", "concerns", "manual", "limit", "period", "variance", "model", "kp", "ti", "td", "pid cuts")
LEGEND = (
    "Variance is that of the routine error over the least possible; without a model, only an upper bound is known. "
    "The settings are those in use. With those of pid, the error after a load step would fall by the share that it "
    f"cuts. Where the log cannot tell, the table has {UNKNOWN} and the loop's findings propose a test."
)


@dataclass(frozen=True, eq=False, repr=False)
class Survey(Printed):
    """The `loops` of a plant, with those that most need attention first. `notes` are about the log as a whole."""

    loops: tuple[Loop, ...]
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Survey({self.summary})"

    def __getitem__(self, name: str) -> Loop:
        """The loop of this name."""
        return {loop.name: loop for loop in self.loops}[name]

    @property
    def summary(self) -> str:
        count, needy = len(self.loops), sum(bool(loop.concerns) for loop in self.loops)
        tested = sum(loop.has_model for loop in self.loops)
        need = "needs" if needy == 1 else "need"
        return f"{needy} of {count} loop{'s' * (count != 1)} {need} attention, and the log gives a model of {tested}."

    @cached_property
    def groups(self) -> list[tuple[Loop, ...]]:
        """The loops that cycle with one period, wherever there are several. One of them often drives the others."""
        groups: list[list[Loop]] = []
        cycling = [(loop.time_unit, loop.period, loop) for loop in self.loops if loop.period]
        for unit, period, loop in sorted(cycling, key=lambda entry: entry[:2]):
            if not groups or unit != groups[-1][0].time_unit or period > SAME_PERIOD * (groups[-1][0].period or 0):
                groups.append([])
            groups[-1].append(loop)
        return [tuple(sorted(group, key=urgency)) for group in groups if len(group) > 1]

    def sections(self) -> list[Section]:
        return [*self.opening(None), *map(loop_section, self.loops)]

    def overview(self) -> list[Section]:
        needy = [loop for loop in self.loops if loop.concerns][:MOST_EXPLAINED]
        first = [f"{loop.name}: {loop.findings[0]}" for loop in needy]
        more = Section("more", "", lead="For each loop's findings and test, use --details or print(survey.details()).")
        return [*self.opening(MOST_ROWS), *listed("findings", "First findings", first), more]

    def opening(self, most: int | None) -> list[Section]:
        """The table of at most so many rows on a terminal, the groups and the notes."""
        units = {loop.time_unit for loop in self.loops if loop.sketch}
        rows = [_cells(loop, loop.time_unit if len(units) > 1 else "") for loop in self.loops]
        legend = f"Times are in {units.pop()}. {LEGEND}" if len(units) == 1 and all(units) else LEGEND
        return [
            Section("survey", "Survey", [Table(rows, HEADER, most), Text(legend)], self.summary),
            *listed("groups", "Loops that cycle together", map(_group_text, self.groups)),
            *listed("notes", "Notes", self.notes),
        ]

    def records(self) -> list[dict[str, Any]]:
        """The table as plain values, one dictionary for each loop, with None for what the log cannot tell."""
        groups = {loop.name: index for index, group in enumerate(self.groups, 1) for loop in group}
        return [_record(loop, groups.get(loop.name)) for loop in self.loops]

    def to_json(self) -> str:
        """The records with each loop's stretches, findings and notes."""
        loops = [
            record | {"stretches": loop.stretches, "findings": _coded(loop.findings), "notes": _coded(loop.notes)}
            for record, loop in zip(self.records(), self.loops, strict=True)
        ]
        return json.dumps({"loops": loops, "notes": _coded(self.notes)}, allow_nan=False) + "\n"

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the records. Text that a spreadsheet would run stands behind an apostrophe."""
        records = self.records()
        with replacing(path) as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(records[0])
            for record in records:
                writer.writerow(as_text(one) if isinstance(one, str) else one for one in record.values())


def urgency(loop: Loop) -> tuple[int, float]:
    """The worst concern decides, and then how far the variance is above the least."""
    return CONCERNS.index(loop.concerns[0]) if loop.concerns else len(CONCERNS), -(loop.variance_ratio or 0)


def loop_section(loop: Loop) -> Section:
    facts = []
    if loop.gain:
        reach = span(float(loop.gain.low), float(loop.gain.high))
        facts.append(f"The model is {loop.verdict}, and its gain (or an integrator's slope) is {reach}.")
    if loop.tuned and loop.improvement != 0:
        times = (f", {name} = {number(time, 3)}" for name in ("ti", "td") if (time := getattr(loop.tuned, name)))
        facts.append(f"pid gives kp = {number(loop.tuned.kp, 3)}{''.join(times)} {loop.time_unit}".rstrip() + ".")
    notes = [*loop.findings, *facts, *loop.notes]
    return Section("loop", loop.name, [Bullets(notes)], loop.headline or "no concern")


def _cells(loop: Loop, unit: str) -> list[str]:
    concerns, settings = loop.headline or "-", loop.settings
    if loop.sketch is None:
        return [loop.name, concerns, *[UNKNOWN] * (len(HEADER) - 2)]

    def timed(time: float | None) -> str:
        return f"{number(time, 3)} {unit}".rstrip() if time and math.isfinite(time) else "-"

    def share(value: float | None) -> str:
        return UNKNOWN if value is None else f"{max(value, 0):.0%}"

    ratio = loop.variance_ratio
    return [
        loop.name,
        concerns,
        share(loop.manual),
        share(loop.at_limit),
        timed(loop.period) if ratio or loop.period else UNKNOWN,
        UNKNOWN if ratio is None else f"{'' if loop.has_model else '<= '}{number(ratio, 2)}",
        loop.verdict or UNKNOWN,
        *([number(settings.kp, 3), timed(settings.ti), timed(settings.td)] if settings else [UNKNOWN] * 3),
        share(loop.improvement),
    ]


def _record(loop: Loop, group: int | None) -> dict[str, Any]:
    record = {
        "name": loop.name,
        "concerns": loop.headline,
        "time_unit": loop.time_unit,
        **{name: getattr(loop, name) for name in ("manual", "at_limit", "period")},
        "group": group,
        "valve": loop.valve,
        "variance_ratio": loop.variance_ratio,
        "verdict": loop.verdict,
        "has_model": loop.has_model,
        "gain": loop.gain and float(loop.gain.value),
        "gain_low": loop.gain and float(loop.gain.low),
        "gain_high": loop.gain and float(loop.gain.high),
        **{name: getattr(loop.settings, name, None) for name in ("kp", "ti", "td")},
        **{f"tuned_{name}": getattr(loop.tuned, name, None) for name in ("kp", "ti", "td")},
        "improvement": loop.improvement,
        **{f"test_{name}": getattr(loop.test, name, None) for name in ("size", "hold")},
        "findings": " ".join(loop.findings),
    }
    return {name: None if isinstance(one, float) and not math.isfinite(one) else one for name, one in record.items()}


def _group_text(group: tuple[Loop, ...]) -> str:
    first, faulty = group[0], [loop.name for loop in group if loop.valve]
    text = f"Every {number(first.period or 0, 3)} {first.time_unit}".rstrip()
    cause = f"Look first at the valve of {' and of '.join(faulty)}." if faulty else "Look for a load that they share."
    return f"{text}: {', '.join(loop.name for loop in group)}. {cause}"


def _coded(notes: tuple[str, ...]) -> list[dict[str, str]]:
    return [{"code": note.code, "text": str(note)} for note in as_notes(notes)]
