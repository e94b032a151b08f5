"""Open the variables of a MAT, HDF5 or NumPy file. A matrix `u` gives the columns u[0], u[1], ..."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.compressed import check_archive
from certidyn.io.formats.options import option
from certidyn.io.formats.table import SAMPLE_ROWS, Column, Log, check_width
from certidyn.io.formats.workspace import Workspace
from certidyn.io.parsing.selection import has_column


@dataclass(frozen=True)
class Stored:
    """An array that is still in its file. `load` gives so many of its first rows."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[int], Array]
    unit: str = ""


class Timed(dict[str, Any]):
    """Variables that are sampled at the times in the member called `time`, or else every `step` seconds."""

    def __init__(self, members: Mapping[str, Any], time: str | None, step: float | None, unit: str = "") -> None:
        super().__init__(members)
        self.time, self.step, self.unit = time, step, unit


class MatlabObject:
    """An object of a MATLAB class, which only MATLAB can read."""


def load_numpy(path: Path, label: str, workspace: Workspace) -> Mapping[str, Any]:
    """The arrays of an NPZ file, or the columns of an NPY file. Pickled objects are refused, since they run code."""
    check_archive(path, label)
    try:
        content = np.load(workspace.enter_context(path.open("rb")), allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        return dict(workspace.enter_context(content))
    except Exception as error:  # from zipfile, zlib or NumPy
        reason = "it holds pickled objects, or is no such file" if "pickle" in str(error) else error
        raise InputError(
            f"{label} cannot be read as a NumPy file ({reason}). Save plain arrays with numpy.save or numpy.savez."
        ) from None


def open_variables(
    content: Mapping[str, Any], label: str, variable: str | None, workspace: Workspace, wanted: Sequence[str] | None
) -> list[Log]:
    """A log for each trial of the set that holds the `wanted` names. None wants every set."""

    def trials(name: str, value: Any) -> list[Log]:
        if _is_trials(value):
            titles = [f"{label}:{name}[{number}]" for number in range(len(value))]
            return [
                Log(title, list(_tables(name, trial, title, workspace)), name)
                for title, trial in zip(titles, value, strict=True)
            ]
        return [Log(label, list(_tables(name, value, label, workspace)))]

    def has_wanted(logs: list[Log]) -> bool:
        return any(has_column(logs[0], name) for name in (wanted or ())[:1])

    everything = dict(_flatten(content, ""))
    sets = {name: value for name, value in everything.items() if _is_trials(value)}
    plain = trials("", content)
    if variable is not None:
        logs = trials(*_find(everything, variable))
    elif wanted is None:
        logs = [log for item in sets.items() for log in trials(*item)] + (plain if plain[0].tables or not sets else [])
    elif _are_repeats(content, wanted):
        logs = [
            Log(f"{label}:{name}", list(_tables("", group, f"{label}:{name}", workspace)))
            for name, group in content.items()
        ]
    elif not sets or (has_wanted(plain) and not any(has_wanted(trials(*item)) for item in sets.items())):
        logs = plain
    elif len(sets) > 1:
        raise InputError(
            f"{label} holds several sets of trials: {', '.join(map(repr, sets))}. "
            f"Choose one, such as {option('variable', next(iter(sets)))}."
        )
    else:
        logs = trials(*sets.popitem())
    has_objects = any(isinstance(value, MatlabObject) for value in everything.values())
    if has_objects and (not logs[0].tables or (wanted and not has_wanted(logs))):
        raise InputError(
            f"{label} holds a MATLAB object, such as an iddata, a timeseries or a table, which only MATLAB can read. "
            "Save plain real arrays, as in: y = data.y; u = data.u; save('log.mat', 'y', 'u')."
        )
    for log in logs:
        if not log.tables:
            raise InputError(
                f"{log.label} holds no real vector or matrix of 2 or more rows; it has {list(everything)[:30]}. "
                "Save plain real arrays, with time down the rows."
            )
    return logs


def _flatten(struct: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        yield prefix + name, value
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")


def _find(everything: Mapping[str, Any], variable: str) -> tuple[str, Any]:
    dotted = variable.strip().strip("/").replace("/", ".")
    folded = [name for name in everything if name.casefold() == dotted.casefold()]
    if variable not in everything and len(folded) != 1:
        raise unknown_name("variable", variable, everything)
    name = variable if variable in everything else folded[0]
    return name, everything[name]


def _are_repeats(content: Mapping[str, Any], wanted: Sequence[str]) -> bool:
    """Whether the groups of a file all hold the wanted names, which do not say which group is meant."""
    stems = {re.sub(r"\[\d+\]$", "", stem.strip()).casefold() for name in wanted for stem in name.split(",")}
    groups = list(content.values())
    return bool(stems and groups) and all(
        isinstance(group, Timed) and stems <= set(map(str.casefold, group)) for group in groups
    )


def _is_trials(value: Any) -> bool:
    listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1)
    return listed and len(value) > 0 and all(isinstance(item, Mapping) or _is_signal(item) for item in value)


def _is_signal(value: Any) -> bool:
    if not isinstance(value, np.ndarray | Stored) or len(value.shape) not in (1, 2) or not math.prod(value.shape):
        return False
    if isinstance(value, np.ndarray) and value.dtype == object:
        return all(isinstance(item, str) for item in value.flat)
    return value.dtype.kind in "biufcmMUS" or (value.dtype.names is not None and len(value.shape) == 1)


def _tables(name: str, value: Any, label: str, workspace: Workspace, group: str = "") -> Iterator[ArrayTable]:
    """A table for each signal in a variable. The members of a struct go by their own names, below `group`."""
    if not isinstance(value, Mapping):
        if _is_signal(value):
            yield _table(name, value, label, workspace, group)
        return
    prefix = f"{group}." if group else ""
    own = {
        key: _table(prefix + key, member, label, workspace, group)
        for key, member in value.items()
        if _is_signal(member)
    }
    if isinstance(value, Timed):
        _set_clocks(own, value)
    for key, member in value.items():
        if key in own:
            yield own[key]
        elif isinstance(member, Mapping):
            yield from _tables("", member, label, workspace, prefix + key)


def _table(name: str, value: Array | Stored, label: str, workspace: Workspace, group: str) -> ArrayTable:
    first_rows = functools.cache(value.load) if isinstance(value, Stored) else lambda count: value[:count]
    rows, width = value.shape[0], math.prod(value.shape[1:])
    check_width(f"{name} in {label}" if name else label, width)
    fields = [field for field in value.dtype.names or () if not value.dtype[field].shape]
    if fields:
        group = name if isinstance(value, Stored) else group
        names = [f"{name}.{field}" if isinstance(value, Stored) else field for field in fields]
    elif name:
        names = [name] if width == 1 else [f"{name}[{index}]" for index in range(width)]
    else:
        names = [f"col{index}" for index in range(width)]

    def column(index: int, count: int = rows) -> Array:
        return first_rows(count)[fields[index]] if fields else first_rows(count).reshape(count, width)[:, index]

    return ArrayTable(
        label=label,
        names=names,
        units=[getattr(value, "unit", "")] * len(names),
        group=group,
        workspace=workspace,
        load=column,
        load_first=lambda index: column(index, min(rows, SAMPLE_ROWS)),
        rows=rows,
    )


def _set_clocks(tables: Mapping[str, ArrayTable], timed: Timed) -> None:
    """Give each table the times of its group that have its length."""
    clocks: dict[int, Column] = {}
    if (times := tables.get(timed.time or "")) is not None and len(times.names) == 1:
        times.units = [times.units[0] or timed.unit]
        clocks[times.rows] = Column(times, 0)
    for table in tables.values():
        if table.rows not in clocks and timed.step:
            steps = ArrayTable(
                label=table.label,
                names=["time"],
                units=["s"],
                workspace=table.workspace,
                load=lambda _, rows=table.rows: np.linspace(0, (rows - 1) * timed.step, rows),  # type: ignore[misc]
                rows=table.rows,
            )
            clocks[table.rows] = Column(steps, 0)
        table.clock = clocks.get(table.rows)
