"""Write the reference page of the saved format, and the sample files of this version.

    python tests/saved_samples.py [page]

With `page`, only the page is written. Once a version is released its archive stays as it is: raise the version first.
"""

import itertools
import json
import re
import sys
import tempfile
import types
import typing
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from hidden_plants import experiment
from physical_plants import axis_log, house_log
from released_numbers import FUNCTIONS
from scipy.signal import lfilter
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn.data.arrays import Array
from certidyn.io.saved.codec import key_types
from certidyn.io.saved.kinds import KINDS, kind_of
from certidyn.io.saved.saving import VERSION, to_json

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "saved-format.md"
PLAIN = {Array: "array", float: "number", int: "integer", str: "text", bool: "boolean"}
HEAD = f"""# The saved format, version {VERSION}

Every object in a [saved file](saved-files.md) has one of these values of `type`, and the keys beside it. A key with a
question mark may be absent. An `object` is any of those in this table that makes sense in its place, and a `function`
is `{{"type": "UserFunction", "name": ...}}`. `python tests/saved_samples.py page` writes this page, and a test fails if
the format differs from it.

| `type` | Keys |
|---|---|
"""


def described(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in PLAIN:
        return PLAIN[hint]
    if origin in (types.UnionType, typing.Union):
        kept = [one for one in arguments if one is not type(None) and getattr(one, "__name__", "") != "Source"]
        return " or ".join(dict.fromkeys(map(described, kept)))
    if origin is typing.Literal:
        return " or ".join(map(json.dumps, arguments))
    if origin is tuple:
        return f"[{', '.join('...' if one is ... else described(one) for one in arguments)}]"
    if origin is dict:
        return f"{{name: {described(arguments[1])}}}"
    kind = kind_of(origin or hint)
    return kind.tag if kind else "function" if hint.__name__ == "UserFunction" else "object"


def page():
    lines = []
    for kind in sorted(KINDS, key=lambda kind: kind.tag):
        keys = [
            f"`{key}`{'?' * (type(None) in typing.get_args(hint))} {described(hint)}"
            for key, hint in key_types(kind).items()
        ]
        lines.append(f"| `{kind.tag}` | {'; '.join(keys)} |\n")
    return HEAD + "".join(lines)


def lag_run(inputs, seed=0):
    plant = cd.LinearSystem.from_continuous(-0.1, 0.2, 1, dt=1, delay=2.5, sensor_cov=0.002)
    return cd.simulate(plant, len(inputs), inputs, rng=seed)


def samples():
    """A name and an item for each kind of result that version 1 did not have, or had with fewer keys."""
    rng = np.random.default_rng(0)
    run, later = (lag_run(rng.choice([-1.0, 1.0], 20).repeat(20), seed) for seed in (0, 1))
    default = cd.fit(run)
    yield "default", default
    yield "transfer_function", (lag := cd.fit(run, cd.GreyBox.first_order()))
    yield "continuous", lag.system.to_continuous()
    yield "draw", default.sample(1, rng=0)[0]
    yield "interval", default.dead_time
    yield "arx", cd.fit(run, cd.ARX(2, 2, 3))
    yield "drift", cd.fit(run, cd.StateSpace(1, delay=3, drift=True))
    yield "band", cd.fit(white_run(SECOND_ORDER, 400), cd.Linear(), band=(0.01, 0.3))
    yield "forecast", lag.forecast(run, inputs=np.ones(10))
    yield "check", cd.check(lag, replace(later, outputs=1.5 * later.outputs))
    yield "plan", cd.plan(lag, cd.Tolerance(gain=0.002))
    yield "design", cd.design_input(lag, limits=(-1, 1), tolerance=cd.Tolerance(gain=0.01))
    yield "pid", cd.pid(lag)
    yield "lqr", cd.lqr(lag, 1, 0.1, setpoint=[1.0])
    observer = cd.observer(lag, track=["gain"])
    observer.run(later)
    yield "observer", observer
    monitor = cd.Monitor(tolerance=cd.Tolerance(gain=0.001))
    monitor.update(outputs=run.outputs, inputs=run.inputs)
    yield "monitor", monitor
    test = cd.signals.random_steps(blocks=12, hold=20, limits=(-1, 1), rng=0)
    yield "random_steps", test
    yield "step_band", test.step_response(lag_run(test.signal()))
    bent = experiment("valve", 0, 300)[0]
    network = cd.fit(bent, cd.NonlinearStateSpace(1, 2, delay=12, seconds=0.15))
    yield "nonlinear_state_space", network
    yield "linearised", cd.fit(bent, cd.NARX(1, 1, 12, degree=2)).linearise()
    yield "axis", cd.fit(axis_log(0, "speed", 190), cd.Axis())
    yield "thermal", cd.fit(house_log(0, 100, has_wall=False), cd.Thermal(1))
    yield "ready_structure", cd.Axis("speed", parameters={"inertia": 2.0})
    with tempfile.TemporaryDirectory() as folder:
        table = np.column_stack([run.time, run.inputs, later.inputs, run.outputs + later.outputs])
        np.savetxt(log := Path(folder) / "log.csv", table, delimiter=",", header="t,u,d,y", comments="")
        read = cd.read(log, time="t", inputs="u", disturbances="d", outputs="y")
    yield "from_a_file", cd.fit(read, cd.ARX(1, 2, 3), validation=read)
    yield "feedforward", cd.pid(cd.fit(read, cd.GreyBox.first_order()))
    yield "rivals", cd.fit(run, cd.StateSpace())
    yield "margin_monitor", cd.Monitor(tolerance=cd.SafePID())
    yield "thermal_structure", cd.Thermal(2)
    yield "committee", cd.fit(run, cd.StateSpace(focus="simulation"))
    rng, levels = np.random.default_rng(0), np.repeat([0, 3, 1, 4, 2, -1, 2, 0, 3, 5], 60)
    positions = list(itertools.accumulate(levels, lambda at, level: np.clip(at, level - 0.4, level + 0.4)))
    noise = 0.01 * rng.standard_normal(600) + 0.05 * np.sin(1.3 * np.arange(600))
    yield (
        "backlash_and_hum",
        cd.fit(cd.Trajectory(outputs=lfilter([0, 0.2], [1, -0.9], positions) + noise, inputs=levels)),
    )
    yield from later_samples(lag, run)


def later_samples(lag, run):
    """The controllers are saved while they run."""
    rng = np.random.default_rng(0)
    mixer = cd.LinearSystem.from_continuous(-np.eye(2) / 20, [[0.05, 0.03], [0.02, 0.05]], np.eye(2), dt=1, delay=2)
    controllers = {
        "mpc": cd.mpc(lag, setpoint=np.linspace(0, 1, 5), limits=(-1, 1), rate=0.1, bounds=(-2, 2)),
        "multiloop": cd.pid(mixer, setpoint=[1, 0], limits=(-5, 5)),
        "schedule": cd.pid(cd.fit(run, cd.NARX(2, 2, 3, degree=1)), at=[-0.5, 0.5], setpoint=0.5),
    }
    for name, controller in controllers.items():
        controller.step(np.full(len(controller.channels.measured), 0.1))
        yield name, controller
    frequencies = np.geomspace(0.01, 2, 40)
    response = 2 / (1 + 6j * frequencies) + 0.01 * rng.standard_normal((40, 2)) @ [1, 1j]
    yield "response", cd.fit(cd.FrequencyData(frequencies, response))
    yield "periods", cd.fit(lag_run(np.tile(rng.choice([-1.0, 1.0], 16).repeat(4), 8))[:512], period=64)
    yield "slow_mode", cd.fit(white_run(SECOND_ORDER, 400))
    longer = lag_run(rng.choice([-1.0, 1.0], 45).repeat(20))[:900]
    monitor, gains = cd.Monitor(tolerance=cd.Tolerance(gain=1e-4)), np.repeat([[1], [1.5]], [500, 400], axis=0)
    for part in (slice(500), slice(500, None)):
        monitor.update(outputs=(gains * longer.outputs)[part], inputs=longer.inputs[part])
    yield "changed_monitor", monitor


def kinds_without_a_sample():
    archives = map(zipfile.ZipFile, (ROOT / "tests/io/saved").glob("version*.zip"))
    text = "".join(archive.read(name).decode() for archive in archives for name in archive.namelist())
    return {kind.tag for kind in KINDS} - set(re.findall(r'"type": "(\w+)"', text))


def write_archive():
    """Each sample must load as it was saved: it prints the same, and saves the same again."""
    texts = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, item in samples():
            cd.save(item, path := Path(folder) / f"{name}.json")
            texts[path.name], loaded = path.read_text(), cd.load(path, functions=FUNCTIONS)
            assert str(loaded) == str(item), name
            again, first = (json.loads(text) | {"checksum": 0} for text in (to_json(loaded), texts[path.name]))
            assert again == first, name  # the checksum tells 1 from 1.0
    with zipfile.ZipFile(ROOT / f"tests/io/saved/version{VERSION}.zip", "w") as archive:
        for name, text in texts.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    print("Kinds without a sample:", *kinds_without_a_sample())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    if sys.argv[1:] != ["page"]:
        write_archive()
