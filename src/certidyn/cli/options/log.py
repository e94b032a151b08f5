"""The options for reading a log, declared once for every command that takes one."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import Annotated, Any, TypeAlias

from certidyn.cli.options.groups import panel
from certidyn.data.errors import InputError
from certidyn.data.read_options import ReadOptions
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.text import printable
from certidyn.io.logs.description import ColumnSummary, Description
from certidyn.io.logs.request import file_options
from certidyn.io.logs.scan import Scan, scan
from certidyn.io.parsing.selection import fold
from certidyn.io.read import describe, read
from certidyn.io.saved.saving import load

Paths: TypeAlias = Sequence[str | os.PathLike[str]]
Texts: TypeAlias = list[str] | None


_columns = panel("Columns, by name or by position from 0")
_rows = panel("Rows and sampling")
_format = panel("File format")


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """The arguments of `read`, as the command line gives them."""

    states: Annotated[Texts, _columns("--states", "A,B", "Measured columns that are the whole state.")] = None
    outputs: Annotated[Texts, _columns("--outputs", "Y", "Measured columns that are not the whole state.")] = None
    inputs: Annotated[Texts, _columns("--inputs", "U,V", "Columns that drive the system.")] = None
    disturbances: Annotated[Texts, _columns("--disturbances", "D", "Measured inputs that are not ours to move.")] = None
    setpoints: Annotated[Texts, _columns("--setpoints", "R", "The controller's references, in closed loop.")] = None
    time: Annotated[Texts, _columns("--time", "T", "The time column, DATE,CLOCK, or one for each rate.")] = None
    mode: Annotated[str | None, _columns("--mode", "M", "The column of the observed mode.")] = None
    tags: Annotated[Texts, _columns("--tags", "TAG,VALUE", "These columns of a table with one reading a row.")] = None
    unwrap: Annotated[Texts, _columns("--unwrap", "A[=TURN]", "Angles whose jumps of a full turn to take out.")] = None
    dt: Annotated[float | None, _rows("--dt", "STEP", "The sample time, or the step to resample to.")] = None
    time_range: Annotated[
        Texts, _rows("--time-range", "FIRST..LAST", "The times to keep. Either end may be left out. Repeat for more.")
    ] = None
    exclude: Annotated[Texts, _rows("--exclude", "FIRST..LAST", "Times to leave out. Repeat for more.")] = None
    rows: Annotated[str | None, _rows("--rows", "START:STOP", "The data rows to keep, from 0 and without STOP.")] = None
    where: Annotated[Texts, _rows("--where", "TEST", "Keep rows such as 'valve > 0'. Repeat to combine.")] = None
    missing: Annotated[Texts, _rows("--missing", "VALUE", "A mark for a missing value. Repeat for more.")] = None
    resample: Annotated[bool, _rows("--resample", None, "Put uneven or separate clocks on one.")] = False
    max_gap: Annotated[float | None, _rows("--max-gap", "TIME", "The longest step to hold the inputs across.")] = None
    decimate: Annotated[int | None, _rows("--decimate", "N", "Average blocks of N rows.")] = None
    antialias: Annotated[bool, _rows("--antialias", None, "Decimate with a sharp filter, for vibrations.")] = False
    join: Annotated[bool, _format("--join", None, "Put the files side by side, not as separate runs.")] = False
    separator: Annotated[str | None, _format("--separator", "CHAR", "A character, 'tab' or 'space'.")] = None
    decimal: Annotated[str | None, _format("--decimal", "MARK", "The decimal mark: '.' or ','.")] = None
    date_order: Annotated[str | None, _format("--date-order", "ORDER", "dmy, mdy or ymd.")] = None
    encoding: Annotated[str | None, _format("--encoding", "NAME", "The encoding of text that is not UTF-8.")] = None
    skip_rows: Annotated[int | None, _format("--skip-rows", "N", "Lines to skip at the top of the file.")] = None
    sheet: Annotated[str | None, _format("--sheet", "NAME", "The sheet of a workbook.")] = None
    variable: Annotated[
        str | None, _format("--variable", "NAME", "The struct, group or set of trials in a MAT, HDF5 or NPZ file.")
    ] = None
    like: Annotated[
        str | None,
        _format("--like", "MODEL", "Read as this saved model's log was read; 'none' for no earlier options."),
    ] = None

    @property
    def has_columns(self) -> bool:
        """Whether the measured columns were named."""
        return bool(self.states or self.outputs or self.like not in (None, "none"))

    def read(self, paths: Paths, model: Any = None) -> list[Trajectory]:
        """The runs in these files. What the options leave open is as in the log of `model`, if it names channels."""
        return read(list(paths), **self.keywords(model))

    def scan(self, paths: Paths) -> Scan:
        """These files, to be streamed."""
        return scan(list(paths), **self.keywords())

    def describe(self, paths: Paths) -> list[Description]:
        """The columns of each log in these files."""
        return describe(list(paths), **vars(file_options(vars(self))))

    def keywords(self, model: Any = None) -> dict[str, Any]:
        """The arguments of `read` that were given."""
        arguments = {
            name: value for name, value in vars(self).items() if value not in (None, []) and value is not False
        }
        if self.time_range:
            arguments["time_range"] = [_ends(text, "..", "--time-range") for text in self.time_range]
        if self.exclude:
            arguments["exclude"] = [_ends(text, "..", "--exclude") for text in self.exclude]
        if self.rows is not None:
            ends = _ends(self.rows.replace("..", ":"), ":", "--rows")
            arguments["rows"] = [int(end) if end and end.isdecimal() else end for end in ends]
        return arguments | {"like": self._like(model)}

    def _like(self, model: Any) -> Any:
        """What to read like. Remembered options that change which rows there are do not apply without a word."""
        if self.like not in (None, "none"):
            model = load(str(self.like))
        elif getattr(model, "channels", None) is None:
            return None
        channels = getattr(model, "channels", None)
        if channels is not None and self.like == "none":
            channels = replace(channels, read_options=None)
            kept = {name: getattr(model, name) for name in ("decimation", "needs_readings") if hasattr(model, name)}
            return SimpleNamespace(channels=channels, **kept)
        saved = getattr(channels, "read_options", None) or ReadOptions()
        told = LogOptions(
            where=None if self.where else list(saved.where),
            resample=saved.resample and not self.resample,
            decimate=saved.decimate if self.decimate is None and saved.decimate > 1 else None,
            antialias=saved.antialias and not self.antialias,
            variable=None if self.variable else saved.variable,
            sheet=None if self.sheet else saved.sheet,
        ).arguments()
        if told:
            text = f"Reading as the model's log was read, with {shlex.join(told)}. --like none prevents that."
            print(printable(text), file=sys.stderr)
        return model

    def arguments(self) -> list[str]:
        """The options that differ from their defaults, as words of a command."""
        words = []
        for one in fields(self):
            value, flag = getattr(self, one.name), "--" + one.name.replace("_", "-")
            if value is True:
                words.append(flag)
            elif value != one.default:
                for item in value if isinstance(value, list) else [value]:
                    words += [flag, str(item)]
        return words


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(LogOptions):
    """Those options without the roles of columns, for a command that finds the roles itself."""

    states: Texts = field(default=None, init=False)
    outputs: Texts = field(default=None, init=False)
    inputs: Texts = field(default=None, init=False)
    disturbances: Texts = field(default=None, init=False)
    setpoints: Texts = field(default=None, init=False)
    mode: str | None = field(default=None, init=False)
    unwrap: Texts = field(default=None, init=False)
    like: str | None = field(default=None, init=False)


def no_columns_text(paths: Paths, options: LogOptions, *, command: Sequence[str] = ("fit",)) -> str:
    """The columns of the first log and a call to paste. It holds the user's text: print it without markup."""
    first, *others = options.describe(paths)
    names = [fold(column.name) for column in first.columns]

    def keys(columns: Sequence[ColumnSummary]) -> str:
        def is_plain(name: str) -> bool:
            return name.isprintable() and "," not in name and names.count(fold(name)) == 1

        return ",".join(c.name if c.name and is_plain(c.name) else str(c.position) for c in columns)

    given = {
        fold(key)
        for texts in (options.inputs, options.disturbances, options.setpoints, [options.mode or ""])
        for text in texts or ()
        for key in text.split(",")
    }
    times, inputs, outputs = first.guess_roles(taken=given)
    words = ["certidyn", *command, *map(str, paths), "--outputs", keys(outputs) or "COLUMN"]
    if inputs and not options.inputs:
        words += ["--inputs", keys(inputs)]
    if times and not options.time:
        words += ["--time", keys(times)]
    if len({column.rate for column in inputs + outputs}) > 1 or any(column.is_timed for column in outputs):
        words += [] if options.resample else ["--resample"]
    if first.variable and not options.variable:
        words += ["--variable", first.variable]
    lines = [str(first)]
    if others:
        listed = ", ".join(other.label for other in others[:3]) + (", ..." if len(others) > 3 else "")
        lines.append(f"{len(others)} more log(s): {listed}")
    if sets := list(dict.fromkeys(log.variable for log in (first, *others) if log.variable)):
        lines.append(f"Sets of trials for --variable: {', '.join(sets)}")
    advice = (
        "Name the measured columns with --outputs (or --states, if they are the whole state), and the "
        "columns that drive them with --inputs. The roles in this call are a guess, so check them:"
    )
    return "\n".join([*lines, "", advice, "", "  " + shlex.join(words + options.arguments())])


def _ends(text: str, between: str, flag: str) -> list[str | None]:
    ends = text.split(between)
    if len(ends) != 2:
        raise InputError(f"{flag} is {text!r}; it needs two ends, such as 100{between}500 or 100{between}.")
    return [end.strip() or None for end in ends]
