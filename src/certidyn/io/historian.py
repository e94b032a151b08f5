"""A historian's log as loops: group its tags, and read one loop at a time."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from certidyn.data.errors import InputError, unknown_name
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.io.formats.failures import reading
from certidyn.io.formats.options import option
from certidyn.io.formats.sources import open_logs
from certidyn.io.formats.table import Column, Log, QueryTable
from certidyn.io.formats.workspace import literal
from certidyn.io.logs.request import Request, file_options
from certidyn.io.logs.series import read_logs
from certidyn.io.parsing.kinds import likely_time
from certidyn.io.parsing.loop_tags import ENDINGS, ROLES, split_tag
from certidyn.io.read import DEFAULTS

ROLE_OPTIONS = ("states", "outputs", "inputs", "disturbances", "setpoints", "mode", "like")
MOST_PARSED_COLUMNS = 16  # a wider text is parsed once, and not for each loop
COPIED_CELLS = 2_000_000  # that are held at a time
MOST_NAMED = 8
Splitter = Callable[[str], tuple[str, str] | None]


@dataclass(frozen=True)
class Tagged:
    """The `tags` of one loop in a `log`, whose `time` columns are those that it likely has."""

    log: Log
    tags: dict[str, str]
    time: list[str] | None


@dataclass(frozen=True, eq=False)
class Loops(Mapping[str, list[Trajectory]]):
    """The runs of each loop, which are read whenever they are asked for. `given` holds the options of `read`."""

    found: dict[str, list[Tagged]]
    given: Mapping[str, Any]
    notes: tuple[Note, ...]

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator[str]:
        return iter(self.found)

    def __getitem__(self, name: str) -> list[Trajectory]:
        first = self.found[name][0]
        if absent := [role for role in ("PV", "OP") if role not in first.tags]:
            raise InputError(f"It has no {' and no '.join(absent)} tag beside {', '.join(first.tags.values())}.")
        optional = [first.tags.get(role) for role in ("SP", "MODE")]
        unused = [column.name for column in first.log.columns if column.name in optional and _is_empty(column)]
        tags = {role: tag for role, tag in first.tags.items() if tag not in unused}
        roles = {"outputs": tags["PV"], "inputs": tags["OP"], "setpoints": tags.get("SP"), "mode": tags.get("MODE")}
        columns = [column for column in first.log.columns if column.name in tags.values()]
        has_own_clocks = len({column.table.clock for column in columns}) > 1
        usual = {"time": first.time, "resample": has_own_clocks or bool(first.time and any(map(_is_sparse, columns)))}
        request = Request.of({**DEFAULTS, **usual, **self.given, **roles})
        return read_logs([one.log for one in self.found[name]], request)


@contextmanager
def open_loops(source: Any, pattern: str | None, options: Mapping[str, Any]) -> Iterator[Loops]:
    """The loops of a source, for as long as the context lasts. Tags without a loop's name take that of their file."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name in ROLE_OPTIONS:
            raise InputError(f"{option(name)} does not go with a survey, which takes the roles from the tags' endings.")
        if name not in DEFAULTS:
            raise unknown_name("option", name, [one for one in DEFAULTS if one not in ROLE_OPTIONS])
    split = split_tag if pattern is None else _splitter(pattern)
    with open_logs(source, file_options(DEFAULTS | given)) as logs:
        found: dict[str, list[Tagged]] = {}
        for log in logs:
            with reading(log.label):
                if loops := _grouped(log, split):
                    log = replace(log, tables=[_by_column(table) for table in log.tables])
                    time = None if any(table.clock for table in log.tables) else _time_names(log)
                for name, tags in loops.items():
                    found.setdefault(name or PurePath(log.label).stem, []).append(Tagged(log, tags, time))
        loops_only = {name: own for name, own in found.items() if len(own[0].tags) > 1}
        if not loops_only:
            raise InputError(_no_loops(logs[0]))
        yield Loops(loops_only, given, _lone_tags([own[0] for own in found.values() if len(own[0].tags) == 1]))


def _splitter(pattern: str) -> Splitter:
    """In a pattern, {loop} is the loop's name, {role} one of the endings, and * anything."""
    if not isinstance(pattern, str) or pattern.count("{loop}") != 1 or pattern.count("{role}") != 1:
        raise InputError(
            f"pattern is {pattern!r}; it needs {{loop}} and {{role}} once each, as in '{{role}}_{{loop}}'."
        )
    fields = {"{loop}": "(?P<loop>.+?)", "{role}": f"(?P<ending>{'|'.join(ROLES)})", "*": ".*"}
    parts = re.split(r"(\{loop\}|\{role\}|\*)", re.sub(r"\*+", "*", pattern))
    compiled = re.compile("".join(fields.get(part) or re.escape(part) for part in parts), re.IGNORECASE)

    def split(name: str) -> tuple[str, str] | None:
        match = compiled.fullmatch(name.strip())
        return match and (match["loop"], match["ending"].lower())

    return split


def _grouped(log: Log, split: Splitter) -> dict[str, dict[str, str]]:
    """Of several tags for one role, the one with the most usual ending counts."""
    endings: dict[str, dict[str, str]] = {}
    for column in log.columns:
        if parts := split(column.name):
            endings.setdefault(parts[0], {}).setdefault(parts[1], column.name)
    return {
        loop: {role: tags[usual[0]] for role in ENDINGS if (usual := [one for one in ENDINGS[role] if one in tags])}
        for loop, tags in endings.items()
    }


def _is_sparse(column: Column) -> bool:
    """Whether most of its first cells are empty, as those of a tag are that is logged only when it changes."""
    return column.sample.count("") > len(column.sample) / 2


def _is_empty(column: Column) -> bool:
    """As is such a tag if it never changed."""
    return isinstance(column.table, QueryTable) and column.table.is_empty(column.index)


def _time_names(log: Log) -> list[str] | None:
    return [column.name for column in likely_time(log.tables[0].columns)] or None


def _by_column(table: Any) -> Any:
    """A wide text as a Parquet copy of its cells, from which a loop's columns come without parsing the others."""
    if not isinstance(table, QueryTable) or len(table.names) <= MOST_PARSED_COLUMNS or "read_parquet(" in table.query:
        return table
    copy, rows = literal(str(table.workspace.new_file())), max(COPIED_CELLS // len(table.names), 2048)
    cells = ", ".join(f"c{index}" for index in range(len(table.names)))
    table.workspace.connection.execute(
        f"COPY (SELECT {cells}, coalesce({table.ignored}, false) AS is_ignored, coalesce({table.ragged}, false) AS "
        f"is_ragged FROM ({table.query})) TO {copy} (FORMAT parquet, ROW_GROUP_SIZE {rows})"
    )
    query = f"FROM read_parquet({copy}, hive_partitioning = false)"
    return replace(table, query=query, ignored="is_ignored", ragged="is_ragged")


def _lone_tags(lone: Sequence[Tagged]) -> tuple[Note, ...]:
    names = [name for one in lone for name in one.tags.values()]
    text = f"{len(names)} tag(s) have no other of their loop, and were left out: {_some(names)}."
    return (Note("lone tags", text),) if names else ()


def _no_loops(log: Log) -> str:
    return (
        f"No tags of {log.label} make up a loop: it has {_some([column.name for column in log.columns])}. A loop needs "
        "tags that end in PV and OP, such as TIC101.PV and TIC101.OP, and may have SP and MODE. If the ending stands "
        f"elsewhere in the name, say where with {option('pattern', '{role}_{loop}')}."
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else "")
