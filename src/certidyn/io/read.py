"""Read logs from files and data frames."""

from collections.abc import Mapping, Sequence
from typing import Any

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.io.formats.sources import open_logs, source_items
from certidyn.io.logs.description import Description
from certidyn.io.logs.like import Like
from certidyn.io.logs.request import Request, file_options
from certidyn.io.logs.series import read_logs
from certidyn.io.parsing.filters import Moment
from certidyn.io.parsing.selection import Key, Keys
from certidyn.io.responses import ResponseError, holds_response, refuse_response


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
    tags: Keys | None = None,
    dt: float | None = None,
    time_range: Sequence[Moment] | Sequence[Sequence[Moment]] | None = None,
    exclude: Sequence[Moment] | Sequence[Sequence[Moment]] | None = None,
    rows: Sequence[int | None] | slice | None = None,
    where: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    unwrap: str | Sequence[str] | Mapping[str, float] | None = None,
    resample: bool | None = None,
    max_gap: float | None = None,
    decimate: int | None = None,
    antialias: bool | None = None,
    join: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    sheet: str | int | None = None,
    variable: str | None = None,
    like: Any = None,
) -> list[Trajectory]:
    """Read a log as evenly sampled runs, with NaN for what is missing.

    Only a long gap in the inputs or in time ends a run, and files that follow each other in time are one.
    Each run's `notes` say what was dropped or changed. Bad or ambiguous input raises InputError.

    Args:
        source: A path, a glob pattern, a pandas or Polars frame, or a list of them. Files are text or JSON
            lines (also gzipped or zipped), Parquet, xlsx, MAT, NumPy, HDF5, ULog, ROS bags, MCAP, MDF, TDMS,
            LVM or UFF.
        states, outputs: The measured columns, by name or by position from 0. Give one of the two.
        inputs, mode: The columns of the inputs, and of the observed mode.
        disturbances: Measured columns that act on the plant, but that no design or controller may move.
        setpoints: The columns of a controller's references, in a closed-loop log.
        time: A column of numbers or dates, a date column and a clock column, or one column for each rate. Formats
            that time their channels need none.
        tags: The tag and the value column of a table with one reading a row, where they cannot be found from it.
        dt: The sample time: without `time`, or as the step to resample to.
        time_range: The first and last time to keep, both included. None leaves an end open. Or a list of such pairs.
        exclude: Such a pair or a list of them, to leave out with both ends. No run spans one.
        rows: The data rows to keep, as in a slice: (first, one past the last), from 0.
        where: Conditions such as "valve > 0" that a row must all meet.
        missing: Numbers or words that mark a missing value, besides empty cells, NaN and the like.
        unwrap: Chosen channels that are angles in radians or degrees, or the size of a full turn for each.
        resample: Put uneven or separate clocks on one. Each measurement keeps its rate, and inputs are averaged.
        max_gap: The longest step across which a run goes on, with its inputs held.
        decimate: Average blocks of this many rows.
        antialias: Decimate with a sharp low-pass filter in place of the average, as vibrations need.
        join: Put the sources side by side, instead of taking them as separate runs.
        separator, decimal, date_order: The spelling of the text, where it cannot be found from the file:
            a character, "tab" or "space"; "." or ","; "dmy", "mdy" or "ymd".
        encoding, skip_rows: The encoding of text that is not UTF-8, and the lines or sheet rows to skip at the top.
        sheet, variable: The sheet of a workbook; the struct, group, matrix or set of trials in a file of variables.
        like: A fit or a run. Its channels and the options with which its log was read stand in for those left out,
            and a log at another rate is refused.
    """
    given = {name: value for name, value in locals().items() if name != "source"}
    items = source_items(source)
    like = None if given["like"] is None else Like(given)
    request = like.request if like else request_for(items, given)
    try:
        with open_logs(items, request.options, request.wanted) as logs:
            refuse_response(logs[0])
            return like.read(logs) if like else read_logs(logs, request)
    except InputError as error:
        if like is None:
            raise
        raise like.explained(error) from error.__cause__


DEFAULTS: dict[str, Any] = dict(read.__kwdefaults__ or {})


def request_for(source: Any, given: Mapping[str, Any]) -> Request:
    """The checked options. If they name no measured column, the error lists those of the source."""
    if given["states"] is None and given["outputs"] is None:
        if holds_response(source, file_options(given)):
            raise ResponseError("This is a frequency response, and no log over time. Read it with read_response(...).")
        found = describe(source, **vars(file_options(given)))[0]
        raise InputError(f"Name the measured columns with states=[...] or outputs=[...].\n{found}")
    return Request.of(given)


def describe(
    source: Any,
    *,
    join: bool = False,
    tags: Keys | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    sheet: str | int | None = None,
    variable: str | None = None,
) -> list[Description]:
    """The channels of each file, frame or trial in a source, with their rates. The arguments are those of `read`."""
    with open_logs(source, file_options(locals())) as logs:
        return [Description.of(log) for log in logs]
