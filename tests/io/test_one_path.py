"""Whole, streamed and live, a log gives the same runs and notes, wherever its pieces are cut."""

import datetime

import numpy as np
import pytest
from reading_paths import assert_all_agree

import certidyn as cd
from certidyn.io.formats.workspace import Workspace
from certidyn.io.live.log import LiveLog
from certidyn.io.logs.request import Request
from certidyn.io.read import DEFAULTS

SPELLINGS = ["number", None, "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%H:%M:%S"]


def generated(seed):
    """The bytes of a log with many oddities, and options for it."""
    rng = np.random.default_rng(seed)
    size, spelling = int(rng.integers(150, 500)), SPELLINGS[seed % len(SPELLINGS)]
    ticks = np.cumsum(rng.choice([1, 2, 7], size, p=[0.97, 0.02, 0.01]))
    start = datetime.datetime(2024, 3, 13, 23, 0)
    options = {"outputs": "y", "inputs": "u", "decimate": int(rng.choice([1, 1, 2, 5]))}
    options |= {"time": "t"} if spelling else {"dt": 30}
    is_sparse = bool(spelling) and rng.random() < 0.25
    if is_sparse or (spelling and rng.random() < 0.25):
        options |= {"resample": True, "dt": rng.choice([None, 10.0, 45.0])}
    for name, value in [
        ("where", "on > 0"),
        ("mode", "m"),
        ("rows", (int(rng.integers(40)), size - int(rng.integers(40)))),
        ("unwrap", {"y": 3}),
        ("time_range", (600, 30 * size) if spelling in ("number", None) else None),
    ]:
        if rng.random() < 0.35:
            options[name] = value
    lines, on = ["Rig 4", "", "t;y;u;on;m"], 0
    for row, tick in enumerate(ticks.tolist()):
        stamp = (start + datetime.timedelta(seconds=30 * tick)).strftime(spelling or "")
        y, u = (f"{value:.4f}".replace(".", ",") for value in rng.standard_normal(2))
        y = "" if is_sparse and tick % 3 else rng.choice([y, "", "Bad", "-999"], p=[0.975, 0.01, 0.01, 0.005])
        on = 1 - on if rng.random() < (0.01 if on else 0.05) else on
        lines.append(
            f"{30 * tick if spelling in ('number', None) else stamp};{y};{u};{on};{rng.choice(['a', 'A', 'b'])}"
        )
        if row > 30 and rng.random() < 0.02:
            lines.append(rng.choice(["# paused", "t;y;u;on;m", ";;;;", ""]))
    ending = rng.choice(["\n", "\r\n", "\r\r\n"])
    text = ending.join(lines) + rng.choice(["", ending, f"{ending};;;;{ending}", f"{ending}12;0,"])
    options["encoding"] = str(rng.choice(["utf-8", "utf-16"]))
    return text.encode(options["encoding"]), options


@pytest.mark.parametrize("seed", range(8))
def test_generated_logs(tmp_path, seed):
    content, options = generated(seed)
    (tmp_path / "log.csv").write_bytes(content)
    assert_all_agree(tmp_path / "log.csv", options, seed)


def test_a_live_log_whose_rate_changes_early_is_refused_at_once(write):
    times = np.cumsum([1.0] * 40 + [1.2] * 40)
    path = write("t,y\n" + "".join(f"{time:05.1f},1\n" for time in times))
    with Workspace() as workspace:
        log = LiveLog("log", Request.of(DEFAULTS | {"outputs": "y", "time": "t"}), workspace)
        assert next(log.take(path.read_bytes()[:300])).runs[0].dt == 1
        with pytest.raises(cd.InputError, match="rate changes"):
            list(log.take(path.read_bytes()[300:]))
