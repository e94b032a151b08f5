"""Ordinary experiments on random plants, with the truth and the Cramer-Rao limit of each. None of it uses certidyn's
own simulation."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg, signal

import certidyn as cd


@dataclass(frozen=True)
class Plant:
    """gain exp(-dead_time s) prod(lead s + 1) / (s^integrates prod(lag s + 1)), with time in samples.

    A negative lag is unstable. `swing` adds a resonance: the inverse of its frequency, and its damping.
    """

    gain: float
    dead_time: float
    lags: tuple = ()
    leads: tuple = ()
    swing: tuple = ()
    integrates: bool = False

    @property
    def dominant_lag(self):
        return self.swing[0] / self.swing[1] if self.swing else max(self.lags)

    @property
    def values(self):
        return np.array([self.gain, self.dead_time, *self.lags, *self.leads, *self.swing])

    def with_values(self, values):
        lags, leads, swing = map(tuple, np.split(values[2:], np.cumsum([len(self.lags), len(self.leads)])))
        return replace(self, gain=values[0], dead_time=values[1], lags=lags, leads=leads, swing=swing)

    def polynomials(self):
        numerator, denominator = np.array([self.gain]), np.array([1.0, 0] if self.integrates else [1.0])
        for lead in self.leads:
            numerator = np.convolve(numerator, [lead, 1])
        for lag in self.lags:
            denominator = np.convolve(denominator, [lag, 1])
        if self.swing:
            denominator = np.convolve(denominator, [self.swing[0] ** 2, 2 * self.swing[0] * self.swing[1], 1])
        return numerator, denominator

    def response(self, frequencies):
        numerator, denominator = (np.polyval(one, 1j * frequencies) for one in self.polynomials())
        return numerator / denominator * np.exp(-1j * frequencies * self.dead_time)

    def sampled(self):
        """A, C, and the columns through which u[t - delay] and u[t - delay - 1] enter, and that whole delay."""
        numerator, denominator = self.polynomials()
        unit = abs(denominator[0]) ** (1 / (len(denominator) - 1))  # of time, which balances the matrices
        A, B, C, _ = signal.tf2ss(*(one / unit ** np.arange(len(one))[::-1] for one in (numerator, denominator)))
        rates = np.block([[A, B], [np.zeros((1, len(A) + 1))]]) / unit
        delay, fraction = divmod(self.dead_time, 1)
        whole, late = linalg.expm(rates)[:-1], linalg.expm(rates * (1 - fraction))[:-1, -1]
        return whole[:, :-1], C[0], late, whole[:, -1] - late, int(delay)

    def simulate(self, inputs):
        """The response from rest at zero."""
        A, C, late, early, delay = self.sampled()
        past = np.append(np.zeros(delay + 1), inputs)[: len(inputs) + 1]
        T, Z = linalg.schur(A, "complex")
        drive = Z.conj().T @ (np.outer(late, past[1:]) + np.outer(early, past[:-1]))
        states = np.zeros_like(drive)
        for row in reversed(range(len(A))):
            states[row] = signal.lfilter([0, 1], [1, -T[row, row]], drive[row] + T[row, row + 1 :] @ states[row + 1 :])
        return (C @ Z @ states).real

    def stepper(self, disturbance, level):
        """A rig that rests on the input `level`. Each call applies an input and returns the next reading."""
        A, C, late, early, delay = self.sampled()
        state, past, readings = np.zeros(len(A)), deque([0.0] * (delay + 2), delay + 2), iter(disturbance)

        def step(inputs):
            past.append(inputs[0] - level)
            state[:] = A @ state + late * past[1] + early * past[0]
            return C @ state + next(readings)

        return step

    def step_response(self, steps):
        return self.simulate(np.ones(steps))


@dataclass(frozen=True)
class Experiment:
    """`plants` is (outputs, inputs). `colours` holds the pole and the shocks of each coloured disturbance."""

    run: cd.Trajectory
    plants: list
    noise: float
    colours: tuple = ()
    has_limit: bool = True
    starts_moving: bool = False
    moves: np.ndarray | None = field(default=None, repr=False)

    @property
    def gain(self):
        """The steady-state gain, or the slope of a plant that integrates."""
        return np.array([[plant.gain for plant in row] for row in self.plants])

    @property
    def as_states(self):
        return replace(self, run=replace(self.run, states=self.run.outputs, outputs=None))

    def limit(self):
        """The least standard error of `gain`, with the true form and the noise spectrum known."""
        errors, rows = np.full(self.gain.shape, np.nan), len(self.run)
        for output, plants in enumerate(self.plants if self.has_limit else []):
            gains, others = [], [np.ones(rows)]
            for plant, moves in zip(plants, self.moves.T, strict=True):
                gains.append(replace(plant, gain=1.0).simulate(moves))
                for step in 1e-5 * np.diag(np.abs(plant.values))[1:] if plant.gain else []:
                    above, below = (plant.with_values(plant.values + side).simulate(moves) for side in (step, -step))
                    others.append(above - below)
                if plant.integrates:
                    others.append(np.arange(rows))
                if self.starts_moving:
                    others += [np.exp(-np.arange(rows) / lag) for lag in plant.lags]
            table = self._whitened(np.column_stack(gains + others))
            sizes = np.linalg.norm(table, axis=0)
            table, sizes = table[:, sizes > 0], sizes[sizes > 0]
            inverse = np.linalg.pinv(table / sizes, rcond=1e-7)
            errors[output] = (np.linalg.norm(inverse, axis=1) / sizes)[: len(gains)]
        return errors

    def _whitened(self, table):
        """Taking the poles out of the noise leaves a moving average, whose covariance is banded."""
        poles = [pole for pole, _ in self.colours]
        shared = np.atleast_1d(np.poly(poles))
        covariance = self.noise**2 * np.correlate(shared, shared, "full")[len(poles) :]
        for index, (_, size) in enumerate(self.colours):
            own = np.append(np.poly(np.delete(poles, index)), 0)
            covariance += size**2 * np.correlate(own, own, "full")[len(poles) :]
        table = signal.lfilter(shared, 1, table, axis=0)[len(poles) :]
        root = linalg.cholesky_banded(np.tile(covariance[:, None], len(table)), lower=True)
        return linalg.solve_banded((len(poles), 0), root, table)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_plant(rng, slowest=None, most_lags=3):
    slowest = slowest or log_uniform(rng, 5, 60)
    lags = (slowest, *(slowest * rng.uniform(0.1, 0.6, rng.integers(most_lags))))
    return Plant(rng.choice([-1, 1]) * log_uniform(rng, 0.3, 5), slowest * rng.uniform(0.05, 1), lags)


def random_input(rng, kind, rows, lag):
    """Moves of about 1 from a short rest at zero."""
    rest = int(max(10, lag * rng.uniform(0.5, 1.5)))
    moves = np.zeros(rows)
    if kind == "binary":
        hold = max(int(lag * rng.uniform(0.3, 1)), 1)
        moves[rest:] = np.repeat(rng.choice([-0.5, 0.5], rows // hold + 1), hold)[: rows - rest]
    elif kind == "steps":
        count = rng.integers(3, 8)
        edges = rest + (rows - rest) * (np.arange(count) + np.append(0, rng.uniform(-0.3, 0.3, count - 1))) / count
        for index, edge in enumerate(edges.astype(int)):
            moves[edge:] = (-1) ** index * rng.uniform(0.2, 0.7)
    else:
        moves[rest:] = 1
    return moves


def coloured(rng, rows, pole, size):
    shocks = size * rng.standard_normal(rows)
    shocks[0] /= np.sqrt(1 - pole**2) if pole < 1 else np.inf
    return signal.lfilter([1], [1, -pole], shocks)


def closed_loop(plant, setpoints, disturbance, kp, ti):
    """The inputs and measurements under a PI controller."""
    A, C, late, early, delay = plant.sampled()
    past, measured = np.zeros(len(setpoints) + delay + 1), np.zeros(len(setpoints))
    state, integral = np.zeros(len(A)), 0.0
    for t, setpoint in enumerate(setpoints):
        measured[t] = C @ state + disturbance[t]
        integral += (setpoint - measured[t]) / ti
        past[t + delay + 1] = kp * (setpoint - measured[t] + integral)
        state = A @ state + late * past[t + 1] + early * past[t]
    return past[delay + 1 :], measured


def _plant_for(name, rng):
    """The plant, and the time scale that sets the length of its record."""
    plant = random_plant(rng)
    lag = plant.lags[0]
    if name == "weak slow mode":
        lag = log_uniform(rng, 5, 15)
        slow, share = lag * rng.uniform(5, 20), rng.uniform(0.1, 0.3)
        lead = (1 - share) * slow + share * lag
        return Plant(plant.gain, lag * rng.uniform(0.05, 1), (slow, lag), (lead,)), slow / 2
    if name == "oversampled":
        plant = random_plant(rng, log_uniform(rng, 150, 400))
        return plant, plant.lags[0] / 2
    if name == "long dead time":
        plant = random_plant(rng, log_uniform(rng, 5, 20))
        plant = replace(plant, dead_time=plant.lags[0] * rng.uniform(3, 10))
        return plant, plant.lags[0] + plant.dead_time / 2
    if name == "integrator":
        return Plant(plant.gain / (3 * lag), plant.dead_time / 2, (lag / 2,), integrates=True), lag
    if name == "resonance":
        return Plant(plant.gain, plant.dead_time / 3, swing=(lag / 3, rng.uniform(0.05, 0.4))), lag
    if name == "inverse response":
        lags = lag, lag * rng.uniform(0.2, 0.6)
        return Plant(plant.gain, plant.dead_time / 2, lags, (-lag * rng.uniform(0.3, 1.5),)), lag
    if name == "unstable in a loop":
        lag = log_uniform(rng, 15, 60)
        return Plant(plant.gain, lag * rng.uniform(0.03, 0.15), (-lag,)), lag
    if name == "ten equal lags":
        return Plant(plant.gain, plant.dead_time / 5, (lag / 5,) * 10), 1.5 * lag
    if name == "heat conduction":
        return Plant(plant.gain, plant.dead_time / 10, tuple(lag / np.arange(1, 16, 2) ** 2)), lag
    return plant, lag


def _one_loop(name, rng, later):
    plant, scale = _plant_for(name, rng)
    tuned_for, (curvature, fresh) = plant, rng.spawn(2)
    if later:
        plant, rng = later(plant), fresh
    rows = int(max(scale * rng.uniform(8, 50) + 2 * plant.dead_time, 120))
    kind = {"random binary": "binary", "few steps": "steps", "one step": "one"}.get(name)
    kind = kind or ("steps" if "loop" in name else rng.choice(["binary", "steps"]))
    moves = random_input(rng, kind, rows, min(scale, 3 * abs(plant.dominant_lag)))
    size = np.ptp(plant.simulate(moves)) if plant.integrates else abs(plant.gain)
    noise, colours = size * log_uniform(rng, 0.01, 0.1), ()
    if name == "nearly noise-free":
        noise = size * log_uniform(rng, 1e-6, 1e-4)
    elif name == "oversampled":
        pole = np.exp(-1 / rng.uniform(2, 20))
        noise, colours = noise / 30, ((pole, noise * np.sqrt(1 - pole**2)),)
    elif "drift" in name or name == "load steps":
        colours = ((1.0, size * rng.uniform(0.1, 0.5) / np.sqrt(rows)),)
    elif name == "slow noise":
        pole = np.exp(-1 / (scale * rng.uniform(0.5, 3)))
        colours = ((pole, size * rng.uniform(0.03, 0.15) * np.sqrt(1 - pole**2)),)
    disturbance = noise * rng.standard_normal(rows)
    if name == "load steps":
        loads, count = np.zeros(rows), rng.integers(1, 4)
        loads[rng.integers(rows, size=count)] = colours[0][1] * np.sqrt(rows / count) * rng.choice([-1, 1], count)
        disturbance += signal.lfilter([1], [1, -np.exp(-1 / scale)], loads.cumsum()) * -np.expm1(-1 / scale)
    else:
        disturbance += sum(coloured(rng, rows, *colour) for colour in colours)

    setpoints, logged = None, moves
    if "loop" in name:
        lag, delay = tuned_for.lags[0], tuned_for.dead_time + sum(tuned_for.lags[1:]) + 0.5
        closed = 2 * delay if lag < 0 else delay + max(delay, lag / 2)
        kp, ti = lag / (tuned_for.gain * closed), 4 * closed if lag < 0 else min(lag, 4 * closed)
        setpoints = size * moves
        moves, measured = closed_loop(plant, setpoints, disturbance, kp, ti)
        logged, setpoints = moves, setpoints if "set points" in name else None
    elif name == "far from rest":
        before = np.full(int(scale * rng.uniform(0, 1) + 1), rng.choice([-1, 1]) * rng.uniform(1, 3))
        history = np.concatenate([np.full(int(10 * scale), before[0]), 0 * before, moves])
        measured = plant.simulate(history)[-rows:] + disturbance
    elif name == "mild nonlinearity":
        measured = plant.simulate(moves + curvature.uniform(-0.1, 0.1) * moves**2) + disturbance
    else:
        measured = plant.simulate(moves) + disturbance

    if name == "spikes and steps":
        spikes = rng.random(rows) < 0.01
        measured[spikes] += size * rng.uniform(0.5, 5, spikes.sum()) * rng.choice([-1, 1], spikes.sum())
        quantum = noise * rng.uniform(0.5, 2.5)
        measured, noise = quantum * np.round(measured / quantum), np.hypot(noise, quantum / np.sqrt(12))
    elif name == "noisy input":
        logged = moves + rng.uniform(0.01, 0.04) * rng.standard_normal(rows)
    elif name == "compressed":
        kept = [0]
        for row in range(1, rows):
            if abs(measured[row] - measured[kept[-1]]) > 2.5 * noise or row == rows - 1:
                kept += [row - 1, row] if row - 1 > kept[-1] else [row]
        measured = np.interp(np.arange(rows), kept, measured[kept])
    level = rng.uniform(20, 200) * size
    run = cd.Trajectory(
        outputs=measured + level,
        inputs=logged + rng.uniform(10, 80),
        setpoints=None if setpoints is None else setpoints + level,
    )
    has_limit = name not in ("unstable in a loop", "mild nonlinearity")
    return Experiment(run, [[plant]], noise, colours, has_limit, name == "far from rest", moves[:, None])


def _several(name, rng, later):
    """Two or three correlated inputs and as many outputs. One input has no effect on the first output."""
    count, scale = rng.integers(2, 4), log_uniform(rng, 6, 25)
    plants = [[random_plant(rng, scale * rng.uniform(0.5, 1.5), 2) for _ in range(count)] for _ in range(count)]
    plants = [[replace(one, gain=np.sign(one.gain) * rng.uniform(0.4, 2)) for one in row] for row in plants]
    plants[0][-1] = replace(plants[0][-1], gain=0.0)
    if later:
        plants[0][0], rng = later(plants[0][0]), rng.spawn(1)[0]
    rows = int(scale * rng.uniform(30, 60))
    moves = np.column_stack([random_input(rng, "binary", rows, 2 * scale) for _ in range(count)])
    moves[:, 1:] += 0.6 * moves[:, :1]
    noise = log_uniform(rng, 0.02, 0.15)
    colours = ((1.0, rng.uniform(0.1, 0.5) / np.sqrt(rows)),) if "drift" in name else ()
    measured = noise * rng.standard_normal((rows, count)) + rng.uniform(20, 200, count)
    for output, row in enumerate(plants):
        measured[:, output] += sum(one.simulate(own) for one, own in zip(row, moves.T, strict=True) if one.gain)
        measured[:, output] += sum(coloured(rng, rows, *colour) for colour in colours)
    run = cd.Trajectory(outputs=measured, inputs=moves + rng.uniform(10, 80, count))
    return Experiment(run, plants, noise, colours, moves=moves)


def _heaters(name, rng, later):
    """Two slightly nonlinear heaters that warm each other, with fine sensors, a few steps and a short record."""
    slow, gains = log_uniform(rng, 40, 160), rng.uniform(0.3, 0.7, 2)
    quick, sensor = slow * rng.uniform(0.5, 0.8), slow * rng.uniform(0.08, 0.2)
    coupling, lead = (slow - quick) / (slow + quick), 2 * slow * quick / (slow + quick)
    plants = [
        [
            Plant(gain * (1 if own == other else coupling), 0.01, (slow, quick, sensor), (lead,) * (own == other))
            for other, gain in enumerate(gains)
        ]
        for own in range(2)
    ]
    if later:
        plants[0][0], rng = later(plants[0][0]), rng.spawn(1)[0]
    rows, counts = int(slow * rng.uniform(4, 8)), rng.integers(3, 10, 2)
    moves = np.zeros((rows, 2))
    for signal_, count, first in zip(moves.T, counts, (rng.choice([0, 10]), rows // 6), strict=True):
        for index, edge in enumerate(np.linspace(first, rows, count, endpoint=False).astype(int)):
            signal_[edge:] = rng.uniform(0, 40) + 60 * (index % 2 == 0)
    rises = np.column_stack([sum(one.simulate(own) for one, own in zip(row, moves.T, strict=True)) for row in plants])
    bend, noise = rng.uniform(0.02, 0.06), log_uniform(rng, 0.03, 0.15)
    measured = rises - bend * (rises - rises.mean(axis=0)) ** 2 / np.ptp(rises) + noise * rng.standard_normal((rows, 2))
    measured += np.column_stack([coloured(rng, rows, 0.98, noise / 4) for _ in range(2)])
    return Experiment(cd.Trajectory(outputs=21 + measured, inputs=moves), plants, noise, has_limit=False, moves=moves)


SITUATIONS = (
    *("random binary", "few steps", "one step", "drift", "slow noise", "load steps"),
    *("loop", "loop, set points", "loop, drift", "loop, drift, set points"),
    *("weak slow mode", "oversampled", "long dead time"),
    *("integrator", "resonance", "inverse response", "unstable in a loop"),
    *("spikes and steps", "nearly noise-free", "far from rest", "several channels", "several channels, drift"),
    *("ten equal lags", "heat conduction", "mild nonlinearity", "noisy input", "compressed", "coupled heaters"),
)


def experiment(name, seed, later=None):
    """With `later`, another experiment with fresh inputs, levels and noise, on the plant `later(plant)`."""
    rng = np.random.default_rng([SITUATIONS.index(name), seed])
    build = _several if name.startswith("several") else _heaters if name == "coupled heaters" else _one_loop
    return build(name, rng, later)


def outcome(test, result):
    """Which intervals of a result hold the truth, for each output and input, and how near the limit it is.

    `width` and `error` are those of the gain, over what the limit gives for a 95% interval and for the median error.
    A fit has `misled` if it is called usable while a gain is over 10% off and outside its interval.
    """
    plants = [plant for row in test.plants for plant in row]
    first, acts = plants[0], test.gain.ravel() != 0
    found = result.slope if first.integrates else result.gain
    value, low, high, truth, limit = (
        np.ravel(one) for one in (found.value, found.low, found.high, test.gain, test.limit())
    )
    covers, usable = (low <= truth) & (truth <= high), result.verdict.usable
    steps = int(abs(first.dead_time + first.dominant_lag * (2 if first.dominant_lag > 0 else 0)) + 20)
    band, rows = result.step_response(steps), np.linspace(0, steps - 1, 6).astype(int)[1:]
    responses = np.array([plant.step_response(steps) if plant.gain else np.zeros(steps) for plant in plants]).T
    lows, highs = (one.reshape(steps, -1) for one in (band.low, band.high))
    inside = (lows - 1e-9 <= responses) & (responses <= highs + 1e-9)
    lags, lag = result.time_constants, []
    if len(plants) == 1 and first.dominant_lag > 0:
        slowest = np.flatnonzero(np.isfinite(lags.value))[:1]
        lag = [bool(np.any((lags.low[slowest] <= first.dominant_lag) & (first.dominant_lag <= lags.high[slowest])))]
    delays = np.array([plant.dead_time for plant in plants])
    with np.errstate(invalid="ignore"):
        misses = np.abs(value - truth)
        return {
            "gain": covers,
            "step": [inside[rows].mean()],
            "lag": lag,
            "dead time": ((result.dead_time.low.ravel() <= delays) & (delays <= result.dead_time.high.ravel()))[acts],
            "usable": [usable],
            "misled": [usable and np.any(~covers & acts & ~(misses <= 0.1 * np.abs(truth)))],
            "proven wrong": [result.certificate.grade == "proven" and not covers.all()],
            "width": np.nan_to_num(high - low, nan=np.inf, posinf=np.inf) / (2 * 1.96 * limit),
            "error": misses / (0.6745 * limit),
        }


def steps_in_turn(gap, back, seed):
    """A run in which two or three inputs step in turn, `gap` lags apart and perhaps `back` again; and its gains."""
    rng = np.random.default_rng(seed)
    lag, count = rng.uniform(8, 30), int(rng.integers(2, 4))
    hold = int(gap * lag)
    time = np.arange(hold * (count * (1 + back) - 1) + int(6 * lag) + 30) - 30
    starts = hold * (1 + back) * rng.permutation(count)
    moves = 1.0 * ((time[:, None] >= starts) & (time[:, None] < starts + (hold if back else np.inf)))
    gains = rng.choice([-1, 1], count) * rng.uniform(0.3, 1, count)
    gains[1:] *= rng.choice([1, 1, 0.2, 0], count - 1)
    plants = [Plant(1.0, rng.uniform(0, lag / 2), tuple(lag * rng.uniform([0.4, 0.05], [1, 0.3]))) for _ in gains]
    outputs = gains @ [plant.simulate(own) for plant, own in zip(plants, moves.T, strict=True)]
    noise = rng.choice([0.005, 0.02, 0.05]) * rng.standard_normal(len(time))
    return cd.Trajectory(outputs=20 + outputs + noise, inputs=40 + moves), gains
