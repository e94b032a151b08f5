"""The survey of a simulated plant: what it names, what it finds in a month, and its time and memory.

Run as `python benchmarks/survey.py [STUDY...]`. Seeds below 1000 are for development.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import duckdb
import numpy as np
import psutil
from tables import print_table, run_studies

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from awkward_plants import LOOPS, routine_loop
from plant_fleet import DT, KINDS, MONTH, logged_loop

FIRST = int(os.environ.get("FIRST_SEED", 1000))
RUNS = int(os.environ.get("RUNS", 30))


def percent(values):
    return f"{100 * np.mean(values):.0f}" if len(values) else ""


def surveyed(runs):
    found = cd.survey(dict(enumerate(runs)), workers=1)
    return [found[str(index)] for index in range(len(runs))]


def named(fleet, groups):
    blamed = []
    for kind, runs in groups:
        loops = surveyed(runs)
        valves = [loop.valve is not None for loop in loops]
        blamed += valves * (kind != "sticky")
        others = (percent([code in loop.concerns for loop in loops]) for code in ("oscillation", "sluggish"))
        yield [fleet, kind, len(loops), percent(valves), *others]
    yield [fleet, "all but the sticky", len(blamed), f"{100 * np.mean(blamed):.1f}", "", ""]


def findings():
    def seeds(kind):
        return range(FIRST, FIRST + (100 if kind == "sticky" else RUNS))

    def short(kind):
        return kind, [routine_loop(len(LOOPS) * seed + LOOPS.index(kind)).run for seed in seeds(kind)]

    def day(kind):
        options = ({"moves": 3 * (seed % 4 == 0), "has_setpoint": seed % 3 > 0} for seed in seeds(kind))
        return kind, [logged_loop(kind, seed, 8640, **own).run for seed, own in zip(seeds(kind), options, strict=True)]

    rows = itertools.chain(named("a day", map(day, KINDS)), named("short", map(short, LOOPS)))
    print_table("What is named, in percent", ["fleet", "kind", "loops", "valve", "oscillation", "sluggish"], rows)


def months():
    def row(has_setpoint):
        outcomes = []
        for seed in range(FIRST + RUNS * has_setpoint, FIRST + RUNS * (1 + has_setpoint)):
            kind = ("healthy", "sluggish", "aggressive")[seed % 3]
            truth = logged_loop(kind, seed, MONTH, moves=3, blemished=True, has_setpoint=has_setpoint)
            result = cd.fit(truth.run)
            gain, stretches = result.gain, result.stretches
            found = [any(first < move < last for first, last in stretches) for move in truth.moves]
            covers = gain.low.item() <= truth.gain <= gain.high.item()
            width = np.nan_to_num((gain.high - gain.low).item() / abs(2 * truth.gain), nan=np.inf)
            outcomes.append([np.mean(found), len(stretches) > 3, result.verdict.usable_for_control, covers, width])
        *shares, widths = np.transpose(outcomes)
        return [
            "logged" if has_setpoint else "not logged",
            RUNS,
            *map(percent, shares),
            f"{100 * np.median(widths):.0f}",
        ]

    header = ["set point", "months", "moves found", "further stretches", "usable", "gain covered", "median half-width"]
    print_table("A month with three moves, in percent", header, map(row, (True, False)))


def tests():
    def row(kind):
        outcomes = []
        for seed in range(FIRST, FIRST + RUNS // 2):
            [before] = surveyed([logged_loop(kind, seed, 20_000).run])
            truth = logged_loop(kind, seed, 20_000, test=before.test)
            result = cd.fit(truth.run[: round(5 * before.test.hold / DT)])
            covers = result.gain.low.item() <= truth.gain <= result.gain.high.item()
            outcomes.append([result.verdict.usable_for_control, covers])
        return [kind, len(outcomes), *map(percent, np.transpose(outcomes))]

    header = ["kind", "loops", "usable", "gain covered"]
    print_table("After the proposed test, in percent", header, map(row, ("healthy", "sluggish")))


class Fleet(Mapping):
    """Months that are simulated as they are asked for. Every fifty loops repeat."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __iter__(self):
        return (f"L{index}" for index in range(self.count))

    def __getitem__(self, name):
        index = int(name[1:]) % 50
        return logged_loop(KINDS[index % len(KINDS)], FIRST + index, MONTH, moves=3, blemished=True).run


def write_fleet(path, count):
    """As one wide table."""
    columns = {"time": np.datetime64("2025-03-01T00:00:00") + 10 * np.arange(MONTH)}
    for name, run in Fleet(count).items():
        signals = {"SP": run.setpoints, "PV": run.outputs, "OP": run.inputs}
        columns |= {f"{name}.{ending}": signal[:, 0].copy() for ending, signal in signals.items()}
    duckdb.sql("FROM columns").write_csv(str(path))


def measured(*arguments):
    """The seconds on the clock and of processor time, and the peak memory, of a command with all its workers."""
    start, peak, seconds = time.perf_counter(), np.zeros(2), {}
    with tempfile.TemporaryFile() as output:
        command = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output)
        while command.poll() is None:
            try:
                family = [own := psutil.Process(command.pid), *own.children(recursive=True)]
                sizes = [one.memory_full_info() for one in family]
                peak = np.maximum(peak, np.sum([(one.pss, one.rss) for one in sizes], axis=0))
                seconds |= {one.pid: sum(one.cpu_times()[:2]) for one in family}
            except psutil.Error:  # one has just ended
                pass
            time.sleep(0.5)
        output.seek(0)
        loops = json.load(output)["loops"]
    models = sum(loop["has_model"] for loop in loops)
    figures = time.perf_counter() - start, sum(seconds.values()), *peak / 1e6
    return len(loops), models, *(f"{figure:.0f}" for figure in figures)


def speed():
    def rows():
        with tempfile.TemporaryDirectory() as folder:
            write_fleet(log := Path(folder) / "plant.csv", 50)
            yield [
                f"one CSV file of {log.stat().st_size / 1e6:.0f} MB",
                *measured("-m", "certidyn", "survey", log, "--json"),
            ]
        for count in map(int, os.environ.get("LOOPS", "50 500").split()):
            yield ["simulated on demand", *measured(__file__, "fleet", count)]

    header = [
        "source",
        "loops",
        "with a model",
        "seconds",
        "processor seconds",
        "memory, MB",
        "sum of resident sizes, MB",
    ]
    print_table("Months on two cores", header, rows())


if __name__ == "__main__":
    if sys.argv[1:2] == ["fleet"]:
        print(cd.survey(Fleet(int(sys.argv[2]))).to_json())
    else:
        run_studies(findings, months, tests, speed)
