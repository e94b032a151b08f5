"""How `certidyn fit` takes logs that are too large to load."""

from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.options.groups import panel
from certidyn.cli.options.log import LogOptions, Paths
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.streaming.stream import Stream
from certidyn.io.logs.scan import divisible_bytes
from certidyn.systems.structure import Structure

MOST_LOADED_VALUES = 40_000_000  # rows times chosen columns; loading takes several times their 8 bytes
SMALL_LOGS, HUGE_LOGS = 2_000_000, 2_000_000_000  # bytes in all; only between these are the rows counted

_large = panel("Large logs")


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    stream: Annotated[
        bool | None,
        _large("--stream/--no-stream", None, "Read the logs piece by piece. By default, only if they are large."),
    ] = None
    scheduler: Annotated[
        str | None, _large("--scheduler", "ADDRESS", "Stream the files on the workers of this Dask scheduler.")
    ] = None

    def open(self, paths: Paths, log: LogOptions, structure: Structure | None) -> list[Trajectory] | Stream:
        """The logs as `fit` should take them."""
        if self.scheduler is not None and self.stream is False:
            raise InputError("--scheduler streams the logs, and --no-stream forbids that. Leave one of them out.")
        if self.stream or self.scheduler is not None:
            return log.scan(paths)
        may_stream = (
            self.stream is None and not (log.join or log.like) and (structure is None or structure.is_streamable)
        )
        if may_stream and (size := divisible_bytes(paths, log.encoding or "utf-8")) > SMALL_LOGS:
            logs = log.scan(paths)
            if size > HUGE_LOGS or logs.values() > MOST_LOADED_VALUES:
                return logs
        return log.read(paths)
