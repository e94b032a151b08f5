"""Find the columns that the user names."""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.table import Column, Log

Key: TypeAlias = str | int
Keys: TypeAlias = Key | Sequence[Key]

_UNIT = re.compile(r" ?(\(.*\)|\[\D*\])$")


def fold(name: str) -> str:
    """A name without its letter case and spare spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def bare(name: str) -> str:
    """A folded name without a unit in brackets."""
    return _UNIT.sub("", fold(name))


def stem(name: str) -> str:
    """The name of the matrix that a column such as u[1] belongs to."""
    return re.sub(r"\[\d+\]$", "", name)


def as_keys(keys: Keys | None) -> list[Key]:
    if keys is None:
        return []
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def select(log: Log, keys: Keys | None) -> list[Column]:
    """The columns for names or positions. Text that names no column is read as a list with commas."""
    return [column for key in as_keys(keys) for column in _select(log, key)]


def select_one(log: Log, key: Key, role: str) -> Column:
    columns = select(log, key)
    if len(columns) != 1:
        raise InputError(f"{role} needs one column, but {key!r} names {len(columns)}. Choose one of them.")
    return columns[0]


def has_column(log: Log, key: str) -> bool:
    """Whether a name, or each of several with commas between them, fits some column."""

    def fits(name: str) -> bool:
        return is_position(name) or bool(named(log.columns, name) or _entries(log.columns, name))

    return fits(key) or all(fits(name) for name in key.split(",") if name.strip())


def is_position(key: Key) -> bool:
    return not isinstance(key, str) or re.fullmatch(r"-?[0-9]{1,18}", key.strip()) is not None


def named(columns: Sequence[Column], name: str) -> list[Column]:
    """The columns of this name: exactly, or else without a unit in brackets, in another case, or without a topic."""
    wanted = fold(name)
    return (
        [column for column in columns if column.name == name.strip()]
        or [column for column in columns if _UNIT.sub("", column.name) == name.strip()]
        or [column for column in columns if fold(column.name) == wanted]
        or [column for column in columns if bare(column.name) == wanted]
        or [column for column in columns if fold(column.name) == bare(name)]
        or _nested(columns, [column.name for column in columns], name)
    )


def _nested(columns: Sequence[Column], names: Sequence[str], name: str) -> list[Column]:
    """The columns within a topic whose `names` end in `name`. A slash counts as a dot."""

    def path(text: str) -> str:
        return "." + fold(text).replace("/", ".").lstrip(".")

    within = [(column, own) for column, own in zip(columns, names, strict=True) if column.table.group]
    exact = [column for column, own in within if own.endswith("." + name.strip())]
    return exact or [column for column, own in within if path(own).endswith(path(name))]


def _entries(columns: Sequence[Column], name: str) -> list[Column]:
    """All columns of the one matrix of this name."""
    stems = {column: stem(column.name) for column in columns}
    found = (
        [column for column, own in stems.items() if own == name.strip()]
        or [column for column, own in stems.items() if fold(own) == fold(name)]
        or _nested(columns, list(stems.values()), name)
    )
    return found if len({stems[column] for column in found}) == 1 else []


def _select(log: Log, key: Key) -> list[Column]:
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        return [_at(log, int(key))]
    if not isinstance(key, str):
        raise InputError(f"A column is chosen by its name or its position from 0; got {key!r}.")
    # The longest stretch between commas that names a column wins, so a name may hold commas itself.
    pieces, found = key.split(","), []
    while pieces:
        for length in range(len(pieces), 0, -1):
            if columns := _lookup(log, ",".join(pieces[:length])):
                found += columns
                break
        else:
            if pieces[0].strip() or not found:
                raise unknown_name(f"column in {log.label} called", pieces[0].strip(), _names(log))
        pieces = pieces[length:]
    return found


def _lookup(log: Log, name: str) -> list[Column]:
    matches = named(log.columns, name)
    if len(matches) > 1:
        places = [str(position) for position, column in enumerate(log.columns) if column in matches]
        raise InputError(
            f"{name!r} fits {len(matches)} columns of {log.label}: {[column.name for column in matches[:12]]}. "
            f"Choose by the full name, or by position: {' or '.join(places[:12])}."
        )
    if matches:
        return matches
    return [_at(log, int(name))] if is_position(name) else _entries(log.columns, name)


def _at(log: Log, position: int) -> Column:
    columns = log.columns
    if not 0 <= position < len(columns):
        raise InputError(
            f"{log.label} has no column at position {position}; its positions run from 0 to {len(columns) - 1}."
        )
    return columns[position]


def _names(log: Log) -> list[str]:
    return [column.name for column in log.columns]
