"""Take the chosen columns and rows out of a log, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.sources import Log
from certidyn.io.formats.table import Column
from certidyn.io.logs.batch import Batch
from certidyn.io.parsing.filters import Condition, Moment, in_rows, in_time_range
from certidyn.io.parsing.numerals import Spelling, as_numbers, holds_numbers, label_sql, number_sql
from certidyn.io.parsing.selection import Key, Keys, as_keys, fold, named, select, select_one
from certidyn.io.parsing.timeline import Timeline, TimeRequest

USUAL_MARKERS = (-200, -999, -999.9, -999.25, -9999, -99999, -32768, 9999, 99999)


@dataclass(frozen=True, kw_only=True)
class ColumnChoice:
    """The columns and rows that the user asked for."""

    measured: Keys
    inputs: Keys | None
    disturbances: Keys | None = None
    setpoints: Keys | None = None
    time: Keys | None
    mode: Key | None
    dt: float | None
    rows: Sequence[int | None] | slice | None
    time_range: Sequence[Moment] | None
    where: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class LogRecord:
    """The chosen rows of a log. `rows` holds their positions, and `complete` marks those with no hole.

    `is_bounded` says that every value is known to be within what a run may hold.
    """

    label: str
    names: list[str]
    input_names: list[str]
    disturbance_names: list[str]
    setpoint_names: list[str]
    channels: list[Array]  # the measurements, then the inputs, then the set-points
    modes: Array | None
    timeline: Timeline | None
    rows: Array
    complete: Array
    rows_read: int
    notes: list[str]
    is_bounded: bool = False


def take_record(log: Log, choice: ColumnChoice, spelling: Spelling) -> LogRecord:
    measured, disturbances = select(log, choice.measured), select(log, choice.disturbances)
    inputs = select(log, choice.inputs) + disturbances
    mode = None if choice.mode is None else select_one(log, choice.mode, "mode")
    setpoints = select(log, choice.setpoints)
    columns = [*measured, *inputs, *setpoints]
    _check_distinct(columns, measured)
    batch = Batch()
    queries = [batch.ask(column, number_sql(column, spelling)) for column in columns]
    clocks = [TimeRequest(group, batch, spelling) for group in _time_columns(log, choice.time)]
    conditions = [Condition(text, log, batch, spelling) for text in choice.where]
    numbered = mode is not None and holds_numbers(mode, spelling) and any(mode.sample)
    mode_query = "" if mode is None else batch.ask(mode, (number_sql if numbered else label_sql)(mode, spelling))
    batch.run()

    timelines = [clock.timeline(exact_dates=choice.time_range is not None) for clock in clocks]
    timeline = timelines[0] if timelines else None
    used = in_rows(choice.rows, batch.size)
    for condition in conditions:
        used &= condition.holds()
    if choice.time_range is not None:
        if timeline is None and choice.dt is None:
            raise InputError(f"time_range needs {option('time')} or {option('dt')}. Or use {option('rows')}.")
        used &= in_time_range(choice.time_range, timeline or Timeline(np.arange(batch.size) * (choice.dt or 1)))
    notes = batch.notes + (timeline.notes if timeline else [])
    if left_out := np.count_nonzero(~used & ~batch.blank):
        notes.append(f"{log.label}: left out {left_out} of {batch.size} rows as asked.")
    if timeline is not None:
        used &= ~batch.blank  # the times show whether a sample is missing there
    take = slice(None) if used.all() else used

    channels = [
        as_numbers(batch.checked(column, sql, "a number"), spelling)[take]
        for column, sql in zip(columns, queries, strict=True)
    ]
    holes = [(column.name, np.isnan(values)) for column, values in zip(columns, channels, strict=True)]
    modes = None
    if mode is not None:
        fetched = batch.checked(mode, mode_query, "a number")
        modes, absent = _numbered(as_numbers(fetched, spelling)[take]) if numbered else _labelled(fetched[take])
        holes.append((mode.name, absent))
    batch.check(used)
    rows = np.flatnonzero(used)
    if timeline is not None:
        _check_times(timelines, clocks, used, batch)
        timeline = Timeline(timeline.offsets[take], timeline.origin, timeline.unit)
        holes.append((clocks[0].columns[0].name, np.isnan(timeline.offsets)))
    complete = ~np.logical_or.reduce([hole for _, hole in holes])
    if not complete.all():
        counts = ", ".join(f"{hole.sum()} in {name!r}" for name, hole in holes if hole.any())
        dropped = len(rows) - complete.sum()
        notes.append(f"{log.label}: dropped {dropped} of {len(rows)} rows with missing values ({counts}).")
    for column, values in zip(columns, channels, strict=True):
        notes += _undeclared_marker(column, values)
    return LogRecord(
        label=log.label,
        names=[column.name for column in measured],
        input_names=[column.name for column in inputs],
        disturbance_names=[column.name for column in disturbances],
        setpoint_names=[column.name for column in setpoints],
        channels=channels,
        modes=modes,
        timeline=timeline,
        rows=rows,
        complete=complete,
        rows_read=batch.size,
        notes=notes,
    )


def _check_distinct(columns: list[Column], measured: list[Column]) -> None:
    if not measured:
        raise InputError("The list of states or outputs is empty; name at least one column.")
    seen = set()
    for column in columns:
        if column in seen:
            raise InputError(f"Column {column.name!r} is chosen twice. Give each column one role.")
        seen.add(column)


def _time_columns(log: Log, time: Keys | None) -> list[list[Column]]:
    """The time columns, once for each of the joined files that has them."""
    keys = as_keys(time)
    names = [piece for key in keys if isinstance(key, str) for piece in key.split(",")]
    parts = [Log(table.label, [table]) for table in log.tables]
    timed = [part for part in parts if names and all(named(part, name) for name in names)]
    if len({part.label for part in timed}) > 1:
        return [select(part, keys) for part in timed]
    return [select(log, keys)] if keys else []


def _check_times(timelines: list[Timeline], clocks: list[TimeRequest], used: Array, batch: Batch) -> None:
    """Refuse times that do not increase, or that differ between joined files."""
    columns, first = clocks[0].columns, timelines[0]
    rows = np.flatnonzero(used & ~np.isnan(first.offsets))
    steps = np.diff(first.offsets[rows])
    if (steps <= 0).any():
        at = int((steps <= 0).argmax())
        before, now = (" ".join(batch.cell(column, row) for column in columns) for row in rows[at : at + 2])
        fault = f"is repeated: {now}" if steps[at] == 0 else f"is out of order: {now} follows {before}"
        cure = (
            "If the stamps are coarser than the sampling, add the clock column to time, or leave time out "
            f"and give {option('dt')}. Otherwise remove the repeated rows."
            if steps[at] == 0
            else f"Sort the rows, or choose one run with {option('where')} or {option('rows')}."
        )
        raise InputError(
            f"In {columns[0].table.label}, the time at {batch.place(columns[0], rows[at + 1])} {fault}. "
            f"Times must increase, and {np.count_nonzero(steps <= 0)} step(s) do not. {cure}"
        )
    for other, clock in zip(timelines[1:], clocks[1:], strict=True):
        apart = np.abs(other.offsets[rows] + (other.origin - first.origin) - first.offsets[rows])
        if len(steps) and (wrong := apart > 0.25 * np.median(steps)).any():
            row, column = rows[wrong.argmax()], clock.columns[0]
            raise InputError(
                f"Joined logs must share their times, but {batch.place(column, row)} of "
                f"{column.table.label} has {batch.cell(column, row)} where {columns[0].table.label} has "
                f"{batch.cell(columns[0], row)}. Align them first."
            )


def _numbered(values: Array) -> tuple[Array, Array]:
    """Modes that are numbers, as integers if they are whole, and where they are missing."""
    absent = np.isnan(values)
    values = np.where(absent, 0, values)
    whole = (values == np.round(values)).all() and np.abs(values).max(initial=0) < 2**53
    return values.astype(np.int64) if whole else values, absent


def _labelled(labels: Array) -> tuple[Array, Array]:
    """Modes that are text, in the first spelling of each, and where they are missing."""
    spellings: dict[str, str] = {}
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    names = np.array([spellings.setdefault(fold(label), label) for label in codes], dtype=str)
    modes = names[np.fromiter(map(codes.__getitem__, labels), np.intp, len(labels))]
    return modes, modes == ""


def _undeclared_marker(column: Column, values: Array) -> list[str]:
    """A warning for a usual missing-value code that stands apart from the other readings."""
    for extreme in (np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)):
        if extreme in USUAL_MARKERS:
            rest = values[(values != extreme) & ~np.isnan(values)]
            if len(rest) and np.abs(rest - extreme).min() > abs(extreme) / 2 and extreme != -rest.max():
                return [
                    f"{column.table.label}: column {column.name!r} holds {extreme:g} in "
                    f"{np.count_nonzero(values == extreme)} row(s), far from its other values. If that "
                    f"marks a missing value, give {option('missing', f'{extreme:g}')}."
                ]
    return []
