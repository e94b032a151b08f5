"""Read a measured frequency response from a table or from a universal file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.notes import Note
from certidyn.io.formats.binary.uff import FREQUENCY_RESPONSE, point_name, read_functions, stated
from certidyn.io.formats.failures import reading
from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.recognition import format_of
from certidyn.io.formats.sources import labels_of, open_logs, source_items
from certidyn.io.formats.table import Column, Log
from certidyn.io.parsing.batch import Batch
from certidyn.io.parsing.numerals import Spelling, as_numbers, number_sql
from certidyn.io.parsing.selection import fold

# The words of a header that give a column its role, and those that give its unit.
ROLES = {
    "time": "time t timestamp date datetime",
    "real": "real re",
    "imaginary": "imaginary imag im",
    "phase": "phase phi angle arg ph deg degrees",
    "magnitude": "magnitude mag gain amplitude amp abs modulus db",
    "variance": "variance var",
    "frequency": "frequency frequencies freq f omega w ω hz khz",
}
UNITS = {
    "frequency": {"Hz": "hz", "kHz": "khz", "rad/s": "rad rads radps omega w ω", "rpm": "rpm"},
    "magnitude": {"dB": "db", "linear": "linear lin abs"},
    "phase": {"deg": "deg degree degrees °", "rad": "rad radian radians"},
}
IN_HERTZ = {"Hz": 1.0, "kHz": 1e3, "rad/s": 0.5 / np.pi, "rpm": 1 / 60}
NEEDED = "a column of frequencies, and columns of real and imaginary parts or of magnitude and phase"


class ResponseError(InputError):
    """A frequency response was given where a log over time is needed."""


@dataclass(frozen=True)
class Header:
    """The columns of a table in each role."""

    columns: dict[str, list[Column]]

    @classmethod
    def of(cls, log: Log) -> "Header":
        columns: dict[str, list[Column]] = {role: [] for role in ROLES}
        for column in log.columns:
            words = _words(column.name)
            if role := next((role for role, own in ROLES.items() if words & set(own.split())), None):
                columns[role].append(column)
        return cls(columns)

    @property
    def parts(self) -> tuple[str, str] | None:
        """The two roles that make up the response. A table with times is a log, whatever else it holds."""
        own = self.columns
        if len(own["frequency"]) != 1 or own["time"] or own["frequency"][0].table.clock is not None:
            return None
        pairs = ("real", "imaginary"), ("magnitude", "phase")
        return next((pair for pair in pairs if len(own[pair[0]]) == len(own[pair[1]]) > 0), None)


def read_response(
    source: Any,
    *,
    units: str | Sequence[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    sheet: str | int | None = None,
) -> FrequencyData:
    """The frequency response in a universal file, or in a table whose header names its columns.

    A table has a column of frequencies, and for each output a real and an imaginary part or a magnitude and a phase.
    `units` says what the header does not, from "Hz", "kHz", "rad/s", "rpm", "dB", "linear", "deg" and "rad". The other
    arguments are those of `read`.
    """
    items, given = source_items(source), _as_units(units)
    if len(items) > 1:
        raise InputError(f"Got {len(items)} sources; a frequency response is read from one file or data frame.")
    if _is_universal(items[0], label := labels_of(items)[0], encoding):
        return _of_functions(items[0], label)
    with open_logs(items, FileOptions(separator, encoding, skip_rows, sheet)) as logs, reading(label):
        return _of_table(logs[0], given, Spelling(decimal=decimal))


def refuse_response(log: Log) -> None:
    """Keep a table over frequency from being read as a log. The frequencies of a logged signal rise and fall."""
    header = Header.of(log)
    if header.parts is None:
        return
    steps = np.diff(_numbers(header.columns["frequency"], Spelling())[0])
    if (steps[np.isfinite(steps)] > 0).all() or (steps[np.isfinite(steps)] < 0).all() or header.parts[0] == "real":
        raise ResponseError(
            f"{log.label} holds a frequency response, and no log over time. Read it with read_response(...), or fit it "
            "with certidyn fit and no columns named."
        )


def holds_response(source: Any, options: FileOptions) -> bool:
    """Whether a source is one for `read_response`."""
    item, *others = source_items(source)
    if others:
        return False
    if _is_universal(item, label := labels_of([item])[0], options.encoding):
        return any(function["func_type"] == FREQUENCY_RESPONSE for function in read_functions(item, label))
    with open_logs(item, options) as logs:
        return Header.of(logs[0]).parts is not None


def _is_universal(item: Any, label: str, encoding: str) -> bool:
    with reading(label):
        return isinstance(item, Path) and format_of(item, label, encoding) == "uff"


def _giving(unit: str) -> str:
    return f"units={unit!r} (--response-units {unit})"


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|°", fold(re.sub(r"(?<=[a-z]{2})(?=[A-Z]|dB)", " ", text))))


def _as_units(units: str | Sequence[str]) -> dict[str, str]:
    known = {fold(unit): (role, unit) for role, own in UNITS.items() for unit in own}
    words = [word for text in ([units] if isinstance(units, str) else units) for word in str(text).split(",")]
    for word in words:
        if fold(word) not in known:
            raise unknown_name("unit", word, [unit for _, unit in known.values()])
    return dict(known[fold(word)] for word in words)


def _numbers(columns: Sequence[Column], spelling: Spelling) -> list[Array]:
    batch = Batch()
    fetches = [batch.ask(column, number_sql(column, spelling), "a number") for column in columns]
    batch.run()
    numbers = [as_numbers(fetch(), spelling) for fetch in fetches]
    batch.check(np.ones(batch.size, bool))
    return numbers


def _of_table(log: Log, given: dict[str, str], spelling: Spelling) -> FrequencyData:
    header = Header.of(log)
    if (parts := header.parts) is None:
        names = ", ".join(repr(column.name) for column in log.columns[:8])
        raise InputError(f"{log.label} has the columns {names}. A response needs {NEEDED}, named so, and no times.")
    own, count = header.columns, len(header.columns[parts[0]])
    spreads = own["variance"] if len(own["variance"]) == count else []
    frequencies, *columns = _numbers([*own["frequency"], *own[parts[0]], *own[parts[1]], *spreads], spelling)
    first, second, variance = np.split(np.column_stack(columns), [count, 2 * count], axis=1)
    notes: list[str] = list(log.tables[0].notes)

    def unit(role: str) -> str | None:
        words = _words(f"{own[role][0].name} {own[role][0].unit}")
        return given.get(role) or next((name for name, said in UNITS[role].items() if words & set(said.split())), None)

    if (rate := unit("frequency")) is None:
        text = f"The frequencies were taken as cycles per unit of time. If they are not, give {_giving('rad/s')}."
        notes.append(Note("units", text))
    if parts[0] == "real":
        response = first + 1j * second
    else:
        turn = np.pi / 180 if (unit("phase") or _phase_unit(second, log.label)) == "deg" else 1.0
        response = _gain(first, unit("magnitude"), notes) * np.exp(1j * turn * second)
    is_line = np.isfinite(frequencies)
    if not is_line.any():
        raise InputError(f"{log.label} has no row with a frequency below its header. Check the file.")
    if not is_line.all():
        notes.append(Note("missing values", f"{np.sum(~is_line)} row(s) without a frequency were left out."))
    return FrequencyData(
        frequencies[is_line] * IN_HERTZ[rate or "Hz"],
        response[is_line, :, None],
        variance[is_line, :, None] if spreads else None,
        time_unit="s" if rate else "",
        notes=notes,
    )


def _gain(magnitude: Array, unit: str | None, notes: list[str]) -> Array:
    """Only decibels can be negative."""
    if unit is None:
        unit, other = ("dB", "linear") if (magnitude < 0).any() else ("linear", "dB")
        notes.append(Note("units", f"The magnitude was taken as {unit}. If it is not, give {_giving(other)}."))
    if unit == "linear" and (magnitude < 0).any():
        raise InputError(f"The magnitude has negative values, so it is not linear. Give {_giving('dB')}.")
    return np.asarray(10 ** (np.minimum(magnitude, 6000) / 20) if unit == "dB" else magnitude)


def _phase_unit(phase: Array, label: str) -> str:
    """Radians either stay within a turn, or move by less than half a turn from line to line."""
    if not (np.abs(phase) > 2 * np.pi + 0.01).any():
        return "rad"
    if (np.abs(np.diff(phase, axis=0)) > np.pi).any():
        return "deg"
    raise InputError(
        f"The phase in {label} could be in degrees or in radians. Say which in its header, or give "
        f"{_giving('deg')} or {_giving('rad')}."
    )


def _of_functions(path: Path, label: str) -> FrequencyData:
    functions = [one for one in read_functions(path, label) if one["func_type"] == FREQUENCY_RESPONSE]
    if not functions:
        raise InputError(f"{label} holds no frequency response function. Export those, or read its time histories.")
    pairs = [
        (point_name(one, "rsp") or f"y{number}", point_name(one, "ref") or "u")
        for number, one in enumerate(functions, 1)
    ]
    outputs, inputs = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    by_pair, frequencies = dict(zip(pairs, functions, strict=True)), functions[0]["x"]
    is_alike = all(np.array_equal(one["x"], frequencies) for one in functions)
    if not is_alike or not len(by_pair) == len(pairs) == len(outputs) * len(inputs):
        raise InputError(
            f"{label} has {len(pairs)} responses between {len(outputs)} points and {len(inputs)} references. One for "
            "each point and reference is needed, all at the same frequencies. Export such a set."
        )
    response = np.array([[by_pair[output, source]["data"] for source in inputs] for output in outputs])
    words = _words(stated(functions[0], "abscissa_axis_units_lab"))
    rate = next((name for name, said in UNITS["frequency"].items() if words & set(said.split())), "Hz")
    return FrequencyData(
        frequencies * IN_HERTZ[rate],
        response.transpose(2, 0, 1),
        names=outputs,
        input_names=[f"force at {name}" for name in inputs],
        time_unit="s",
    )
