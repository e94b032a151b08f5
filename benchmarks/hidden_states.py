"""Nonlinear plants with hidden states: the field's standard records, a peer, and simulated plants.

python benchmarks/hidden_states.py [standard peer simulated]

`peer` needs jax-sysid, which holds NumPy back, so install both it and certidyn in an environment of their own.
"""

import importlib.util
import sys
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from tables import print_table, run_studies

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from hidden_plants import PLANTS, experiment

DATA = Path(__file__).parents[2] / "shared" / "data"


def run_of(inputs, outputs):
    return cd.Trajectory(outputs=np.ravel(outputs), inputs=np.ravel(inputs))


def wiener_hammerstein():
    table = loadmat(DATA / "wiener_hammerstein" / "WienerHammerBenchMark.mat")
    run = run_of(table["uBenchMark"], 1e3 * table["yBenchMark"])
    return [run[5200:105_200]], [run[105_200:184_000]], 50


def electric_drives():
    table = loadmat(DATA / "electric_drives" / "DATAUNIF.MAT")
    runs = [run_of(table[f"u1{number}"], table[f"z1{number}"]) for number in (1, 2)]
    return [run[:400] for run in runs], [run[400:] for run in runs], 10


def bouc_wen():
    import h5py

    def read(file, group):
        with h5py.File(DATA / "bouc_wen" / file) as records:
            return run_of(records[group]["u"][:], 1e5 * records[group]["y"][:])

    return [read("train.h5", "multisine")], [read("test.h5", "multisine"), read("test.h5", "sinesweep")], 50


def silverbox():
    inputs, outputs = np.genfromtxt(DATA / "silverbox" / "SNLS80mV.csv", delimiter=",", skip_header=1, usecols=(0, 1)).T
    run = run_of(inputs, 1e3 * outputs)
    return [run[40_650:105_712]], [run[105_712:127_400], run[100:40_575], run[100:32_100]], 50


def cascaded_tanks():
    table = np.loadtxt(DATA / "cascaded_tanks" / "dataBenchmark.csv", delimiter=",", skiprows=1, usecols=range(4))
    return [run_of(table[:, 0], table[:, 2])], [run_of(table[:, 1], table[:, 3])], 50


RECORDS = {
    "Wiener-Hammerstein, mV": wiener_hammerstein,
    "Electric drives": electric_drives,
    "Bouc-Wen, 1e-5 m": bouc_wen,
    "Silverbox, mV": silverbox,
    "Cascaded tanks, V": cascaded_tanks,
}


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def listed(values):
    return " / ".join(f"{value:.3g}" for value in values)


def ours(training, tests, warmup, seed=0, budget=None):
    """The test errors after the record's official warm-up, the processor time, and the result."""
    start = time.process_time()
    result = cd.fit(training, cd.NonlinearStateSpace(rng=seed, seconds=budget))
    seconds = time.process_time() - start
    assert result.warmup <= warmup
    return [rmse((result.simulate(run) - run.measured)[warmup:]) for run in tests], seconds, result


def compile_loops():
    cd.fit(experiment("spring", 0, 200)[0], cd.NonlinearStateSpace(2, 2))


def standard(names=RECORDS, seeds=5):
    def row(name):
        record = RECORDS[name]()
        errors, seconds, results = zip(*(ours(*record, seed) for seed in range(seeds)), strict=True)
        sizes = ", ".join(f"{one.structure.order}+{one.structure.units}" for one in results)
        return (
            name,
            listed(np.median(errors, axis=0)),
            listed(np.max(errors, axis=0)),
            f"{np.median(seconds):.0f}",
            sizes,
        )

    compile_loops()
    header = ["Record", "Median error", "Worst error", "CPU seconds", "States + units"]
    print_table(f"NonlinearStateSpace() on the test records, over {seeds} seeds", header, map(row, names))


