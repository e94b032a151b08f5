"""Runs as the iterative fits take them: standardised, with the inputs delayed, and laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import interpolated, stretches
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.regress import require_rows
from certidyn.families.state_space.structure import shifts

SAMPLED_STRETCHES = 4


@dataclass(frozen=True, eq=False)
class Signals:
    """`edges` holds the first row and one past the last of each stretch.

    An input with a delay beyond 1 is moved later by the excess. `centre` and `scale` undo the standardisation of the
    inputs and then the outputs. Without an `offset`, nothing is centred. Where a reading is missing, `is_read` is
    false, and the output is interpolated for the first guesses. `origins` holds the place of each row in the runs,
    laid end to end.
    """

    inputs: Array
    outputs: Array
    edges: Array
    centre: Array
    scale: Array
    delays: tuple[int, ...]
    offset: bool
    is_read: Array
    origins: Array

    @classmethod
    def of(cls, runs: Sequence[Trajectory], delays: Sequence[int], offset: bool, needed: int = 2) -> "Signals":
        """The rows of some runs, of which there must be `needed`."""
        moved = shifts(delays)
        skip, parts, origins = max(moved, default=0), [], []
        for first, run in zip(np.cumsum([0, *map(len, runs)]), runs, strict=False):
            for part in stretches(run):
                last = len(part) - bool(np.isnan(part.drive[-1]).any())
                if np.isfinite(part.measured[skip:last]).sum(axis=0).min() >= 2:
                    inputs = [part.drive[skip - shift : last - shift, index] for index, shift in enumerate(moved)]
                    parts.append(np.column_stack([*inputs, part.measured[skip:last]]))
                    origins.append(first + run.row_of(part) + np.arange(skip, last))
        is_read = ~np.isnan(np.vstack([runs[0].measured[:0], *(part[:, len(moved) :] for part in parts)]))
        require_rows(runs, int(is_read.sum(axis=0).min()), needed)
        table = np.vstack(parts if is_read.all() else [interpolated(part, len(part)) for part in parts])
        ends = np.cumsum([0, *map(len, parts)])
        centre = table.mean(axis=0) * offset
        table -= centre
        scale = np.sqrt(np.einsum("ij,ij->j", table, table) / len(table))
        scale[scale <= 1e-14 * np.abs(centre)] = 1
        table /= scale
        driven, measured = (np.ascontiguousarray(part) for part in np.hsplit(table, [len(moved)]))
        edges = np.column_stack([ends[:-1], ends[1:]])
        return cls(driven, measured, edges, centre, scale, tuple(delays), offset, is_read, np.concatenate(origins))

    def __len__(self) -> int:
        return len(self.outputs)

    @cached_property
    def readings(self) -> Array:
        """How many each output has."""
        return np.asarray(np.maximum(self.is_read.sum(axis=0), 1))

    @property
    def typical_length(self) -> int:
        """The length of the stretch that holds the median row, with the stretches sorted by length."""
        lengths = np.sort(np.diff(self.edges).ravel())
        return int(lengths[np.searchsorted(np.cumsum(lengths), len(self) / 2)])

    def sample(self, rows: int) -> "Signals":
        """About `rows` rows: the liveliest stretch from each of a few equal parts of the record."""
        if len(self) <= 1.5 * rows:
            return self
        length, spans = rows // SAMPLED_STRETCHES, []
        for part in np.array_split(np.arange(len(self) // length) * length, SAMPLED_STRETCHES):
            first = max(part, key=lambda first: self.outputs[first : first + length].var(axis=0).sum())
            spans += [span for span in np.clip(self.edges, first, first + length) if span[1] - span[0] >= 2]
        kept = np.concatenate([np.arange(*span) for span in spans])
        ends = np.cumsum([0, *(last - first for first, last in spans)])
        edges = np.column_stack([ends[:-1], ends[1:]])
        names = "inputs", "outputs", "is_read", "origins"
        return replace(self, edges=edges, **{name: getattr(self, name)[kept] for name in names})
