"""The samples of a stream that a monitor holds, in bounded memory."""

from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels, Trajectory


class Recent:
    """The latest `held` rows of a stream of `count` samples, with space for `size`.

    Each row is the mean of `factor` samples, an odd number. An input's block starts at the row's time, since it acts
    from then on, and a measurement's is centred on it, so that averaging adds nothing to a dead time. The samples that
    are not yet in both their blocks are `pending`, with the measurements before the inputs.

    The samples before `since` are of a plant that has changed.
    """

    def __init__(self, channels: Channels, has_modes: bool, size: int) -> None:
        self.channels, self.size = channels, size
        self.count, self.held, self.factor, self.since = 0, 0, 1, 0
        self.measured = np.empty((size, len(channels.measured)), order="F")
        self.inputs = np.empty((size, len(channels.inputs)), order="F")
        self.modes = np.empty(size, object) if has_modes else None
        self.pending = np.empty((0, len(channels.measured) + len(channels.inputs)))

    @property
    def room(self) -> int:
        """In samples."""
        return (self.size - self.held) * self.factor - self._waiting

    @property
    def first(self) -> int:
        """The samples that have been forgotten."""
        return self.count - self.held * self.factor - self._waiting

    @property
    def last(self) -> Array:
        """The measurements and the inputs of the latest sample."""
        if self.factor > 1:
            return np.asarray(self.pending[-1])
        return np.append(self.measured[self.held - 1], self.inputs[self.held - 1])

    @property
    def _waiting(self) -> int:
        return len(self.pending) - self.factor // 2

    def append(self, measured: Array, inputs: Array, modes: Array | None) -> None:
        """Add samples, for which there must be room."""
        self.count += len(measured)
        if self.factor > 1:
            measured, inputs = self._blocks(np.vstack([self.pending, np.hstack([measured, inputs])]), self.factor)
        span = slice(self.held, self.held + len(measured))
        self.measured[span], self.inputs[span] = measured, inputs
        if self.modes is not None:
            self.modes[span] = modes
        self.held = span.stop

    def forget(self, rows: int) -> None:
        """Drop the oldest rows."""
        for array in (self.measured, self.inputs, self.modes):
            if array is not None:
                array[: self.held - rows] = array[rows : self.held]
        self.held -= rows

    def begin_at(self, sample: int) -> None:
        """Forget the samples before this one."""
        self.forget((sample - self.first) // self.factor)
        self.since = sample

    def average(self, factor: int) -> None:
        """Replace the rows of a full store without modes by the means of an odd `factor`, which divides its size."""
        rows, pending = np.hstack([self.measured, self.inputs]), self.pending
        measured, inputs = self._blocks(np.vstack([rows[:1]] * (factor // 2) + [rows]), factor)
        self.pending = np.vstack([np.repeat(self.pending, self.factor, axis=0), pending])
        self.held, self.factor = len(measured), self.factor * factor
        self.measured[: self.held], self.inputs[: self.held] = measured, inputs

    def rows(self, span: slice = slice(None)) -> tuple[Array, Array, Array | None]:
        """The measurements, inputs and modes of the rows that are held."""
        span = slice(*span.indices(self.held))
        modes = None if self.modes is None else np.array(self.modes[span].tolist())
        return self.measured[span], self.inputs[span], modes

    def between(self, first: int, last: int) -> tuple[Array, Array, Array | None]:
        """Samples that were not averaged, counted from the start of the stream."""
        return self.rows(slice(max(first - self.first, 0), last - self.first))

    def run(self) -> Trajectory:
        return replace(self.channels, dt=self.channels.dt * self.factor).run(*self.rows())

    def _blocks(self, table: Array, factor: int) -> tuple[Array, Array]:
        """The whole blocks of a table that starts half a block early. The rest of it is left `pending`."""
        lead, size = factor // 2, self.measured.shape[1]
        count = (len(table) - lead) // factor
        self.pending = table[count * factor :].copy()
        parts = table[: count * factor, :size], table[lead : lead + count * factor, size:]
        # A running sum adds in the same order however the samples were chunked.
        measured, inputs = (part.reshape(count, factor, part.shape[1]).cumsum(axis=1)[:, -1] for part in parts)
        return measured / factor, inputs / factor
