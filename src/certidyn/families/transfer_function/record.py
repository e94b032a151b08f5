"""One output of a log and its inputs, as the likelihood takes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import interpolated, stretches
from certidyn.data.trajectory import Trajectory
from certidyn.regression.spans import liveliest_stretches
from certidyn.systems.output_error import held_to_end

FEWEST_ROWS = 3  # of a stretch
SAMPLED_STRETCHES = 2


@dataclass(frozen=True, eq=False)
class OutputRecord:
    """Stretches laid end to end, each channel less its `centre` and over its `scale`. In those two, the output is last.

    `inputs` is (inputs, rows), and `before` holds the inputs that preceded each stretch. A row that is not `used` has
    no reading, or one that is discounted; the plant runs on through it. `origins` holds each one's run and first row.
    With a `band`, in cycles per row, only those frequencies count, and the level.
    """

    output: Array
    inputs: Array
    before: Array
    edges: Array
    used: Array
    origins: Array
    centre: Array
    scale: Array
    offset: bool
    band: tuple[float, float] | None = None

    @classmethod
    def of(
        cls,
        runs: Sequence[Trajectory],
        channel: int,
        *,
        offset: bool,
        before: Array | None,
        levels: Array | None = None,
    ) -> "OutputRecord":
        """A stretch ends at a long gap in an input. `before` is the input before each run, if not its first one.

        `levels` are the centres of the inputs, where several records must share them.
        """
        tables, origins = [], []
        for number, run in enumerate(runs):
            for part in stretches(run):
                if np.isfinite(part.measured[:, channel]).sum() >= FEWEST_ROWS:
                    tables.append(np.column_stack([held_to_end(part.drive), part.measured[:, channel]]))
                    origins.append((number, run.row_of(part)))
        width = len(runs[0].input_names) + 1
        columns = np.concatenate([np.zeros((width, 0)), *(table.T for table in tables)], axis=1)
        columns = np.ascontiguousarray(columns)
        used = np.isfinite(columns[-1])
        edges = _edges([len(table) for table in tables])
        earlier = columns[:-1, edges[:, 0]].T.copy()
        if before is not None:
            earlier[[first == 0 for _, first in origins]] = before
        centre, scale = np.zeros(width), np.ones(width)
        if used.any():
            if not used.all():
                columns[-1] = interpolated(columns[-1:].T, len(used))[:, 0]
            centre = np.median(columns[:, :: max(len(used) // 5000, 1)], axis=1) * offset
            centre[:-1] = centre[:-1] if levels is None else levels
            columns -= centre[:, None]
            scale = np.abs(columns).mean(axis=1)
            scale[scale <= 1e-14 * np.abs(centre)] = 1
            columns /= scale[:, None]
        earlier = (earlier - centre[:-1]) / scale[:-1]
        return cls(columns[-1], columns[:-1], earlier, edges, used, np.array(origins), centre, scale, offset)

    def __len__(self) -> int:
        return len(self.output)

    @cached_property
    def count(self) -> int:
        """How many independent readings count."""
        share = 1.0 if self.band is None else min(sum(2 * lines.sum() - 1 for lines in self.lines) / len(self), 1)
        return round(share * int(self.used.sum()))

    @cached_property
    def readings_variance(self) -> float:
        return float(self.output[self.used].var())

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self.edges).max())

    @cached_property
    def time(self) -> Array:
        """The time of each row within its stretch."""
        return np.arange(float(len(self))) - np.repeat(self.edges[:, 0], np.diff(self.edges).ravel())

    def ends(self, integrators: int) -> Array:
        """The constant and the powers of time that so many integrators need, the offset's signal, and the output."""
        if integrators not in self._ends:
            powers = [self.time**power / math.factorial(power) for power in range(integrators + 1)]
            self._ends[integrators] = np.array([*powers[:-1], powers[-1] * self.offset, self.output])
        return self._ends[integrators]

    @cached_property
    def _ends(self) -> dict[int, Array]:
        return {}

    @property
    def moves(self) -> Array:
        """The inputs, less their values before each stretch."""
        return self.inputs - np.repeat(self.before.T, np.diff(self.edges).ravel(), axis=1)

    @property
    def has_lead_in(self) -> bool:
        """Whether the log opens with a wait that is short beside its steps, as when a test starts from rest."""
        moves = np.flatnonzero(np.diff(self.inputs[:, : self.edges[0, 1]]).any(axis=0))
        return bool(len(moves) and FEWEST_ROWS <= moves[0] < self.edges[0, 1] / len(moves) / 3)

    @cached_property
    def lines(self) -> list[Array]:
        """For each stretch, which of its Fourier lines count."""
        low, high = self.band or (0, 0.5)
        frequencies = [np.fft.rfftfreq(last - first) for first, last in self.edges]
        return [(own == 0) | ((low <= own) & (own <= high)) for own in frequencies]

    def passed(self, table: Array) -> Array:
        """The part of each signal that lies in the band."""
        for (first, last), lines in zip(self.edges, self.lines, strict=True) if self.band else ():
            table[:, first:last] = np.fft.irfft(np.fft.rfft(table[:, first:last]) * lines, last - first)
        return table

    def places(self, rows: Array) -> Array:
        """The run and the row within it, for some rows of the record."""
        stretches = np.searchsorted(self.edges[:, 1], rows, side="right")
        return self.origins[stretches] + np.column_stack([0 * rows, rows - self.edges[stretches, 0]])

    def averaged(self, factor: int) -> "OutputRecord":
        """The means of blocks of rows. Their output leads their input by under a block, which a search can bear."""
        kept = np.diff(self.edges).ravel() >= FEWEST_ROWS * factor
        blocks = [np.arange(first, last - factor + 1, factor) for first, last in self.edges[kept]]
        rows = np.concatenate(blocks)[:, None] + np.arange(factor)
        counts = self.used[rows].sum(axis=1)
        return replace(
            self,
            output=(self.output * self.used)[rows].sum(axis=1) / np.maximum(counts, 1),
            inputs=np.ascontiguousarray(self.inputs[:, rows].mean(axis=2)),
            before=self.before[kept],
            edges=_edges(list(map(len, blocks))),
            used=counts > factor / 2,
            origins=self.origins[kept],
            band=self.band and (self.band[0] * factor, self.band[1] * factor),
        )

    def sample(self, rows: int) -> "OutputRecord":
        """About `rows` rows: the liveliest stretch from each of a few equal parts of the record."""
        length, spans = rows // SAMPLED_STRETCHES, []
        for first in liveliest_stretches(self.inputs.T, length, SAMPLED_STRETCHES):
            spans += [span for span in np.clip(self.edges, first, first + length) if span[1] - span[0] >= FEWEST_ROWS]
        kept, firsts = np.concatenate([np.arange(*span) for span in spans]), np.array(spans)[:, 0]
        return replace(
            self,
            output=self.output[kept],
            inputs=np.ascontiguousarray(self.inputs[:, kept]),
            before=(self.inputs - self.moves * (self.time == 0))[:, firsts].T,
            edges=_edges([last - first for first, last in spans]),
            used=self.used[kept],
            origins=self.places(firsts),
        )


def _edges(lengths: list[int]) -> Array:
    ends = np.cumsum([0, *lengths])
    return np.column_stack([ends[:-1], ends[1:]])
