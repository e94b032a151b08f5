"""What a user gets from a loaded file, by calls that every release has.

Run under the release that wrote the archives, this records their numbers:

    python tests/released_numbers.py tests/io/saved/version1*.zip > tests/io/saved/numbers1.json
    python tests/released_numbers.py tests/io/saved/version2.zip > tests/io/saved/numbers2.json
"""

import json
import sys
import tempfile
import warnings
import zipfile

import numpy as np

import certidyn as cd


def tank(x, u, p):
    return [p.pump * u[0] - p.drain * x[0]]


def level(x, u, p):
    return [x[0]]


def bend(values):
    return np.tanh(values)


def clipped(matrix):
    return matrix.clip(-1, 1)


FUNCTIONS = [tank, level, bend, clipped]  # of the user, which saved models name


def waves(rows, channels, phase):
    return 0.3 * np.sin(np.outer(np.arange(rows), 0.7 + 0.4 * np.arange(channels)) + phase)


def of_fit(result):
    channels, rows = result.channels, result.warmup + 12 * result.decimation
    run = cd.Trajectory(
        **{"states" if channels.are_states else "outputs": waves(rows, len(channels.measured), 1)},
        inputs=waves(rows, len(channels.inputs), 2) if channels.inputs else None,
        modes=np.resize(result.system.modes, rows) if isinstance(result.structure, cd.Jump) else None,
    )
    numbers = {
        "grade": result.certificate.grade,
        "radius": result.certificate.radius,
        "estimate": result.certificate.estimate.ravel()[:40],
        "simulated": result.simulate(run)[-3:],
        "predicted": result.predict(run, 2)[-3:],
    }
    if isinstance(result.system, cd.LinearSystem):
        numbers |= {"gain": result.gain.value, "gain_low": result.gain.low, "gain_high": result.gain.high}
        numbers |= {"step": result.step_response(8).value[-1]}
    return numbers


def of_monitor(monitor):
    """It carries on with 3,000 more samples of the plant that it has found so far."""
    before, plant = monitor.samples, monitor.result().system
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((3000, plant.input_size))
    states = np.zeros((3000, plant.state_size))
    for t in range(2999):
        states[t + 1] = plant.A @ states[t] + plant.B @ inputs[t] + 0.1 * rng.standard_normal(plant.state_size)
    monitor.start_run()
    monitor.update(states=states, inputs=inputs)
    result = monitor.result()
    return {
        "samples": [before, monitor.samples, monitor.stopped_at or 0],
        "estimate": result.certificate.estimate,
        "radius": result.certificate.radius,
    }


def of_controller(controller):
    modes = getattr(controller.system, "modes", ()) or [None]
    measurements = waves(12, len(controller.channels.measured), 0)
    return {
        "grade": controller.grade,
        "costs": [controller.cost, controller.cost_bound],
        "inputs": [controller.step(row, modes[t % len(modes)]) for t, row in enumerate(measurements)],
    }


def of_pid(pid):
    loads = waves(12, len(pid.channels.disturbances), 3)
    return {
        "grade": pid.grade,
        "settings": [pid.kp, pid.ti, pid.td],
        "inputs": [
            pid.step(row, disturbances=load if load.size else None)
            for row, load in zip(waves(12, 1, 0), loads, strict=True)
        ],
    }


def numbers_of(item):
    if isinstance(item, cd.Result):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return of_fit(item)
    if isinstance(item, cd.Monitor):
        if item.samples and item.result().channels.are_states:
            return of_monitor(item)
        return {"samples": item.samples} | (numbers_of(item.result()) if item.samples else {})
    if hasattr(item, "kp"):
        return of_pid(item)
    if hasattr(item, "cost_bound"):
        return of_controller(item)
    names = ("A", "B", "necessary", "expected", "certified", "waveform", "level", "information")
    names += ("value", "low", "high", "holds", "signs")
    return {name: value for name in names if (value := getattr(item, name, None)) is not None}


if __name__ == "__main__":
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for archive in map(zipfile.ZipFile, sys.argv[1:]):
            for name in archive.namelist():
                numbers = numbers_of(cd.load(archive.extract(name, folder), functions=FUNCTIONS))
                lines.append(f'"{name}": {json.dumps(numbers, default=lambda array: array.tolist())}')
    print("{\n" + ",\n".join(lines) + "\n}")
