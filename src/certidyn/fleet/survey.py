"""Which loops of a plant need attention, and whether their logs already hold a test."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.waiting import PATIENCE, progress_bar
from certidyn.estimation.streaming.cluster import Cluster, connected, in_order
from certidyn.fleet.examine import examine
from certidyn.fleet.loop import Loop
from certidyn.fleet.result import Survey, urgency
from certidyn.io.historian import open_loops

FEWEST_SHARED = 8  # loops; fewer are done before other processes have started
Task = tuple[str, Any]  # a loop's name, and its runs or the error that reading them gave


def survey(
    source: Any,
    *,
    pattern: str | None = None,
    workers: int | None = None,
    client: Cluster | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Survey:
    """Examine each loop of a plant from its routine log, and rank them by their need of attention.

    `source` is a historian's log, as `read` takes it and with its `options`. Tags are grouped into loops by their
    endings, such as PV, OP, SP and MODE, or by a `pattern` such as "{role}_{loop}". Or it maps each loop's name to its
    runs, with the measurement as the output, the controller's output as the input, and any set point and mode.

    Loops are read one at a time, and examined by so many `workers`, which are processes; by default there is one for
    each core. With `client`, a Dask client or the address of a scheduler, its workers do that. `progress` shows a bar,
    by default on a terminal. A loop that cannot be read or examined has the finding `unreadable`, and costs no other.
    """
    if client is not None and workers is not None:
        raise InputError("Give either workers (processes here) or client (a Dask cluster), and not both.")
    jobs = None if workers is None else as_count(workers, "workers", 1)
    with ExitStack() as stack:
        cluster, notes = stack.enter_context(connected(client)), ()
        if not isinstance(source, Mapping):
            source = stack.enter_context(open_loops(source, pattern, options))
            notes = source.notes
        elif options or pattern is not None:
            raise InputError(f"{next(iter(options), 'pattern')} is for reading a log, and these runs are read already.")
        if not source:
            raise InputError("There are no loops to survey. Give a log, or a dictionary of each loop's name and runs.")
        is_shown = sys.stderr.isatty() if progress is None else progress
        bar = progress_bar("Surveying loops", len(source), is_shown=is_shown, is_kept=False, delay=PATIENCE)
        advance, loops = stack.enter_context(bar), []
        for loop in _rows(_tasks(source), jobs or (1 if len(source) < FEWEST_SHARED else -1), cluster):
            loops.append(loop)
            advance(advance=1)
    if not (examined := [loop for loop in loops if loop.sketch]):
        raise InputError(f"No loop could be surveyed. {loops[0].name}: {loops[0].findings[0]}")
    shared = [note for note in examined[0].notes if all(note in loop.notes for loop in examined)]
    loops = [replace(loop, notes=tuple(note for note in loop.notes if note not in shared)) for loop in loops]
    return Survey(tuple(sorted(loops, key=urgency)), (*notes, *shared))


def _tasks(source: Mapping[Any, Any]) -> Iterator[Task]:
    for name in source:
        try:
            yield str(name), source[name]
        except InputError as error:
            yield str(name), InputError(str(error))


def _rows(tasks: Iterable[Task], jobs: int, cluster: Any) -> Iterable[Loop]:
    """Only a few tasks wait at a time, so memory does not grow with their number."""
    if cluster is not None or jobs == 1:
        return in_order(_row, tasks, cluster)
    from joblib import Parallel, delayed

    parallel = Parallel(jobs, return_as="generator", batch_size=1, max_nbytes=None)
    return iter(parallel(map(delayed(_row), tasks)))


def _row(task: Task) -> Loop:
    name, runs = task
    try:
        if isinstance(runs, InputError):
            raise runs
        return examine(name, runs)
    except InputError as error:
        return Loop(name, (Note("unreadable", str(error)),))
    except (ArithmeticError, LookupError, ValueError) as error:  # numbers that no fit foresaw must not end the survey
        return Loop(name, (Note("unreadable", f"Its log could not be examined ({type(error).__name__}: {error})."),))
