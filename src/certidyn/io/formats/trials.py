"""Choose the logs in a file of variables, which may hold several trials, or several sets of them."""

from collections.abc import Sequence
from dataclasses import replace

from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.arrays import log_of
from certidyn.io.formats.channel import Channel
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Log
from certidyn.io.formats.workspace import Workspace
from certidyn.io.parsing.selection import has_column, is_position, stem


def trials_of(
    channels: Sequence[Channel],
    label: str,
    workspace: Workspace,
    variable: str | None,
    wanted: Sequence[str] | None,
    *,
    has_groups: bool,
) -> list[Log]:
    """A log for each trial of the set that holds the `wanted` names. None wants every set.

    In a format that `has_groups`, those that all hold the wanted names are trials, as are timed structs in any other.
    """
    plain = [channel for channel in channels if channel.rows and not channel.trial]
    trials: dict[tuple[str, int], list[Channel]] = {}
    for channel in channels:
        if channel.rows and channel.trial:
            trials.setdefault(channel.trial, []).append(channel)
    sets: dict[str, list[Log]] = {}
    for (name, number), members in trials.items():
        log = log_of(members, f"{label}:{name}[{number}]", workspace)
        sets.setdefault(name, []).append(replace(log, variable=name))

    def part(name: str, title: str) -> Log:
        return log_of([channel for channel in plain if name in _levels(channel)], title, workspace, within=name)

    def has_wanted(logs: list[Log]) -> bool:
        return any(has_column(logs[0], name) for name in (wanted or ())[:1])

    logs = [log_of(plain, label, workspace)] if plain else []
    if variable is not None and (plain or sets):
        name = _find(variable, [*(level for channel in plain for level in _levels(channel)), *sets])
        logs = sets.get(name) or [part(name, label)]
    elif wanted is None:
        logs = [log for members in sets.values() for log in members] + logs
    elif not sets and (groups := _repeats(plain, wanted, has_groups)):
        logs = [part(name, f"{label}:{name}") for name in groups]
    elif wanted and any(stem(one.full_name) == stem(wanted[0].split(",")[0]) for one in plain):
        pass  # a variable of that very name goes before the fields of a struct array
    elif sets and not (logs and has_wanted(logs) and not any(map(has_wanted, sets.values()))):
        if len(sets) > 1:
            raise InputError(
                f"{label} holds several sets of trials: {', '.join(map(repr, sets))}. "
                f"Choose one, such as {option('variable', next(iter(sets)))}."
            )
        [logs] = sets.values()
    faults = [channel.note for channel in channels if not channel.rows]
    if not logs or (faults and wanted and not has_wanted(logs)):
        usual = "holds no real vector or matrix of 2 or more rows. Save plain real arrays, with time down the rows."
        raise InputError(f"{label} {faults[0] if faults else usual}")
    return logs


def _levels(channel: Channel) -> list[str]:
    """The variables that hold a channel, from the outermost inwards."""
    names = stem(channel.full_name).split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def _find(variable: str, names: Sequence[str]) -> str:
    path = variable.strip().strip("/").replace("/", ".").casefold()
    found = {variable} & set(names) or {name for name in names if name.casefold() == path}
    if len(found) != 1:
        raise unknown_name("variable", variable, dict.fromkeys(names))
    return found.pop()


def _repeats(channels: Sequence[Channel], wanted: Sequence[str], has_groups: bool) -> list[str]:
    """The outermost groups, if they all hold the wanted names, which do not say which group is meant."""
    stems = {stem(part.strip()).casefold() for name in wanted if not is_position(name) for part in name.split(",")}
    groups: dict[str, set[str]] = {}
    for channel in channels:
        group, _, name = stem(channel.full_name).partition(".")
        groups.setdefault(group, set()).update([name.casefold()] if has_groups or channel.times else [])
    return list(groups) if stems and all(stems <= names for names in groups.values()) else []
