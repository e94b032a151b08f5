"""How often certified and certainty-equivalent gains fail, what certainty costs, and regret.

python benchmarks/control_safety.py [safety] [convergence] [regret] [speed]
"""

import time
from functools import partial

import numpy as np
from plants import random_plant, white_run
from tables import print_table, run_studies

import certidyn as cd

CHAIN = cd.LinearSystem(1.01 * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1)), np.eye(3), noise_cov=1)
NO_OFFSET = cd.Linear(offset=False)


def safety():
    cases = {
        "three-state chain, Q = 0.001": (CHAIN, 1e-3, None, 250),
        "random, n = 3, radius 1.05": (random_plant(np.random.default_rng(0), 3, 2, 1.05), 1, None, 240),
        "random, n = 4, radius 0.95, noise 25": (random_plant(np.random.default_rng(1), 4, 1, 0.95, 25), 1, None, 1500),
        "pole 1.02, weak input, in closed loop": (cd.LinearSystem(1.02, 0.2, noise_cov=1), 1, 0.2, 400),
    }

    def trial(plant, Q, feedback, steps, rng):
        steps = int(steps * 2 ** rng.uniform(-1, 1))
        result = cd.fit(white_run(plant, steps, rng, feedback=feedback), NO_OFFSET)
        controller = cd.lqr(result, Q, 1)
        own, equivalent = (cd.lqr(plant, Q, 1, gain=K).cost for K in (controller.K, cd.lqr(result.system, Q, 1).K))
        return controller.certified, controller.certified and own > controller.cost_bound, np.isinf(equivalent)

    def first_certificate(plant, Q, feedback, steps, rng):
        run = white_run(plant, 2 * steps, rng, feedback=feedback)
        counts = np.geomspace(steps / 4, 2 * steps, 14).astype(int)
        return next((rows for rows in counts if cd.lqr(cd.fit(run[: rows + 1], NO_OFFSET), Q, 1).certified), np.inf)

    def rows():
        for name, case in cases.items():
            certified, broken, failed = np.mean(cd.monte_carlo(partial(trial, *case), 300, rng=0), axis=0)
            first = np.median(cd.monte_carlo(partial(first_certificate, *case), 15, rng=1))
            yield (
                name,
                f"{case[-1] // 2} to {2 * case[-1]}",
                f"{certified:.0%}",
                f"{broken:.1%}",
                f"{failed:.1%}",
                f"{first:.0f}",
            )

    header = [
        "Plant",
        "Samples",
        "Certified",
        "Certified and wrong",
        "Certainty equivalence unstable",
        "First certificate",
    ]
    print_table("300 fits of each plant", header, rows())


def convergence():
    def ratios(steps, rng):
        controller = cd.lqr(cd.fit(white_run(CHAIN, steps, rng, feedback=0.2 * np.eye(3)), NO_OFFSET), 1e-3, 1)
        return (
            np.array([controller.cost_bound, cd.lqr(CHAIN, 1e-3, 1, gain=controller.K).cost])
            / cd.lqr(CHAIN, 1e-3, 1).cost
        )

    medians = (
        (steps, np.median(cd.monte_carlo(partial(ratios, steps), 9, rng=0), axis=0)) for steps in 10 ** np.arange(3, 7)
    )
    rows = ((f"{steps:,}", f"{bound:.2f}", f"{true:.3f}") for steps, (bound, true) in medians)
    print_table(
        "The three-state chain, as a multiple of the optimal cost", ["Samples", "Cost bound", "True cost"], rows
    )


def regret():
    jump = cd.JumpSystem([1.2, 0.5], [1, 0.5], transition=[[0.7, 0.3], [0.4, 0.6]], noise_cov=1)
    cases = {
        "three-state chain, Q = 1": (CHAIN, 1, {"gain": 0.2 * np.eye(3)}),
        "three-state chain, Q = 0.001": (CHAIN, 1e-3, {"gain": 0.2 * np.eye(3)}),
        "scalar jump system": (jump, 1, {"gain": 0.5, "modes": 2}),
    }
    times = np.geomspace(1000, 50_000, 12).astype(int)

    def trial(plant, Q, options, rng):
        return cd.AdaptiveLQR(Q, 1, **options, rng=rng).simulate(plant, times[-1], rng=rng).regret[times - 1]

    def rows():
        for name, case in cases.items():
            mean = np.mean(cd.monte_carlo(partial(trial, *case), 12, rng=0), axis=0)
            yield name, f"{mean[-1]:,.0f}", f"{np.polyfit(np.log(times), np.log(mean), 1)[0]:.2f}"

    print_table("Mean regret of 12 runs", ["Plant", "After 50,000 steps", "Exponent from 1,000 steps on"], rows())


def speed():
    def rows():
        for size in [(2, 1), (20, 5), (50, 10)]:
            rng = np.random.default_rng(0)
            result, start = cd.fit(white_run(random_plant(rng, *size), 100_000, rng), cd.Linear()), time.perf_counter()
            yield size, cd.lqr(result, 1, 1).grade, f"{time.perf_counter() - start:.2f}"

    print_table("Robust synthesis", ["(n, p)", "Grade", "Seconds"], rows())


if __name__ == "__main__":
    run_studies(safety, convergence, regret, speed)
