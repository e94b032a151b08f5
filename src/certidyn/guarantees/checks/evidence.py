"""All that the checks and the approximate bound need of the residuals."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.guarantees.checks.frame import Frame

MOST_BATCHES = 32
NEGLIGIBLE = 1e-4  # sums are taken in single precision, so a smaller share of a sum of squares counts as zero


@dataclass(frozen=True, eq=False)
class Evidence(Frozen):
    """Sums over rows, in a `frame`.

    `batches` holds the Gram matrix of the whitened table for each stretch of `counts` rows. A probe is a value, known
    before a row's noise, that a right model leaves uncorrelated with the residual. With the probes cleared of the
    model's terms, `score` is their product with the residuals and `information` their Gram matrix, among the delayed
    probes and among the others; `probe_squares` is its diagonal before clearing. `probes` gives the slice of each
    kind. `powers` sums the residuals' second and fourth powers, each row in the frame of its own time. `overshoots`
    is how many readings of each target should have left its range. `distant` holds the largest z-score of a residual
    against a much earlier input, and the number of those tried. `slow` has a row for each slowly filtered input: its
    scores, and last its information.
    """

    frame: Frame
    batches: Array
    counts: Array
    probes: dict[str, tuple[int, int]]
    score: Array
    information: Array
    probe_squares: Array
    powers: Array
    overshoots: Array
    distant: Array
    slow: Array | None = None

    @cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    def stretches(self, number: int) -> Array:
        """The matrix that sums the batches into a few stretches of about equal length."""
        return _stretches(tuple(self.counts.tolist()), number)

    def reframed(self, frame: Frame) -> "Evidence":
        """The same evidence in the frame of some rows that include these."""
        change = self.frame.back @ frame.forward
        return replace(self, frame=frame, batches=change.T @ self.batches @ change)

    def __add__(self, later: "Evidence") -> "Evidence":
        """The evidence of these rows followed by `later`'s, in `later`'s frame, which must cover both."""
        batches = [*self.reframed(later.frame).batches, *later.batches]
        counts = [*self.counts, *later.counts]
        while len(counts) > batch_count(int(sum(counts))):
            first = int(np.argmin(np.add(counts[:-1], counts[1:])))
            batches[first : first + 2] = [batches[first] + batches[first + 1]]
            counts[first : first + 2] = [counts[first] + counts[first + 1]]
        # Residuals that were exactly zero so far have no coordinates, and add nothing to the sums.
        same = self.score.shape == later.score.shape
        sums = [
            getattr(later, name) + (getattr(self, name) if same else 0)
            for name in ("score", "information", "probe_squares", "powers")
        ]
        overshoots = np.maximum(self.overshoots, later.overshoots)
        distant = np.array([max(self.distant[0], later.distant[0]), self.distant[1] + later.distant[1]])
        slow = self.slow + later.slow if same and self.slow is not None and later.slow is not None else later.slow
        return Evidence(
            later.frame, np.array(batches), np.array(counts), later.probes, *sums, overshoots, distant, slow
        )  # type: ignore[call-arg]


@lru_cache(16)
def _stretches(counts: tuple[int, ...], number: int) -> Array:
    members = ((np.cumsum(counts) - np.divide(counts, 2)) * number // sum(counts)) == np.arange(number)[:, None]
    return members[members.any(axis=1)].astype(float)


def batch_count(rows: int) -> int:
    """Enough batches to estimate a variance, each long enough to outlast correlation."""
    return min(rows, max(12, min(MOST_BATCHES, int(math.sqrt(rows) / 2))))
