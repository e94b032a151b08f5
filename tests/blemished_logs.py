"""What happens to a log on its way to the user. Any simulated experiment can be put through each, by way of a file."""

from pathlib import Path

import numpy as np
from ordinary_plants import Plant

import certidyn as cd


def _blank(share, role):
    def blemish(table, columns, rng):
        table[:, columns[role]] += np.where(rng.random((len(table), len(columns[role]))) < share, np.nan, 0)
        return [table]

    return blemish


def _every_fifth(table, columns, rng):
    table[np.ix_(np.arange(len(table)) % 5 != rng.integers(5), columns["outputs"])] = np.nan
    return [table]


def _twice(table, columns, rng):
    return [table[np.sort(np.append(np.arange(len(table)), rng.choice(len(table), 5)))]]


def _twelfth(table, rng):
    first = rng.integers(len(table) // 10, len(table) * 8 // 10)
    return slice(first, first + len(table) // 12)


def _shutdown(table, columns, rng):
    table[_twelfth(table, rng), 1:] = 0
    return [table]


def _frozen(table, columns, rng):
    rows = _twelfth(table, rng)
    table[rows, columns["outputs"][0]] = table[rows.start, columns["outputs"][0]]
    return [table]


def _clipped(table, columns, rng):
    readings = table[:, columns["outputs"][0]]
    np.minimum(readings, readings.max() - np.ptp(readings) / 8, out=readings)
    return [table]


def _hum(table, columns, rng):
    wave = np.sin(rng.uniform(0.3, 2.8) * table[:, :1] + rng.uniform(0, 6))
    table[:, columns["outputs"]] += np.ptp(table[:, columns["outputs"]], axis=0) / 20 * wave
    return [table]


def _rounded(table, columns, rng):
    step = np.ptp(table[:, columns["outputs"]], axis=0) / 40
    table[:, columns["outputs"]] = step * np.round(table[:, columns["outputs"]] / step)
    return [table]


def _several(table, columns, rng):
    for name in ("1% of readings blank", "1% of inputs blank", "2% of rows lost", "rows written twice"):
        (table,) = GAPS[name](table, columns, rng)
    return np.array_split(table, 3)


GAPS = {
    "1% of readings blank": _blank(0.01, "outputs"),
    "1% of inputs blank": _blank(0.01, "inputs"),
    "10% of readings blank": _blank(0.1, "outputs"),
    "2% of rows lost": lambda table, columns, rng: [table[rng.random(len(table)) > 0.02]],
    "a reading in every fifth row": _every_fifth,
    "rows written twice": _twice,
    "eight files": lambda table, columns, rng: np.array_split(table, 8),
    "several at once": _several,
}
FAULTS = {
    "a shutdown": _shutdown,
    "a frozen sensor": _frozen,
    "a clipped sensor": _clipped,
    "hum": _hum,
    "rounding": _rounded,
}
BLEMISHES = {"none": lambda table, columns, rng: [table]} | GAPS | FAULTS


def blemished(run, name, folder, seed):
    """The runs that are read, with no options, from the files of a run with that blemish."""
    roles = {"inputs": run.input_names, "outputs": run.names, "setpoints": run.setpoint_names}
    header = ["t", *(one for names in roles.values() for one in names)]
    columns = {role: [header.index(one) for one in names] for role, names in roles.items()}
    table = np.column_stack([run.time, run.drive, run.measured, *([run.setpoints] if run.setpoint_names else [])])
    paths = []
    for number, part in enumerate(BLEMISHES[name](table, columns, np.random.default_rng(seed))):
        lines = (",".join(map(repr, row)).replace("nan", "") for row in part.tolist())
        paths.append(Path(folder) / f"log{number}.csv")
        paths[-1].write_text("\n".join([",".join(header), *lines, ""]))
    return cd.read(paths, time="t", **{role: list(names) for role, names in roles.items() if names})


def standing(test, result):
    """Whether a fit is usable and right, and whether it is usable and wrong.

    A gain is right if its interval holds the truth, or it is within 10% of it.
    """
    found, truth = result.slope if test.plants[0][0].integrates else result.gain, test.gain
    with np.errstate(invalid="ignore"):
        is_near = np.abs(found.value - truth) <= 0.1 * np.abs(truth)
    is_right = bool(np.all(((found.low <= truth) & (truth <= found.high)) | is_near | (truth == 0)))
    return result.verdict.usable and is_right, result.verdict.usable and not is_right


def coarse_steps(levels, noise, seed):
    """One to four settled steps into a gain of 1, whose response spans about so many `levels` of the sensor."""
    rng = np.random.default_rng(seed)
    lag, step = rng.uniform(8, 40), rng.uniform(0.8, 1.25) / levels
    plant = Plant(1.0, rng.uniform(0, 10), (lag, lag * rng.uniform(0.05, 0.5)))
    moves = np.append(np.zeros(30), np.repeat([1.0, 0, 1, 0][: rng.integers(1, 5)], int(7 * lag)))
    outputs = rng.uniform(20, 40) + plant.simulate(moves) + noise * step * rng.standard_normal(len(moves))
    return cd.Trajectory(outputs=step * np.round(outputs / step), inputs=40 + moves)
