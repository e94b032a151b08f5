"""Accuracy, coverage and speed of the models of noisy and partial measurements.

Run as `python benchmarks/output_models.py PART...`, with parts from PARTS. "speed" needs SIPPY (sippy_unipi).
"""

import sys
import time
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
from plants import error, geometric_mean, random_plant, white_run
from tables import print_table

import certidyn as cd
from certidyn import NARX
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from measured_logs import DAISY

DATA = Path(__file__).parents[2] / "shared" / "data"


def rmse(result, run, first):
    return np.sqrt(np.mean(np.square(result.simulate(run) - run.measured)[first:], axis=0))


def linear():
    rows, ratios = [], []
    for name, (inputs, outputs, peer) in DAISY.items():
        (run,) = cd.read(DATA / f"daisy/{name}.dat", inputs=inputs, outputs=outputs)
        cut = 2 * len(run) // 3
        result = cd.fit(run[:cut])
        own = np.mean(rmse(result, run, cut) / run.measured[cut:].std(axis=0))
        ratios.append(own / peer)
        rows.append([name, f"{own:.3f}", peer, f"{ratios[-1]:.2f}", result.structure.describe()])
    rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.2f}", ""])
    print_table("DaISy: free-run error on the last third", ["file", "certidyn", "SIPPY", "ratio", "model"], rows)
    rows = []
    for name in ("mimo_data.txt", "energy_balance_data.txt"):
        for role in ("states", "outputs"):
            gain = cd.fit(cd.read(DATA / "tclab" / name, time=0, inputs=[1, 2], **{role: [3, 4]})).gain
            rows.append([name, role, *(f"{end[0, 0]:.3f}" for end in (gain.value, gain.low, gain.high))])
    print_table("TCLab: gain from heater 1 to temperature 1", ["file", "given as", "gain", "low", "high"], rows)


def nonlinear():
    (box,) = cd.read(DATA / "silverbox/SNLS80mV.csv", inputs="V1", outputs="V2")
    tanks = [
        cd.read(DATA / "cascaded_tanks/dataBenchmark.csv", inputs=f"u{part}", outputs=f"y{part}")[0]
        for part in ("Est", "Val")
    ]
    cases = {
        "Silverbox, mV": (box[40650:105712], [box[105712:127400], box[100:40575], box[100:32100]], 1000, 50),
        "Cascaded tanks, V": (tanks[0], [replace(tanks[1], names=["yEst"], input_names=["uEst"])], 1, 0),
    }
    rows = []
    for name, (training, tests, unit, first) in cases.items():
        start = time.perf_counter()
        result = cd.fit(training, NARX())
        seconds = time.perf_counter() - start
        errors = ", ".join(f"{unit * rmse(result, run, max(first, result.warmup)).item():.3f}" for run in tests)
        rows.append([name, errors, f"{seconds:.0f}", result.structure.describe()])
    print_table("NARX(): free-run RMSE on the test sets", ["benchmark", "RMSE", "seconds", "model"], rows)


def noisy_plant(rng, states, inputs):
    """Poles of modulus 0.55 to 0.95, and sensor noise as large as the process noise."""
    while np.abs((plant := random_plant(rng, states, inputs)).poles).min() < 0.55:
        pass
    return replace(plant, sensor_cov=1.0)


def noisy_states(trials=50):
    def row(steps, feedback):
        errors, plain, covered = [], [], []
        for seed in range(trials):
            rng = np.random.default_rng(seed)
            plant = noisy_plant(rng, 2 + seed % 2, 1)
            gain = 0.3 * np.linalg.pinv(plant.B) @ plant.A if feedback else None
            if feedback and np.abs(np.linalg.eigvals(plant.A - plant.B @ gain)).max() > 0.98:
                continue
            run = white_run(plant, steps, rng, feedback=gain)
            result = cd.fit(run)
            same = result.system.A.shape == plant.A.shape
            errors.append(np.linalg.norm(result.system.A - plant.A, 2) if same else np.inf)
            covered.append(same and error(result.system, plant) <= result.certificate.radius)
            plain.append(np.linalg.norm(cd.fit(run, cd.Linear()).system.A - plant.A, 2))
        typical = np.median(errors)
        figures = f"{typical:.4f}", f"{typical * steps**0.5:.2f}", f"{np.median(plain):.3f}"
        return [steps, "closed" if feedback else "open", *figures, f"{sum(covered)}/{len(covered)}"]

    header = ["rows", "loop", "median error of A", "times sqrt(rows)", "least squares", "radius covers"]
    cases = [(1000, False), (4000, False), (16_000, False), (4000, True)]
    print_table("Noisy states, default fit", header, (row(*case) for case in cases))


def hidden_plant(rng, states, inputs, outputs):
    plant = random_plant(rng, states, inputs, noise_cov=0.1)
    return cd.LinearSystem(plant.A, plant.B, rng.standard_normal((outputs, states)), noise_cov=0.1, sensor_cov=0.1)


def coverage(trials=60):
    def row(name, make, feedback):
        hits, frequencies = [], np.geomspace(0.02, 3, 6)
        for seed in range(trials):
            rng = np.random.default_rng(seed)
            plant = make(rng)
            result = cd.fit(white_run(plant, 2000, rng, feedback=feedback))
            band, step = result.frequency_response(frequencies), result.dynamics.step_response(20)
            slowest = -1 / np.log(plant.spectral_radius)
            cases = [(result.gain, plant.gain, ...), (step, plant.step_response(20), slice(1, None))]
            hits.append([np.mean(((one.low <= truth) & (truth <= one.high))[kept]) for one, truth, kept in cases])
            hits[-1].append(np.mean(np.abs(band.value - plant.frequency_response(frequencies)) <= band.radius))
            lags = result.time_constants
            hits[-1].append(np.any((lags.low[:1] <= slowest) & (slowest <= lags.high[:1])))
        return [name, *(f"{share:.0%}" for share in np.mean(hits, axis=0))]

    loop = cd.LinearSystem([[1.5, 1], [-0.7, 0]], [1, 0.5], [1, 0], K=[0.5, -0.5], noise_cov=1)
    cases = [
        ("random, order 3, 1 by 1", lambda rng: hidden_plant(rng, 3, 1, 1), None),
        ("random, order 4, 2 by 2", lambda rng: hidden_plant(rng, 4, 2, 2), None),
        ("order 2, closed loop", lambda rng: loop, 0.2),
    ]
    header = ["plant", "gain", "step response", "frequency response", "slowest time constant"]
    print_table("Coverage of 95% intervals, default fit of 2,000 rows", header, (row(*case) for case in cases))


def speed():
    from sippy_unipi import system_identification

    rng = np.random.default_rng(0)
    run = white_run(hidden_plant(rng, 6, 2, 2), 30_000, rng)
    outputs, inputs = run.outputs.T.copy(), run.inputs.T.copy()
    own = min(timeit.repeat(lambda: SubspaceModels(Signals.of([run], (1, 1), True), 6).models(6), number=1, repeat=10))
    peer = min(
        timeit.repeat(lambda: system_identification(outputs, inputs, "N4SID", SS_fixed_order=6), number=1, repeat=2)
    )
    rows = [[f"{own:.3f}", f"{peer:.2f}", f"{peer / own:.0f}"]]
    print_table("The subspace step on 30,000 rows, in seconds", ["certidyn", "SIPPY N4SID", "ratio"], rows)


PARTS = {part.__name__: part for part in (linear, nonlinear, noisy_states, coverage, speed)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
