"""Coverage, width and blind spots of the certificate.

python benchmarks/certificate.py [width] [coverage] [violations] [approximate] [default]
"""

from functools import partial

import numpy as np
from plants import error, geometric_mean, random_plant, white_run
from scipy.linalg import solve_discrete_lyapunov
from scipy.signal import lfilter
from tables import print_table, run_studies

import certidyn as cd


def outcomes(plant, make_run, runs, target=None):
    """For each run: the error, the radius and whether the grade is proven."""

    def trial(rng):
        result = cd.fit(make_run(plant, rng=rng), cd.Linear())
        return error(result.system, target or plant), result.certificate.radius, result.certificate.grade == "proven"

    errors, radii, proven = np.array(cd.monte_carlo(trial, runs, rng=0)).T
    return errors, radii, proven.astype(bool)


def step_run(plant, rng, steps=2000):
    return cd.simulate(plant, steps, np.arange(steps) >= steps // 4, rng=rng)


def width():
    def ratio(plant, make_run):
        errors, radii, proven = outcomes(plant, make_run, 200)
        return np.median(radii[proven]) / np.quantile(errors, 0.95)

    def rows():
        for size in [(2, 1), (5, 2), (9, 3)]:
            plants = [random_plant(np.random.default_rng([seed, *size]), *size) for seed in range(4)]
            ratios = [[ratio(plant, partial(white_run, steps=steps)) for plant in plants] for steps in (2000, 20000)]
            yield f"white input, (n, p) = {size}", *(f"{geometric_mean(values):.2f}" for values in ratios)
        for name, plant in {
            "one step, first order": cd.LinearSystem(0.9, 0.5, noise_cov=0.01),
            "one step, second order": cd.LinearSystem([[0.9, 0.1], [0, 0.8]], [0, 0.5], noise_cov=0.01),
        }.items():
            yield name, *(f"{ratio(plant, partial(step_run, steps=steps)):.2f}" for steps in (2000, 20000))

    print_table("Median radius over the true 95% error quantile", ["Experiment", "2,000 rows", "20,000 rows"], rows())


def coverage():
    rng, white = np.random.default_rng(1), partial(white_run, steps=2000)
    second = cd.LinearSystem([[0.9, 0.1], [0, 0.8]], [0, 0.5], noise_cov=0.01)
    unstable = cd.LinearSystem([[1.05, 0.1], [0, 0.9]], [0, 1], noise_cov=1)
    cases = {
        f"stable, n = {n}": (random_plant(rng, n, p), white) for n, p in [(1, 1), (2, 1), (5, 2), (10, 3), (20, 5)]
    } | {
        "stable, n = 2, 200 rows": (second, partial(white_run, steps=200)),
        "integrator": (cd.LinearSystem(1, 1, noise_cov=1), white),
        "double integrator": (cd.LinearSystem([[1, 0.1], [0, 1]], [0, 0.1], noise_cov=0.01), white),
        "unstable, open loop, 200 rows": (unstable, partial(white_run, steps=200)),
        "unstable, closed loop": (unstable, partial(white, feedback=[2.0, 0.8])),
        "one step": (second, step_run),
        "start 300 deviations from rest": (second, partial(white, initial=30)),
    }

    def chosen_order(rng, smoothing):
        inputs = lfilter([np.sqrt(1 - smoothing**2)], [1, -smoothing], rng.standard_normal(2000))
        outputs = lfilter([1], [1, -0.8, 0.05], lfilter([0, 1, 0.05], [1], inputs) + rng.standard_normal(2000))
        certificate = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), cd.ARX()).certificate
        truth = {"y[t-1]": 0.8, "y[t-2]": -0.05, "u[t-1]": 1, "u[t-2]": 0.05}
        errors = certificate.estimate[0] - [truth.get(label, 0) for label in certificate.layout.labels]
        return np.linalg.norm(errors[1:]), certificate.radius, certificate.grade == "proven"

    def row(name, errors, radii, proven):
        return name, len(errors), f"{np.mean(proven):.1%}", f"{np.mean((errors > radii) & (proven > 0)):.1%}"

    def rows():
        for name, case in cases.items():
            yield row(name, *outcomes(*case, 1000))
        for name, smoothing in [("chosen lags, white input", 0), ("chosen lags, slow input", 0.98)]:
            yield row(name, *np.array(cd.monte_carlo(partial(chosen_order, smoothing=smoothing), 400, rng=0)).T)

    print_table("Where the assumptions hold", ["Case", "Runs", "Proven", "Proven and wrong"], rows())


