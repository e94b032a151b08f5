"""The channels of one topic or group, as a table with its own clock."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.table import SAMPLE_ROWS, Column
from certidyn.io.formats.workspace import Workspace


def topic_table(
    label: str,
    workspace: Workspace,
    *,
    topic: str,
    fields: Sequence[str],
    load: Callable[[int, int], Array],
    rows: int,
    units: Sequence[str] = ("s",),
    is_dated: bool = False,
) -> ArrayTable:
    """A table of columns `topic.field`. The first field is the time: seconds, or if it `is_dated`, dates in UTC.

    `load` gives so many first rows of the field at an index.
    """

    def checked(index: int, count: int = rows) -> Array:
        with damaged_as(label, "a whole log"):
            return load(index, count)

    table = ArrayTable(
        label=label,
        names=[f"{topic}.{name}" if topic else name for name in fields],
        units=units,
        group=topic,
        workspace=workspace,
        load=checked,
        load_first=lambda index: checked(index, min(rows, SAMPLE_ROWS)),
        rows=rows,
        zoned=frozenset([0] if is_dated else []),
        locate=lambda row: f"reading {row} of {topic or 'its group'} (counting from 0)",
    )
    table.clock = Column(table, 0)
    return table


@contextmanager
def damaged_as(label: str, kind: str) -> Iterator[None]:
    """Report whatever a format's library raises as an InputError. They report damage with many kinds of error."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(f"{label} cannot be read as {kind} ({reason}). Check that the file is whole.") from error
