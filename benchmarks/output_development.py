"""The suite on which the default input-output model is tuned. It holds no test part of any public benchmark.

Run as `python benchmarks/output_development.py`. Each case is a run to fit, a run to simulate, and the rows to score.
"""

import time

import numpy as np
from output_models import DAISY, DATA
from plants import geometric_mean
from scipy.signal import lfilter
from tables import print_table

import certidyn as cd

KINDS = ("coloured", "drift", "nonlinear", "resonant", "multisine")


def split(name, run, share):
    cut = int(share * len(run))
    return f"{name} {share:.2f}", run[:cut], run, slice(cut, None)


def measured():
    for name, (inputs, outputs, _) in DAISY.items():
        (run,) = cd.read(DATA / f"daisy/{name}.dat", inputs=inputs, outputs=outputs)
        run = run[: 2 * len(run) // 3]
        yield split(name, run, 2 / 3)
        yield split(name, run, 0.8)
        yield f"{name} backwards", run[len(run) // 4 :], run, slice(20, len(run) // 4)
    for name in ("mimo_data.txt", "energy_balance_data.txt"):
        yield split(name, cd.read(DATA / "tclab" / name, time=0, inputs=[1, 2], outputs=[3, 4])[0], 0.75)
    (box,) = cd.read(DATA / "silverbox/SNLS80mV.csv", inputs="V1", outputs="V2")
    yield split("silverbox", box[41000:44000], 0.5)
    yield split("tanks", cd.read(DATA / "cascaded_tanks/dataBenchmark.csv", inputs="uEst", outputs="yEst")[0], 2 / 3)
    columns = {"outputs": ["y[0]", "y[1]"], "inputs": ["u[0]", "u[1]", "u[2]"]}
    trials = cd.read(DATA / "soft_robot/softrobot_train-13_val-4.mat", variable="train", **columns)
    for index in (0, 6):
        yield split(f"soft robot {index}", trials[index][:1500], 2 / 3)


def simulated(kind, seed, rows=700):
    """Scored against the output without its disturbance, over twice as many rows as were fitted."""
    rng, total = np.random.default_rng([seed, KINDS.index(kind)]), 3 * rows + 500
    u = lfilter([1], [1, -rng.choice([0, 0.5, 0.9])], rng.standard_normal(total))
    if kind == "multisine":
        lines = np.arange(1, int(rng.uniform(0.15, 0.4) * 1024), 2)[:, None]
        u = np.cos(2 * np.pi * (lines * np.arange(total) / 1024 + rng.random(lines.shape))).sum(axis=0)
    u /= u.std()
    is_resonant, is_bent = kind in ("resonant", "multisine"), kind == "nonlinear" or seed % 2
    drive, y = u + (0.15 if kind == "nonlinear" else 0.02) * is_bent * (u**2 - np.tanh(u) * np.abs(u)), np.zeros(total)
    for _ in range(rng.integers(2, 5)):
        if is_resonant or rng.random() < 0.3:
            size, angle = rng.uniform(0.97, 0.997) if is_resonant else rng.uniform(0.6, 0.9), rng.uniform(0.1, 1.5)
            poles = [1, -2 * size * np.cos(angle), size**2]
        else:
            poles = [1, -np.exp(-1 / np.exp(rng.uniform(0, 3.5)))]
        mode = lfilter([0] * (1 + seed % 3) + [1], poles, drive)
        y += rng.uniform(0.2, 1) * rng.choice([1, 1, -1]) * mode / mode.std()
    y /= y.std()
    if kind == "nonlinear":
        y = 3 * np.tanh(y / 3)
    noise = lfilter([1], [1, -(0.999 if kind == "drift" else rng.uniform(0.5, 0.97))], rng.standard_normal(total))
    level = rng.uniform(0.01, 0.08) if is_resonant else rng.uniform(0.1, 0.4)
    noise = level * (noise / noise.std() + 0.2 * rng.standard_normal(total))
    training = cd.Trajectory(outputs=(y + noise)[500 : 500 + rows], inputs=u[500 : 500 + rows])
    clean = y + noise * (np.arange(total) < 500 + rows)
    return f"{kind} {seed}", training, cd.Trajectory(outputs=clean[500:], inputs=u[500:]), slice(rows, None)


def cases(seeds=range(6)):
    yield from measured()
    yield from (simulated(kind, seed) for kind in KINDS for seed in seeds)


def free_run_error(model, run, rows):
    misses = (model.simulate(run) - run.measured)[rows]
    return float(np.mean(np.sqrt(np.mean(np.square(misses), axis=0)) / run.measured[rows].std(axis=0)))


def table():
    errors = []
    for name, training, run, rows in cases():
        start, result = time.process_time(), cd.fit(training)
        seconds = time.process_time() - start
        errors.append(free_run_error(result, run, rows))
        yield [name, f"{errors[-1]:.4f}", f"{seconds:.1f}", result.structure.describe()]
    yield ["geometric mean", f"{geometric_mean(errors):.4f}", "", ""]


if __name__ == "__main__":
    print_table("Free-run error of the default fit, as a share of the spread", ["case", "error", "s", "model"], table())
