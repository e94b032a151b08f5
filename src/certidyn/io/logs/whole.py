"""Read logs whole."""

from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.io.formats.table import Log
from certidyn.io.logs.reader import LogReader, Model, condensed, nothing_left, unused_note
from certidyn.io.logs.request import Request


def read_logs(logs: list[Log], request: Request) -> list[Trajectory]:
    """The runs of open logs, each with the notes on all."""
    runs: list[Trajectory] = []
    notes: list[str] = []
    model: Model | None = None
    rows = 0
    for log in logs:
        reader = LogReader(log.label, request, model)
        found = reader.take(log, last=True).runs
        notes += reader.notes() + ([unused_note(reader)] if not found and len(logs) > 1 else [])
        runs += found
        rows, model = rows + reader.rows_read, reader.model
    labels = [log.label for log in logs]
    if model is None:
        raise nothing_left(labels, rows, notes, request)
    told = condensed(notes, labels, request)
    return [unchecked(run, notes=told, time_unit=model.unit) for run in runs]