def violations():
    steps = 10_000

    def sensor_noise(plant, rng, size):
        run = white_run(plant, steps, rng)
        return cd.Trajectory(run.states + size * rng.standard_normal(run.states.shape), run.inputs)

    def input_noise(plant, rng, size):
        run = white_run(plant, steps, rng)
        return cd.Trajectory(run.states, run.inputs + size * rng.standard_normal(run.inputs.shape))

    def coloured(plant, rng, size):
        return white_run(plant, steps, rng, noise=lfilter([1], [1, -size], rng.standard_normal((steps, 1)), axis=0))

    def drift(plant, rng, size):
        """The pole moves by `size` halfway; the error is measured from the final one."""
        first = white_run(cd.LinearSystem(plant.A - size, plant.B, noise_cov=1), steps // 2, rng)
        return [first, white_run(plant, steps // 2, rng)]

    def cubic(plant, rng, size):
        """The error is measured from the slope at rest."""
        inputs = rng.standard_normal((steps, 1))
        return cd.Trajectory(cd.simulate(plant, steps, inputs + size * inputs**3, rng=rng).states, inputs)

    def turn(angle):
        return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    scalar, fast = cd.LinearSystem(0.8, 1, noise_cov=1), cd.LinearSystem(0.3, noise_cov=1)
    sensors, small = [0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.6, 1], [0.005, 0.01, 0.02, 0.03, 0.04, 0.06, 0.1, 0.2]
    sweeps = {
        "sensor noise, pole 0.71, no input": (cd.LinearSystem(0.71, noise_cov=1), sensor_noise, sensors),
        "sensor noise, pole 0.9": (cd.LinearSystem(0.9, 1, noise_cov=1), sensor_noise, sensors),
        "sensor noise, rotation of modulus 0.75": (
            cd.LinearSystem(0.75 * turn(0.5), [0, 1], noise_cov=1),
            sensor_noise,
            sensors,
        ),
        "sensor noise, 5 poles from 0.71 to 0.95": (
            cd.LinearSystem(np.diag(np.linspace(0.71, 0.95, 5)), np.ones(5), noise_cov=1),
            sensor_noise,
            sensors,
        ),
        "sensor noise, pole 0.3, no input": (fast, sensor_noise, sensors),
        "noise on a white input": (scalar, input_noise, sensors),
        "coloured noise, pole 0.8": (scalar, coloured, small),
        "coloured noise, pole 0.3, no input": (fast, coloured, small),
        "pole moves halfway": (scalar, drift, small),
        "cubic input": (scalar, cubic, small),
    }

    def rows():
        for name, (plant, make_run, sizes) in sweeps.items():
            runs = 2000 if "0.71, no input" in name else 300  # that case lies closest to 5%
            results = [outcomes(plant, partial(make_run, size=size), runs) for size in sizes]
            rates = [np.mean((errors > radii) & proven) for errors, radii, proven in results]
            yield (
                name,
                f"{sizes[0]} to {sizes[-1]}",
                f"{np.mean(rates):.1%}",
                f"{max(rates):.1%} at {sizes[np.argmax(rates)]}",
            )

    print_table("Proven and wrong, at 10,000 rows", ["Violation", "Sizes", "Over the sweep", "At worst"], rows())


def approximate():
    def heavy(plant, rng, steps):
        return white_run(plant, steps, rng, noise=lambda rng, shape: rng.standard_t(3, shape))

    def changing(plant, rng, steps):
        scale = np.where(np.arange(steps) < 0.8 * steps, 1, 5)[:, None]
        noise = scale * rng.standard_normal((steps, plant.state_size))
        return cd.simulate(plant, steps, scale * rng.standard_normal((steps, plant.input_size)), noise=noise)

    def coloured(plant, rng, steps):
        noise = lfilter([1], [1, -0.7], rng.standard_normal((steps, plant.state_size)), axis=0)
        return white_run(plant, steps, rng, noise=noise)

    def best_predictor(plant):
        """Under that coloured noise, from the stationary covariance of the state and the noise."""
        n = plant.state_size
        joint = np.block([[plant.A, np.eye(n)], [np.zeros((n, n)), 0.7 * np.eye(n)]])
        drive = np.block([[plant.B @ plant.B.T, np.zeros((n, n))], [np.zeros((n, n)), np.eye(n)]])
        covariance = solve_discrete_lyapunov(joint, drive)
        return cd.LinearSystem(plant.A + covariance[n:, :n] @ np.linalg.inv(covariance[:n, :n]), plant.B)

    def rows():
        plants = [random_plant(np.random.default_rng(2), *size) for size in [(1, 1), (4, 2)]]
        for name, make_run in {
            "heavy tails (t3)": heavy,
            "changing variance": changing,
            "coloured noise": coloured,
        }.items():
            cells = []
            for plant in plants:
                target = best_predictor(plant) if make_run is coloured else plant
                for steps in (500, 5000):
                    errors, radii, proven = outcomes(plant, partial(make_run, steps=steps), 400, target)
                    cells.append(f"{np.mean((errors <= radii)[~proven]):.1%}")
            yield name, *cells

    header = ["Noise", "n = 1, 500 rows", "n = 1, 5,000", "n = 4, 500", "n = 4, 5,000"]
    print_table("Coverage of approximate bounds", header, rows())


def default(runs=50):
    """The default fit of states: how often the interval of the gain holds, and its width."""

    def exact(rng):
        plant = random_plant(rng, rng.integers(1, 5), 1)
        return white_run(plant, 1000, rng), plant.gain

    def weak_slow_mode(rng, ratios=(5, 20)):
        lag, share = rng.uniform(2, 10), rng.uniform(0.1, 0.3)
        poles, noise = np.exp(-1 / (lag * np.array([1, rng.uniform(*ratios)]))), 0.02 * 25 ** rng.random()
        B, variance = (1 - poles) * [1 - share, share], lag * (noise * (1 - poles[0])) ** 2
        plant = cd.LinearSystem(np.diag(poles), B, [1, 1], K=[poles[0], 0], noise_cov=variance)
        inputs = rng.choice([-1.0, 1], 2000).repeat(int(rng.choice([1, lag])))[:2000]
        return cd.Trajectory(cd.simulate(plant, 2000, inputs, rng=rng).outputs, inputs), plant.gain

    def sensor_noise(rng):
        plant = cd.LinearSystem(0.3, 1, noise_cov=1, sensor_cov=0.6**2)
        return white_run(plant, 5000, rng), plant.gain

    def dropped_extremes(rng):
        plant = cd.LinearSystem(0.8, 1, noise_cov=1)
        run = white_run(plant, 300, rng)
        is_extreme = np.abs(run.states) > np.quantile(np.abs(run.states), 0.9)
        return cd.Trajectory(np.where(is_extreme, np.nan, run.states), run.inputs), plant.gain

    def trial(make, seed):
        run, truth = make(np.random.default_rng(seed))
        result = cd.fit(run)
        low, high = result.gain.low, result.gain.high
        return np.mean((low <= truth) & (truth <= high)), np.max(high - low) / 2 / np.abs(truth).max()

    def row(make):
        holds, widths = np.transpose([trial(make, 1000 + seed) for seed in range(runs)])
        return f"{holds.mean():.0%}", f"{np.median(widths):.1%}"

    cases = {
        "an exact model of 1 to 4 states, white input": exact,
        "a weak slow mode, with an exact sensor and a quick input": weak_slow_mode,
        "the same, 20 times slower": partial(weak_slow_mode, ratios=(20, 20)),
        "sensor noise behind a pole of 0.3": sensor_noise,
        "the most extreme tenth of 300 readings dropped": dropped_extremes,
    }
    rows = ([name, *row(make)] for name, make in cases.items())
    header = ["Case", "The gain's interval holds", "Its median half-width"]
    print_table(f"The default fit of states, {runs} runs", header, rows)


if __name__ == "__main__":
    run_studies(width, coverage, violations, approximate, default)
