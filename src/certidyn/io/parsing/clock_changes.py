"""Undo the changes to and from summer time in dates that do not say their zone."""

import datetime
import zoneinfo

import numpy as np

from certidyn.data.arrays import Array

HOUR = 3600
# Between them, these change at the same local times as nearly all places that change their clocks.
_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/New_York", "America/Santiago"),
    *("Australia/Sydney", "Pacific/Auckland", "Asia/Jerusalem", "Africa/Cairo"),
)
_NEIGHBOURS = 20  # rows that show the usual step


class ClockChanges:
    """Follows the local times of one column, in seconds since 1970.

    A change is a jump by an hour, give or take the usual step, at a moment when some zone changed its clocks.
    `found` holds the seconds to add from each such local time on. The columns of a log share it, since one that is
    seldom written cannot show a change itself.
    """

    def __init__(self, found: dict[float, int]) -> None:
        self.found = found
        self._recent = np.empty(0)
        self._passed: set[float] = set()

    def corrections(self, times: Array) -> Array | None:
        """The seconds to add to the next times, of which none is missing, or None if there are none."""
        known = np.concatenate([self._recent, times])
        steps, first = np.diff(known), len(self._recent)
        repeats = {}  # the row at which each repeated hour starts again
        for row in _jumps(known, steps, first):
            change = _change(known[row], known[row + 1], steps, row)
            if change is not None:
                self.found.setdefault(*change)
                repeats[change[0]] = row + 1 - first
        self._recent = known[-_NEIGHBOURS:]
        if not self.found or not len(times):
            return None
        corrections = np.zeros(len(times))
        for moment, seconds in self.found.items():
            later = times >= moment
            row = 0 if moment in self._passed else repeats.get(moment, later.argmax() if later.any() else len(times))
            corrections[row:] += seconds
            if row < len(times):
                self._passed.add(moment)
        return corrections


def _jumps(times: Array, steps: Array, first: int) -> Array:
    """The steps at night that may be a change, up to rows from `first` on. It spares most rows a closer look."""
    rows = np.flatnonzero((steps <= 0) | ((steps > HOUR) & (steps <= 2 * HOUR)))
    rows = rows[(rows + 1 >= first) & ((times[rows + 1] + HOUR) % (24 * HOUR) < 6 * HOUR)]
    before = steps[np.maximum(rows - 1, 0)]
    return rows[(rows == 0) | np.where(steps[rows] == 0, before > HOUR / 2, steps[rows] != before)]


def _change(before: float, after: float, steps: Array, row: int) -> tuple[float, int] | None:
    """The local time from which a change of clocks between two readings applies, and the seconds that undo it."""
    nearby = steps[max(row - _NEIGHBOURS + 1, 0) : row] if row > 2 else steps[:_NEIGHBOURS]
    usual = float(np.median(nearby[nearby > 0])) if (nearby > 0).any() else 0.0
    seconds = HOUR if after <= before else -HOUR
    if not 0 < after + seconds - before <= min(max(1.5 * usual, 60), HOUR) or not 0 < after < 2**32:
        return None
    is_usual = np.count_nonzero(nearby == 0) > (row <= 2) if after == before else 0 < after - before < 1.5 * usual
    if is_usual:
        return None
    hour = after // HOUR * HOUR
    inside = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=hour + (0.5 if seconds > 0 else -0.5) * HOUR)
    for zone in map(zoneinfo.ZoneInfo, _ZONES):
        first, second = (inside.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        if second - first == seconds:
            return (hour + HOUR if seconds > 0 else hour), seconds
    return None
