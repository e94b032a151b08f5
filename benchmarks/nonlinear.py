"""Speed against other solvers, the coverage of the bounds, and physical models of measured logs.

python benchmarks/nonlinear.py [speed sparse coverage measured axis drift misfit]
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from plants import error, random_plant, white_run
from scipy.io import loadmat
from scipy.optimize import minimize
from tables import print_table, run_studies
from thesis_nonlinear import closed_loop_run, exponential

import certidyn as cd
from certidyn.estimation.best_linear import BestLinearModel
from certidyn.families.activations import leaky_relu
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.regression.constraints import Sparse

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from physical_plants import PENDULUM, TANK, pendulum, pendulum_log, slow_tank_log, tank, tank_log

DATA = Path(__file__).parents[2] / "shared" / "data"


def timed(work, repeats):
    """The best time of some calls, and what the last returned."""
    times = []
    for _ in range(repeats):
        start, outcome = time.perf_counter(), work()
        times.append(time.perf_counter() - start)
    return min(times), outcome


def speed(activations=("leaky_relu", "softplus")):
    def row(name, activation, plant, run):
        terms, following, phi = np.hstack([run.states[:-1], run.inputs]), run.states[1:], plant.activation

        def loss(flat):
            arguments = terms @ flat.reshape(80, -1).T
            errors = phi(arguments) - following
            return np.vdot(errors, errors) / 2, ((errors * phi.slope(arguments)).T @ terms).ravel()

        own, result = timed(lambda: cd.fit(run, Nonlinear(activation, offset=False)), 15)
        peer, found = timed(lambda: minimize(loss, np.zeros(80 * 130), jac=True, method="L-BFGS-B"), 2)
        excess = loss(result.certificate.estimate.ravel())[0] / found.fun - 1
        return (
            name,
            repr(phi),
            result.certificate.grade,
            f"{own:.3f}",
            f"{peer:.2f}",
            f"{peer / own:.1f}",
            f"{excess:.1e}",
        )

    def cases():
        rng = np.random.default_rng(0)
        for activation in activations:
            yield "section 6.1", activation, *closed_loop_run(np.random.default_rng(0), activation)
        A, B = 0.5 * np.linalg.qr(rng.standard_normal((80, 80)))[0], rng.standard_normal((80, 50)) / 50**0.5
        plant = NonlinearSystem(A, B, activation=activations[0], noise_cov=1)
        yield (
            "well conditioned",
            activations[0],
            plant,
            cd.simulate(plant, 2000, rng.standard_normal((2000, 50)), rng=rng),
        )

    header = ["plant", "activation", "grade", "fit, s", "L-BFGS-B, s", "ratio", "loss over L-BFGS-B's, less 1"]
    print_table("An activation fit of 80 states, 50 inputs and 2,000 rows", header, (row(*case) for case in cases()))


def sparse():
    from abess import LinearRegression
    from sklearn.linear_model import OrthogonalMatchingPursuit

    def row(samples, features, nonzeros, correlation, trials):
        models = [
            BestLinearModel(Sparse(nonzeros)),
            OrthogonalMatchingPursuit(n_nonzero_coefs=nonzeros),
            LinearRegression(support_size=[nonzeros]),
        ]
        times, errors = np.empty((2, trials, 3))
        for trial in range(trials):
            rng, truth = np.random.default_rng(trial), np.zeros(features)
            X = exponential(rng, samples, features)
            for column in range(1, features if correlation else 0):
                X[:, column] = correlation * X[:, column - 1] + np.sqrt(1 - correlation**2) * X[:, column]
            truth[rng.choice(features, nonzeros, replace=False)] = rng.standard_normal(nonzeros)
            y = X @ truth + 1 + 0.5 * rng.standard_normal(samples)
            for index, model in enumerate(models):
                repeats = 5 if features < 1000 else 3 if index == 0 else 1
                times[trial, index] = timed(lambda: model.fit(X, y), repeats)[0]  # noqa: B023
                errors[trial, index] = np.linalg.norm(model.coef_ - truth) / np.linalg.norm(truth)
        times, errors = np.median(times, axis=0), np.median(errors, axis=0)
        listed = [", ".join(f"{value:.3g}" for value in values) for values in (1000 * times, errors)]
        return (
            f"{samples} x {features}, s = {nonzeros}",
            correlation,
            listed[0],
            f"{times[1:].min() / times[0]:.1f}",
            listed[1],
        )

    cases = [(500, 800, 20, correlation, 21) for correlation in (0, 0.5, 0.9)]
    cases += [(2000, 20_000, 50, correlation, 3) for correlation in (0, 0.9)]
    header = [
        "size",
        "neighbours' correlation",
        "ms: ours, OMP, abess",
        "ratio to the faster",
        "median relative errors",
    ]
    print_table("Sparse fits", header, (row(*case) for case in cases))


def coverage():
    def row(activation, form, states, rows, noise_cov):
        def trial(rng):
            linear = random_plant(rng, states, 2)
            A = 0.9 * linear.A / np.linalg.norm(linear.A, 2)  # a contraction is stable under any of these activations
            plant = NonlinearSystem(A, linear.B, activation=activation, form=form, noise_cov=0.01)
            result = cd.fit(white_run(plant, rows, rng), Nonlinear(activation, form=form), noise_cov=noise_cov)
            return result.certificate.grade == "proven", result.certificate.radius, error(result.system, plant)

        proven, radii, errors = np.transpose(cd.monte_carlo(trial, 200, rng=0, workers=1))
        shares = [f"{np.mean(flags):.1%}" for flags in (proven, np.isinf(radii), errors <= radii)]
        return (
            repr(Nonlinear(activation).activation),
            form,
            states,
            rows,
            noise_cov,
            *shares,
            f"{np.median(radii / errors):.1f}",
        )

    cases = [(leaky_relu(0.5), "inside", states, 2000, stated) for states in (2, 6) for stated in (None, 0.01)]
    cases += [(leaky_relu(0.1), "inside", 2, 2000, None), (leaky_relu(0.5), "outside", 3, 2000, None)]
    cases += [(name, "inside", 3, 2000, None) for name in ("relu", "softplus", "tanh")]
    header = ["activation", "form", "states", "rows", "noise_cov", "proven", "none", "covered", "radius / error"]
    print_table("Coverage at 95% over 200 random plants", header, (row(*case) for case in cases))


def heaters(x, u, p):
    """Two sensors, each lagging a heater that loses heat to the room and exchanges it with the other."""
    exchange = p.coupling * (x[2] - x[3])
    return [
        (x[2] - x[0]) / p.sensor_lag,
        (x[3] - x[1]) / p.sensor_lag,
        p.power_1 * u[0] - p.loss * (x[2] - p.room) - exchange,
        p.power_2 * u[1] - p.loss * (x[3] - p.room) + exchange,
    ]


def tanks(x, u, p):
    """Torricelli's law for two tanks in series, with the upper level in the lower's units."""
    flow = p.upper_outlet * np.sqrt(np.maximum(x[1], 0))
    return [flow - p.lower_outlet * np.sqrt(np.maximum(x[0], 0)), p.pump * u[0] - flow]


def level_sensor(x, u, p):
    return [np.minimum(x[0] + p.sensor_offset, 10)]


def measured():
    def show(title, result, fresh):
        rmse = np.sqrt(np.mean(np.square(result.simulate(fresh) - fresh.measured)[result.warmup :], axis=0))
        rows = [
            (name, *(f"{end:.4g}" for end in (one.value, one.low, one.high))) for name, one in result.parameters.items()
        ]
        rows.append(("free-run RMSE", ", ".join(f"{one:.3f}" for one in rmse), "", ""))
        print_table(title, ["parameter", "value", "low", "high"], rows)

    (run,) = cd.read(DATA / "tclab" / "mimo_data.txt", time=0, inputs=[1, 2], outputs=[3, 4])
    guesses = {
        "power_1": 0.01,
        "power_2": 0.01,
        "loss": 0.01,
        "coupling": 0.001,
        "sensor_lag": (15, 1, 100),
        "room": 20,
    }
    initial = dict.fromkeys(["sensor_1", "sensor_2", "heater_1", "heater_2"], 20)
    show("TCLab, on its training log", cd.fit(run, GreyBox(heaters, guesses, initial=initial)), run)

    u, u_test, y, y_test = np.loadtxt(
        DATA / "cascaded_tanks" / "dataBenchmark.csv", delimiter=",", skiprows=1, usecols=range(4)
    ).T
    guesses = dict.fromkeys(["pump", "upper_outlet", "lower_outlet"], (0.05, 0, 1)) | {"sensor_offset": 0}
    model = GreyBox(tanks, guesses, initial={"lower": 5, "upper": 5}, output=level_sensor)
    run, fresh = cd.Trajectory(outputs=y, inputs=u, dt=4), cd.Trajectory(outputs=y_test, inputs=u_test, dt=4)
    show("Cascaded tanks, on the test record", cd.fit(run, model), fresh)


def axis():
    table = loadmat(DATA / "emps" / "DATA_EMPS.mat")
    run, start = cd.Trajectory(outputs=table["qm"], inputs=table["gtau"] * table["vir"], dt=0.001), time.process_time()
    found = cd.fit(run, cd.Axis()).parameters
    published = {"inertia": 95.1089, "viscous": 203.5034, "coulomb": 20.3935, "offset": -3.1648}
    rows = [
        (name, f"{found[name].value:.4g}", f"{found[name].low:.4g} to {found[name].high:.4g}", value)
        for name, value in published.items()
    ]
    rows.append(("CPU seconds", f"{time.process_time() - start:.1f}", "", ""))
    print_table("The EMPS axis", ["", "value", "interval", "published"], rows)


def drift(seeds=range(1000, 1040)):
    def row(closed_loop, noise):
        model, truth = GreyBox(tank, {"pump": 0.3, "drain": 0.2}, noise=noise), np.array(list(TANK.values()))
        fits = [cd.fit(tank_log(seed, drift=0.004, closed_loop=closed_loop), model).parameters for seed in seeds]
        value, low, high = np.transpose(
            [[(one.value, one.low, one.high) for one in fit.values()] for fit in fits]
        ).swapaxes(1, 2)
        errors = " and ".join(f"{one:.1%}" for one in np.median(np.abs(value / truth - 1), axis=0))
        covered = np.mean(((low <= truth) & (truth <= high)).all(axis=1))
        return "closed" if closed_loop else "open", noise or "default", errors, f"{covered:.0%}"

    header = ["Loop", "noise", "Median error of pump and drain", "Both 95% intervals hold"]
    rows = (row(closed_loop, noise) for closed_loop in (False, True) for noise in ("none", None))
    print_table(f"A tank with a drifting inflow, on {len(seeds)} logs", header, rows)


def misfit(seeds=range(1000, 1040)):
    def row(name, log, model, truth):
        fits, true = [cd.fit(log(seed), model).parameters for seed in seeds], np.array(list(truth.values()))
        table = [[(fit[key].value, fit[key].low, fit[key].high) for key in truth] for fit in fits]
        value, low, high = np.moveaxis(table, -1, 0)
        covered = np.mean(((low <= true) & (true <= high)).all(axis=1))
        error, reach = (np.median(np.abs(one[:, 0] / true[0])) for one in (value - true, (high - low) / 2))
        return name, f"{error:.2%}", f"{reach:.2%}", f"{covered:.0%}"

    def cases():
        tanks = {
            "Tank": {},
            "Tank, sensor lag of 0.2 samples": {"lag": 0.2},
            "Tank, sensor lag of 1 sample": {"lag": 1},
            "Tank, delay of 2 samples": {"delay": 2},
            "Tank, load from the first row": {"load": 0.3},
        }
        for name, faults in tanks.items():
            yield name, partial(slow_tank_log, **faults), GreyBox(tank, {"pump": 0.3, "drain": 0.2}), TANK
        model = GreyBox(pendulum, {"gravity": 8, "damping": 0.3, "motor": 1.5}, initial={"angle": 0, "speed": 0})
        yield "Upright pendulum under PD control", pendulum_log, model, PENDULUM

    header = ["Plant", "Median error of the first parameter", "Its half-width", "All 95% intervals hold"]
    print_table(f"What the equation leaves out, on {len(seeds)} logs each", header, (row(*case) for case in cases()))


if __name__ == "__main__":
    run_studies(speed, sparse, coverage, measured, axis, drift, misfit)
