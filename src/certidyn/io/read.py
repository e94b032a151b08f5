"""Read logs from files and data frames."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Trajectory
from certidyn.io.formats.options import option
from certidyn.io.formats.sources import open_logs, reading
from certidyn.io.logs.description import describe
from certidyn.io.logs.record import LogRecord, take_record
from certidyn.io.logs.request import Request
from certidyn.io.logs.runs import Stretch, cut_runs
from certidyn.io.parsing.filters import Moment
from certidyn.io.parsing.selection import Key, Keys, fold

__all__ = ["describe", "read"]


def read(
    source: Any,
    *,
    states: Keys | None = None,
    outputs: Keys | None = None,
    inputs: Keys | None = None,
    disturbances: Keys | None = None,
    setpoints: Keys | None = None,
    time: Keys | None = None,
    mode: Key | None = None,
    dt: float | None = None,
    time_range: Sequence[Moment] | None = None,
    rows: Sequence[int | None] | slice | None = None,
    where: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    resample: bool = False,
    max_gap: float | None = None,
    decimate: int = 1,
    join: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    sheet: str | int | None = None,
    variable: str | None = None,
) -> list[Trajectory]:
    """Read a log as evenly sampled runs, split at missing values and gaps in time.

    Each run's `notes` say what was dropped or changed. Bad or ambiguous input raises InputError.

    Args:
        source: A path, a glob pattern, a pandas or Polars frame, or a list of them. Files are text (also
            gzipped), Parquet, xlsx, MAT or NPZ.
        states, outputs: The measured columns, by name or by position from 0. Give one of the two.
        inputs, mode: The columns of the inputs, and of the observed mode.
        disturbances: Measured columns that act on the plant, but that no design or controller may move.
        setpoints: The columns of a controller's references, in a closed-loop log.
        time: A column of numbers or dates, or a date column and a clock column.
        dt: The sample time: without `time`, or as the step to resample to.
        time_range: The first and last time to keep, both included. None leaves an end open.
        rows: The data rows to keep, as in a slice: (first, one past the last), from 0.
        where: Conditions such as "valve > 0" that a row must all meet.
        missing: Numbers or words that mark a missing value, besides empty cells, NaN and the like.
        resample: Interpolate the measurements onto even steps, holding the inputs and modes.
        max_gap: The longest step that resampling bridges.
        decimate: Average blocks of this many rows.
        join: Put the sources side by side, instead of taking them as separate runs.
        separator, decimal, date_order: The spelling of the text, where it cannot be found from the file:
            a character, "tab" or "space"; "." or ","; "dmy", "mdy" or "ymd".
        encoding, skip_rows: The encoding of a text file, and the lines or sheet rows to skip at the top.
        sheet, variable: The sheet of a workbook; the struct, matrix or set of trials in a MAT or NPZ file.
    """
    request = Request.of(source, locals())
    dt, max_gap, decimate = request.choice.dt, request.max_gap, request.decimate
    records, notes = [], []
    pieces: list[tuple[LogRecord, Stretch, float]] = []
    with open_logs(source, request.options, join=join) as logs:
        for log in logs:
            with reading(log.label):
                record = take_record(log, request.choice, request.spelling)
            stretches, step, changes = cut_runs(record, dt=dt, resample=resample, max_gap=max_gap, decimate=decimate)
            if resample and stretches:
                dt = step  # later logs go onto the same step
            records.append(record)
            pieces += [(record, stretch, step) for stretch in stretches]
            notes += record.notes + changes
            if not stretches and len(logs) > 1:
                notes.append(f"{log.label}: none of its {record.rows_read} rows can be used.")
    if not pieces:
        raise _nothing_left(records, notes, 2 * decimate)
    first, _, first_step = pieces[0]
    for record, step in {id(record): (record, step) for record, _, step in pieces}.values():
        check_alike(first, first_step, record, step)
    told = condensed(notes, [record.label for record in records], decimate)
    unit = next((record.timeline.unit for record in records if record.timeline and record.timeline.unit), "")
    return [as_run(first, stretch, request.role, step, unit, told).decimate(decimate) for _, stretch, step in pieces]


def as_run(record: LogRecord, stretch: Stretch, role: str, dt: float, unit: str, notes: tuple[str, ...]) -> Trajectory:
    count, driven = len(record.names), len(record.names) + len(record.input_names)
    arrays: dict[str, Any] = {role: np.column_stack(stretch.channels[:count])}
    if record.input_names:
        arrays["inputs"] = np.column_stack(stretch.channels[count:driven])
    if record.setpoint_names:
        arrays["setpoints"] = np.column_stack(stretch.channels[driven:])
    return Trajectory(
        **arrays,
        modes=stretch.modes,
        dt=dt,
        names=record.names,
        input_names=record.input_names,
        disturbance_names=record.disturbance_names,
        setpoint_names=record.setpoint_names,
        time_unit=unit,
        start=stretch.start,
        notes=notes,
    )


def condensed(notes: list[str], labels: list[str], decimate: int) -> tuple[str, ...]:
    """The notes, with those that many logs share, apart from their figures, given once."""
    if decimate > 1:
        notes = [*notes, f"Averaged blocks of {decimate} rows; rows past the last whole block of a run were dropped."]
    known = set(labels)
    kinds: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        label, _, text = note.partition(": ")
        kinds.setdefault(re.sub(r"\b\d[\d.]*", "", text) if label in known else note, []).append(note)
    return tuple(
        note
        for alike in kinds.values()
        for note in (alike if len(alike) <= 3 else [f"{alike[0]} Likewise in {len(alike) - 1} more logs."])
    )


def check_alike(first: LogRecord, first_dt: float, other: LogRecord, dt: float) -> None:
    names = [[*record.names, *record.input_names, *record.setpoint_names] for record in (first, other)]
    if [*map(fold, names[0])] != [*map(fold, names[1])]:
        raise InputError(
            f"Runs must hold the same channels, but {first.label} gives {names[0]} and {other.label} gives "
            f"{names[1]}. Choose the columns by their full names, or make the headers agree."
        )
    units = [record.timeline.unit if record.timeline else "" for record in (first, other)]
    if all(units) and units[0] != units[1]:
        raise InputError(
            f"Runs must share one time unit, but {first.label} uses {units[0]} and {other.label} uses "
            f"{units[1]}. Convert one of them."
        )
    if abs(dt / first_dt - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(
            f"Runs must share one sample time, but {first.label} has {first_dt:g} and {other.label} has "
            f"{dt:g}. Bring them to one rate with {option('resample')}."
        )


def _nothing_left(records: list[LogRecord], notes: list[str], needed: int) -> InputError:
    total = sum(record.rows_read for record in records)
    advice = " ".join([*notes[:5], "Check the chosen columns and rows, or log for longer."])
    label = records[0].label if len(records) == 1 else f"Each of the {len(records)} logs"
    return InputError(
        f"{label} has too few usable rows: {total} read, {total} dropped, and at least {needed} complete "
        f"rows in succession are needed. {advice}"
    )
