"""Predictive control from one noisy test, on the true plant; its speed beside do-mpc; and its design for real rigs.

Run as `python benchmarks/predictive_control.py [plants|resonances|speed|solvers|rigs]...`. It needs do-mpc and OSQP.
"""

import itertools
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from tables import print_table, run_studies

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from awkward_plants import DRIVES, NOISES, awkward
from measured_logs import rig_logs
from pid_reference import true_peak
from process_plants import closed_run, noisy_test, random_plant, wood_berry

DATA = Path(__file__).parents[2] / "shared" / "data"
LIMIT, RATE, NOISE = 0.2, 0.03, 0.05
NOISIER = "the same, with four times the noise in the test"
CASES = {"Wood and Berry": 10, NOISIER: 10, (1, 1): 6, (2, 2): 6, (2, 3): 6, (3, 3): 6, (4, 4): 6}
PEER_HORIZON = 30


def name_of(shape):
    return shape if isinstance(shape, str) else "random, {} by {}".format(*shape)


def plant_and_goal(shape, rng):
    if isinstance(shape, str):
        return wood_berry(), np.array([1.0, 0.0])
    plant = random_plant(*shape, rng)
    return plant, plant.gain @ rng.uniform(-0.1, 0.1, plant.input_size)


def designed(source, goal, **options):
    return cd.mpc(source, setpoint=goal, limits=(-LIMIT, LIMIT), rate=RATE, **options)


def is_stable(controller, plant):
    """By the poles of the whole loop. A spare input keeps one at 1."""
    law, own = controller.as_system(), slice(plant.output_size)
    direct, seen = law.D[:, own] @ plant.C, law.B[:, own] @ plant.C
    closed = np.block([[plant.A + plant.B @ direct, plant.B @ law.C], [seen, law.A]])
    return np.sum(np.abs(np.linalg.eigvals(closed)) > 1 - 1e-9) <= plant.input_size - plant.output_size


def trial(shape, seed):
    """The set point changes at once, and a load comes at step 200. At 400 the noise stops, to show any offset."""
    rng = np.random.default_rng([seed, *([] if isinstance(shape, str) else shape)])
    plant, goal = plant_and_goal(shape, rng)
    tested = plant.updated(sensor_cov=16 * plant.sensor_cov) if shape == NOISIER else plant
    result, steps = cd.fit(noisy_test(tested, rng)), np.arange(1200)
    fitted = designed(result, goal)
    loads = np.outer(steps >= 200, rng.uniform(-0.04, 0.04, plant.input_size))
    noise = NOISE * rng.standard_normal((len(steps), plant.output_size)) * (steps < 400)[:, None]
    outputs, inputs = closed_run(fitted, plant, loads, noise)
    best = closed_run(designed(plant, goal), plant, loads[:400], noise[:400])[0]
    bare = closed_run(designed(result, goal, guard=False), plant, loads[:400], noise[:400])[0]
    is_kept = np.abs(inputs).max() <= LIMIT and np.abs(np.diff(inputs, axis=0, prepend=0)).max() <= RATE * (1 + 1e-12)
    costs = [np.sum((one[:400] - goal) ** 2) / np.sum((best - goal) ** 2) for one in (outputs, bare)]
    return fitted.grade == "approximate", is_kept, is_stable(fitted, plant), np.abs(outputs[-1] - goal).max(), *costs


def plants():
    def row(shape, count):
        graded, kept, stable, offsets, costs, bare = np.array([trial(shape, seed) for seed in range(count)]).T
        counts = [int(one.sum()) for one in (graded, kept, stable, costs <= 1.15)]
        ratios = [f"{one:.2f}" for one in (np.median(costs), costs.max(), bare.max())]
        return [name_of(shape), count, *counts, *ratios, f"{offsets.max():.0e}"]

    header = ["plant", "fits", "approximate", "limits kept", "stable", "cost within 15%", "median cost", "worst"]
    header += ["worst with guard=False", "largest offset"]
    print_table("From one test to the true plant", header, (row(*case) for case in CASES.items()))


def resonances():
    tests = [awkward("light modes", *case) for case in itertools.product(DRIVES, NOISES, range(1000, 1016))]
    fits = [(test, fit) for test in tests if (fit := cd.fit(test.run)).verdict.usable]

    def row(guard):
        peaks = np.array([true_peak(test, cd.mpc(fit, setpoint=0, guard=guard)) for test, fit in fits])
        return [str(guard), len(peaks), int(np.isinf(peaks).sum()), int((peaks <= 1.7).sum())]

    print_table(
        "A lag beside ten light modes", ["guard", "fits", "unstable", "peak within 1.7"], map(row, (True, False))
    )


