"""Follow one chosen column through the pieces of a log: its values, its labels or its turns."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.notes import Note
from certidyn.data.trajectory import LARGEST_VALUE
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column
from certidyn.io.parsing.batch import Batch
from certidyn.io.parsing.filters import carried_forward
from certidyn.io.parsing.numerals import (
    Spelling,
    as_numbers,
    holds_numbers,
    label_sql,
    number_sql,
    plain_range,
    to_number,
)
from certidyn.io.parsing.selection import fold, named

USUAL_MARKERS = (-200, -999, -999.9, -999.25, -9999, -99999, -32768, 9999, 99999)
Labels = dict[str, tuple[int, str]]  # the number and the first spelling of each mode
_TURN = 2 * math.pi


class Channel:
    """A column of numbers."""

    def __init__(self, column: Column, spelling: Spelling) -> None:
        self.label, self.name, self.spelling = column.table.label, column.name, spelling
        self._markers: dict[float, int] = {}
        self._low, self._high = math.inf, -math.inf  # of the values that are no marker

    def ask(self, column: Column, batch: Batch) -> Callable[[], Array]:
        """Ask for the column, and return what gives its cells once the batch has run."""
        return batch.ask(column, number_sql(column, self.spelling), "a number")

    def numbers(self, cells: Array) -> Array:
        return as_numbers(cells, self.spelling)

    def take(self, cells: Array) -> Array:
        """The values of the next rows in use."""
        values = np.ma.getdata(cells)
        if (extremes := plain_range(cells, self.spelling)) is None:
            values = self.numbers(cells)
            extremes = np.fmin.reduce(values, initial=math.inf), np.fmax.reduce(values, initial=-math.inf)
        self._note_extremes(values, *extremes)
        return values

    def _note_extremes(self, values: Array, low: float, high: float) -> None:
        if max(-low, high) > LARGEST_VALUE:
            raise InputError(
                f"Column {self.name!r} of {self.label} holds {max(low, high, key=abs):g}; values must stay below "
                f"{LARGEST_VALUE:g} in size. If it marks a bad reading, declare it with {option('missing')}."
            )
        if found := {low, high} & set(USUAL_MARKERS):
            for marker in found:
                self._markers[marker] = self._markers.get(marker, 0) + int(np.count_nonzero(values == marker))
            rest = values[~np.isin(values, list(found))]
            low, high = np.fmin.reduce(rest, initial=math.inf), np.fmax.reduce(rest, initial=-math.inf)
        self._low, self._high = min(self._low, low), max(self._high, high)

    def notes(self) -> list[Note]:
        """A warning for a usual missing-value code that stands apart from the other readings."""
        notes = []
        for marker, count in sorted(self._markers.items()):
            distance = self._low - marker if marker < 0 else marker - self._high
            if abs(marker) / 2 < distance < math.inf and marker != -self._high:
                text = (
                    f"{self.label}: column {self.name!r} holds {marker:g} in {count} row(s), far from its other "
                    f"values. If that marks a missing value, give {option('missing', f'{marker:g}')}."
                )
                notes.append(Note("undeclared marker", text))
        return notes


class Mode(Channel):
    """The column of modes. Until runs are made, a label stands as its number among the `labels`."""

    def __init__(self, column: Column, spelling: Spelling, labels: Labels) -> None:
        super().__init__(column, spelling)
        self.is_numbered = holds_numbers(column, spelling) and any(column.sample)
        self.labels = labels

    def ask(self, column: Column, batch: Batch) -> Callable[[], Array]:
        if self.is_numbered:
            return super().ask(column, batch)
        labels = batch.ask(column, label_sql(column, self.spelling))
        return lambda: self._coded(labels())

    def numbers(self, cells: Array) -> Array:
        return super().numbers(cells) if self.is_numbered else cells

    def modes(self, values: Array) -> Array:
        """The modes that some values stand for. Numbers become integers if they are whole."""
        if not self.is_numbered:
            return np.array([label for _, label in self.labels.values()], dtype=str)[values.astype(np.intp)]
        is_whole = (values == np.round(values)).all() and np.abs(values).max(initial=0) < 2**53
        return values.astype(np.int64) if is_whole else values.copy()

    def notes(self) -> list[Note]:
        return []

    def _coded(self, labels: Array) -> Array:
        codes = {"": math.nan}
        for label in filter(None, dict.fromkeys(labels)):
            codes[label] = self.labels.setdefault(fold(label), (len(self.labels), label))[0]
        return np.fromiter(map(codes.__getitem__, labels), float, len(labels))


class Unwrapping:
    """Takes whole periods out of the jumps of an angle. Without a `period`, its range tells radians from degrees."""

    def __init__(self, name: str, period: float | None) -> None:
        self.name, self.is_stated, self.period = name, period is not None, period or _TURN
        self.jumps, self._turns, self._latest = 0, 0.0, math.nan

    def __call__(self, values: Array) -> Array:
        if not self.is_stated:
            self._judge(np.fmax.reduce(np.abs(values), initial=0))
        filled = np.append(self._latest, carried_forward(values, self._latest))
        jumps = np.nan_to_num(np.round(np.diff(filled) / self.period))
        turns = self._turns + np.cumsum(jumps)
        self.jumps += int(np.count_nonzero(jumps))
        self._turns, self._latest = self._turns + jumps.sum(), filled[-1]
        return values - self.period * turns

    def notes(self, label: str) -> list[Note]:
        text = f"{label}: took {self.jumps} jump(s) of {self.period:.6g} out of {self.name!r}."
        return [Note("unwrapped", text)] if self.jumps else []

    def _judge(self, size: float) -> None:
        if size > 1.01 * self.period:
            if self.jumps or size > 1.01 * 360:
                raise InputError(
                    f"{self.name!r} reaches {size:g}, so the size of a full turn is unclear. State it, as in "
                    f"{option('unwrap', self.name + '=360')}."
                )
            self.period = 360.0


def unwrappings(texts: Sequence[str], columns: Sequence[Column]) -> dict[Column, Unwrapping]:
    """The unwrapping of each chosen column that a text such as "yaw", "roll,yaw" or "count=4096" names."""
    found: dict[Column, Unwrapping] = {}
    for text in texts:
        for item in [text] if named(columns, text) else text.split(","):
            name, sign, size = (item, "", "") if named(columns, item) else item.partition("=")
            period = to_number(size) if sign else None
            if sign and not 0 < (period or 0) < math.inf:
                raise InputError(f"unwrap is {item!r}; a full turn must be a number above 0, as in {name}=360.")
            if not (matches := named(columns, name)):
                raise unknown_name("chosen channel to unwrap called", name, [column.name for column in columns])
            found |= {column: Unwrapping(column.name, period or _stated_turn(column)) for column in matches}
    return found


def _stated_turn(column: Column) -> float | None:
    unit = re.search(r"(?<![a-z])(?:(deg|degrees?|°)|(rad|radians?))(?![a-z])", f"{column.name} {column.unit}".lower())
    return unit and (360.0 if unit[1] else _TURN)
