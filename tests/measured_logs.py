"""Measured logs of many rigs, each fitted on its first two thirds and scored by its free run on the last."""

import csv
from typing import NamedTuple

import numpy as np

import certidyn as cd

MOST_ROWS = 3000
# The inputs, the outputs and the error of SIPPY's N4SID, for files of De Moor's DaISy collection.
DAISY = {
    "dryer": ([0], [1], 0.164),
    "robot_arm": ([0], [1], 0.037),
    "CD_player_arm": ([0, 1], [2, 3], 0.308),
    "glassfurnace": ([1, 2, 3], [4, 5, 6, 7, 8, 9], 0.612),
    "exchanger": ([1], [2], 0.610),
    "heating_system": ([1], [2], 0.370),
}


class Log(NamedTuple):
    name: str
    rig: str
    run: cd.Trajectory
    peer: float  # SIPPY's error

    @property
    def training(self):
        return self.run[: 2 * len(self.run) // 3]

    def error(self, response):
        """The free run's error on the last third, over the spread there, and at most 2."""
        late = slice(len(self.training), None)
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.sqrt(np.mean((response - self.run.measured)[late] ** 2, axis=0))
        return float(np.fmin(np.mean(errors / self.run.measured[late].std(axis=0)), 2))


def rig_logs(data, names=()):
    """The logs whose names begin with any of `names`, or all."""
    with open(data / "rigs/index.csv", encoding="utf-8") as index:
        entries = [entry for entry in csv.DictReader(index) if entry["name"].startswith(tuple(names) or "")]
    for entry in entries:
        table = np.loadtxt(data / f"rigs/{entry['name']}.csv", delimiter=",", skiprows=1, max_rows=MOST_ROWS)
        inputs, outputs = np.hsplit(table, [int(entry["inputs"])])
        yield Log(entry["name"], entry["rig"], cd.Trajectory(outputs=outputs, inputs=inputs), float(entry["sippy"]))


def daisy_logs(data, names=()):
    for name in names or DAISY:
        inputs, outputs, peer = DAISY[name]
        yield Log(name, name, cd.read(data / f"daisy/{name}.dat", inputs=inputs, outputs=outputs)[0], peer)


def overall(logs, errors):
    """The geometric mean of the errors over SIPPY's, within each rig and then over the rigs."""
    ratios = {}
    for log, error in zip(logs, errors, strict=True):
        ratios.setdefault(log.rig, []).append(np.log(error / log.peer))
    return float(np.exp(np.mean([np.mean(own) for own in ratios.values()])))