def jax_sysid(run, tests, warmup, order, units=8):
    """The residual network and the settings of its README, with 8 units and the order that the plant has."""
    import jax
    from jax_sysid.models import Model

    def state(x, u, params):
        A, B, _, W1, W2, W3, b1, b2, *_ = params
        return A @ x + B @ u + W3 @ jax.nn.sigmoid(W1 @ x + W2 @ u + b1) + b2

    def output(x, u, params):
        C, (W4, W5, b3, b4) = params[2], params[8:]
        return C @ x + W5 @ jax.nn.sigmoid(W4 @ x + b3) + b4

    def scaled(part):
        return (part.drive - run.drive.mean()) / run.drive.std(), (part.measured - centre) / scale

    draw, centre, scale = np.random.default_rng(0).standard_normal, run.measured.mean(), run.measured.std()
    params = [0.5 * np.eye(order), 0.1 * draw((order, 1)), 0.1 * draw((1, order)), 0.1 * draw((units, order))]
    params += [0.5 * draw((units, 1)), 0.5 * draw((order, units)), np.zeros(units), np.zeros(order)]
    params += [0.5 * draw((units, order)), 0.5 * draw((1, units)), np.zeros(units), np.zeros(1)]
    start, model = time.process_time(), Model(order, 1, 1, state_fcn=state, output_fcn=output)
    model.init(params=params)
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
    model.fit(*scaled(run)[::-1])
    seconds, errors = time.process_time() - start, []
    for inputs, outputs in map(scaled, tests):
        first = model.learn_x0(inputs[:warmup], outputs[:warmup], verbosity=False)
        errors.append(scale * rmse((np.reshape(model.predict(first, inputs)[0], outputs.shape) - outputs)[warmup:]))
    return errors, seconds


def peer():
    def row(name, order, rows):
        training, tests, warmup = RECORDS[name]()
        theirs, their_seconds = jax_sysid(training[0][:rows], tests, warmup, order)
        errors, seconds, _ = ours(training, tests, warmup, budget=their_seconds / 2)
        return name, listed(errors), f"{seconds:.0f}", listed(theirs), f"{their_seconds:.0f}", rows

    if importlib.util.find_spec("jax_sysid") is None:
        print("\njax-sysid is not installed, so the comparison with it is left out.")
        return
    compile_loops()
    header = ["Record", "Our error", "CPU seconds", "jax-sysid's error", "CPU seconds", "Its training rows"]
    cases = [("Wiener-Hammerstein, mV", 6, 10_000), ("Bouc-Wen, 1e-5 m", 3, 8192)]
    print_table("Beside jax-sysid", header, (row(*case) for case in cases))


def simulated(seeds=range(1000, 1004)):
    def trial(name, seed):
        run, test = experiment(name, seed, drift=0.03)
        test = test[:400]
        result = cd.fit(run, cd.NonlinearStateSpace())
        rows, band = slice(50, None), result.interval(lambda system: system.free_run(test))
        others = [cd.fit(run, structure) for structure in (cd.NARX(), cd.StateSpace())]
        errors = [
            rmse(((one.respond(test) - test.measured) / run.measured.std(axis=0))[rows]) for one in (result, *others)
        ]
        inside = (band.low <= test.measured) & (test.measured <= band.high)
        return *errors, inside[rows].mean(), rmse((band.high - band.low)[rows] / 2 / run.measured.std(axis=0))

    def row(name):
        *errors, inside, width = np.transpose([trial(name, seed) for seed in seeds])
        shown = [f"{np.median(one):.1%}" for one in errors]
        return name, *shown, f"{errors[0].max():.1%}", f"{inside.mean():.0%}", f"{np.median(width):.1%}"

    header = ["Plant", "Error", "NARX()", "StateSpace()", "Our worst", "95% band holds", "Half-width"]
    print_table("1,000 rows with 3% noise and 3% drift; errors against the true response", header, map(row, PLANTS))


if __name__ == "__main__":
    run_studies(standard, peer, simulated)
