"""certidyn watch --test: follow a test of random steps."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.step_band import StepBand
from certidyn.estimation.results.text import printable
from certidyn.estimation.streaming.stream import Window
from certidyn.experiment.random_steps.following import joined
from certidyn.experiment.random_steps.test import RandomSteps
from certidyn.io.live.follow import Follower
from certidyn.io.live.log import LiveLog
from certidyn.io.saved.codec import encode


@dataclass
class StepWatch:
    """A log of a `test`, followed until the band is within `tolerance` or, without one, until the test is over."""

    test: RandomSteps
    tolerance: float | None
    confidence: float
    as_json: bool
    runs: list[Trajectory] = field(default_factory=list)
    band: StepBand | None = None
    _due: int = 1

    @property
    def done(self) -> bool:
        if self.band is None or self.band.grade != "proven":
            return False
        return self._is_over if self.tolerance is None else self.band.precision <= self.tolerance

    def follow(self, follower: Follower, live: LiveLog) -> None:
        for block in follower:
            self._take(live.rotate() if block is None else live.take(block))
            if sum(map(len, self.runs)) >= self._due:
                self._look()
            if self.done or self._is_over or live.reader.is_finished:
                break
        else:
            self._take(live.finish(is_closed=follower.path is None and not follower.stop))
        if self.runs and not self.done:
            self._look()
        self._tell("stop" if self.done else "interrupted" if follower.stop else "ended")

    @property
    def _is_over(self) -> bool:
        return self.band is not None and self.band.blocks == len(self.test.signs)

    def _take(self, windows: Iterable[Window]) -> None:
        for window in windows:
            for number, run in enumerate(window.runs):
                seen = int(window.continues and not number)
                if len(run) > seen:
                    self.runs.append(run[seen:])

    def _look(self) -> None:
        before, self.runs = self.band, [joined(self.runs)]
        self.band = self.test.step_response(self.runs, confidence=self.confidence)
        self._due = len(self.runs[0]) + max(self.test.hold // 4, 1)
        if not self.done and self.band.blocks != (before.blocks if before else 0):
            self._tell("progress")

    def _tell(self, event: str) -> None:
        band = self.band
        status = f"{band.blocks if band else 0} of {len(self.test.signs)} blocks."
        if band is not None and band.grade == "proven":
            status += f" The response at the end of a block is proven to within {band.precision:.1%}."
        if self.as_json:
            fields = (
                {"blocks": band.blocks, "precision": encode(band.precision), "reasons": band.reasons} if band else {}
            )
            grade = "proven" if self.done else None
            print(
                json.dumps({"event": event, **fields, "done": self.done, "grade": grade, "status": status}), flush=True
            )
        elif event == "progress":
            print(status, file=sys.stderr, flush=True)
        else:
            opening = "Stop (proven) after" if self.done else f"{event.capitalize()} short of the goal, after"
            print(printable(f"{opening} {status}"), *([band] if band else []), sep="\n\n")