class Peer:
    """do-mpc with the same model, weights and constraints. It is told the state, and looks only a short way ahead."""

    def __init__(self, controller):
        import casadi
        import do_mpc

        plant, problem = controller.system, controller.problem
        model = do_mpc.model.Model("discrete")
        state = model.set_variable("_x", "state", (plant.state_size, 1))
        held, move = (model.set_variable(*one, (plant.input_size, 1)) for one in (("_x", "held"), ("_u", "move")))
        A, B, C = (casadi.sparsify(casadi.DM(one)) for one in (plant.A, plant.B, plant.C))
        model.set_rhs("state", A @ state + B @ (held + move))
        model.set_rhs("held", held + move)
        model.setup()
        errors = casadi.sumsqr((C @ model.x["state"] - controller.setpoint) / problem.output_units)
        self.solver = do_mpc.controller.MPC(model)
        self.solver.set_param(n_horizon=PEER_HORIZON, t_step=1, store_full_solution=False)
        self.solver.settings.supress_ipopt_output()
        self.solver.set_objective(errors, errors + casadi.sumsqr(model.u["move"] / problem.spans / problem.plan_speed))
        self.solver.set_rterm(move=0)
        for end, sign in (("lower", -1), ("upper", 1)):
            self.solver.bounds[end, "_x", "held"], self.solver.bounds[end, "_u", "move"] = sign * LIMIT, sign * RATE
        self.solver.setup()
        self.solver.set_initial_guess()
        self.plant = plant

    def reset(self, inputs):
        self.state, self.held = np.zeros(self.plant.state_size), inputs

    def step(self, measurement):
        self.held = self.held + self.solver.make_step(np.append(self.state, self.held)).ravel()
        self.state = self.plant.A @ self.state + self.plant.B @ self.held
        return self.held


def timed_cases():
    for shape in ("Wood and Berry", (4, 4)):
        plant, goal = plant_and_goal(shape, np.random.default_rng(0))
        yield name_of(shape), plant, designed(plant, goal), np.zeros((30, plant.input_size))


def speed():
    def row(name, plant, controller, loads):
        seconds, costs = [], []
        for one in (controller, Peer(controller)):
            closed_run(one, plant, loads[:1])
            start = time.process_time()
            costs.append(np.sum((closed_run(one, plant, loads)[0] - controller.setpoint) ** 2))
            seconds.append((time.process_time() - start) / len(loads))
        times = [f"{1e3 * one:.2f}" for one in seconds]
        return [name, *times, f"{seconds[1] / seconds[0]:.0f}", f"{costs[0] / costs[1]:.3f}"]

    header = ["plant", "certidyn, ms", "do-mpc, ms", "times as fast", "squared error over do-mpc's"]
    print_table("A step, while the set point is approached", header, (row(*case) for case in timed_cases()))


def solvers():
    import daqp
    import osqp
    from scipy.sparse import csc_matrix

    def row(name, plant, controller, loads):
        programs = []
        controller.planner._solve = lambda *program: programs.append(program) or daqp.solve(*program)
        closed_run(controller, plant, loads)
        (square, linear, rows, high, low), other = programs[0], osqp.OSQP()
        other.setup(csc_matrix(square), linear, csc_matrix(rows), low, high, eps_abs=1e-6, eps_rel=1e-6, verbose=False)
        cells = []
        for solve in (
            lambda *program: daqp.solve(*program)[0],
            lambda *program: other.update(u=program[3], l=program[4]) or other.solve().x,
        ):
            start = time.process_time()
            found = [rows @ solve(*program) for program in programs]
            seconds = (time.process_time() - start) / len(programs)
            excess = max(np.maximum(one - own[3], own[4] - one).max() for one, own in zip(found, programs, strict=True))
            cells += [f"{1e3 * seconds:.2f}", f"{excess:.0e}"]
        return [name, *cells]

    header = ["plant", "DAQP, ms", "its worst breach", "OSQP, ms", "its worst breach"]
    print_table("The same programs in two solvers", header, (row(*case) for case in timed_cases()))


def rigs():
    grades, seconds = Counter(), []
    for log in rig_logs(DATA):
        result = cd.fit(log.training)
        own, ranges, start = result.channels, result.operating_range, time.process_time()
        goal = {name: np.dot(ranges[name], [0.4, 0.6]) for name in own.measured[: len(own.inputs)]}
        limits = np.array([ranges[name] for name in own.inputs])
        try:
            grades[cd.mpc(result, setpoint=goal, limits=limits, rate=np.ptp(limits, axis=1) / 10).grade] += 1
        except cd.InputError:
            grades["refused"] += 1
        seconds.append(time.process_time() - start)
    counts = {name: grades[name] for name in ("approximate", "none", "refused")}
    row = [len(seconds), *counts.values(), f"{np.median(seconds):.1f}", f"{max(seconds):.1f}"]
    print_table("Designs for real rigs", ["logs", *counts, "median seconds", "most"], [row])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_studies(plants, resonances, speed, solvers, rigs)
