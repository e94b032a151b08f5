"""Read one log whole, streamed and live, and compare the outcomes."""

import itertools

import numpy as np
import pytest

import certidyn as cd
from certidyn.estimation.streaming.stream import joined
from certidyn.io.formats.workspace import Workspace
from certidyn.io.live.log import LiveLog
from certidyn.io.logs.request import Request
from certidyn.io.read import DEFAULTS


def whole_runs(windows):
    runs = []
    for window in windows:
        runs += [joined(runs.pop(), window.runs[0]), *window.runs[1:]] if window.continues else window.runs
    return runs


def streamed(path, options, chunk_rows):
    logs = cd.scan(path, chunk_rows=chunk_rows, **options)
    windows = list(logs.parts[0].windows())
    return whole_runs(windows), logs.condense(windows[-1].notes)


def live(path, options, cuts):
    content = path.read_bytes()
    edges = [0, *sorted(int(cut * len(content)) for cut in cuts), len(content)]
    with Workspace() as workspace:
        log = LiveLog(path.name, Request.of(DEFAULTS | options), workspace)
        windows = [window for first, end in itertools.pairwise(edges) for window in log.take(content[first:end])]
        return whole_runs([*windows, *log.finish(is_closed=True)]), log.notes


def assert_all_agree(path, options, seed):
    rng = np.random.default_rng(seed)
    expected = cd.read(path, **options)
    for runs, notes in (streamed(path, options, int(rng.integers(100, 200))), live(path, options, rng.random(4))):
        assert notes == expected[0].notes
        assert [(run.start, len(run), run.channels) for run in runs] == [
            (pytest.approx(run.start, rel=1e-14), len(run), run.channels) for run in expected
        ]
        for run, other in zip(runs, expected, strict=True):
            np.testing.assert_allclose(np.hstack([run.measured, run.drive]), np.hstack([other.measured, other.drive]))
            np.testing.assert_array_equal(run.modes, other.modes)
