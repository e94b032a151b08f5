"""The latest samples of a stream, in bounded memory."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels, Trajectory

KEPT = 16_384  # samples; at least this many are held, and at most twice as many


class Recent:
    """Samples `first` to `count` of a stream, counted from its start."""

    def __init__(self, channels: Channels, has_modes: bool, first: int = 0) -> None:
        self.channels, self.first, self.count = channels, first, first
        self.measured = np.empty((2 * KEPT, len(channels.measured)), order="F")
        self.inputs = np.empty((2 * KEPT, len(channels.inputs)), order="F")
        self.modes = np.empty(2 * KEPT, object) if has_modes else None

    @property
    def room(self) -> int:
        return 2 * KEPT - (self.count - self.first)

    def append(self, measured: Array, inputs: Array, modes: Array | None) -> None:
        """Add samples, for which there must be room."""
        span = slice(self.count - self.first, self.count - self.first + len(measured))
        self.measured[span], self.inputs[span] = measured, inputs
        if self.modes is not None:
            self.modes[span] = modes
        self.count += len(measured)

    def forget(self) -> None:
        """Drop the older half of a full buffer."""
        for array in (self.measured, self.inputs, self.modes):
            if array is not None:
                array[:KEPT] = array[KEPT:]
        self.first += KEPT

    def between(self, first: int, last: int) -> tuple[Array, Array, Array | None]:
        span = slice(max(first - self.first, 0), last - self.first)
        modes = None if self.modes is None else np.array(self.modes[span].tolist())
        return self.measured[span], self.inputs[span], modes

    def run(self) -> Trajectory:
        return self.channels.run(*self.between(self.first, self.count))
