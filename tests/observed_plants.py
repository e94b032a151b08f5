"""Random plants for observers, each with a noisy test, a later log, and the Kalman filter that knows the truth."""

from dataclasses import dataclass

import numpy as np
from ordinary_plants import Plant, log_uniform, random_input, random_plant
from scipy import linalg

import certidyn as cd

DISTURBANCES = ("drift", "slow noise", "noise on the input", "none")
READINGS = {"every row": 1.0, "30% missing": 0.7, "every tenth row": 10}
INPUT_LEVEL, OUTPUT_LEVEL = 40.0, 70.0


@dataclass(frozen=True)
class Rig:
    """A `plant`, a disturbance C w with w[t+1] = A w[t] + shocks e[t], and white `noise` on the sensor."""

    plant: Plant
    A: np.ndarray
    C: np.ndarray
    shocks: np.ndarray
    noise: float

    @property
    def lag(self):
        return self.plant.lags[0]

    def log(self, rng, rows, *, gains=1.0):
        """A run under random binary moves, its true output, and the plant's share of that. `gains` scale the moves."""
        moves, state, disturbance = random_input(rng, "binary", rows, 2 * self.lag), np.zeros(len(self.A)), []
        for shock in rng.standard_normal(rows):
            disturbance.append(self.C @ state)
            state = self.A @ state + self.shocks * shock
        response = OUTPUT_LEVEL + self.plant.simulate(gains * moves)
        truth = response + disturbance
        readings = truth + self.noise * rng.standard_normal(rows)
        return cd.Trajectory(outputs=readings, inputs=INPUT_LEVEL + moves), truth, response

    def best(self, readings, response):
        """The textbook filter's estimate of the true output in each row."""
        state, covariance, found = np.zeros(len(self.A)), np.zeros(self.A.shape), []
        for error in readings - response:
            if not np.isnan(error):
                gain = covariance @ self.C / (self.C @ covariance @ self.C + self.noise**2)
                state, covariance = (
                    state + gain * (error - self.C @ state),
                    covariance - np.outer(gain, self.C @ covariance),
                )
            found.append(self.C @ state)
            state, covariance = self.A @ state, self.A @ covariance @ self.A.T + np.outer(self.shocks, self.shocks)
        return response + found

    def best_gain(self, readings, share):
        """The factor on a known `share` of some readings, by least squares on their innovations."""
        state, covariance, table = np.zeros((len(self.A), 2)), np.zeros(self.A.shape), []
        for signals in np.column_stack([readings, share]):
            variance, errors = self.C @ covariance @ self.C + self.noise**2, signals - self.C @ state
            gain = covariance @ self.C / variance
            state, covariance = self.A @ (state + np.outer(gain, errors)), covariance - variance * np.outer(gain, gain)
            covariance = self.A @ covariance @ self.A.T + np.outer(self.shocks, self.shocks)
            table.append(errors / variance**0.5)
        seen, expected = np.transpose(table)
        return seen @ expected / (expected @ expected)


def random_rig(rng, disturbance):
    """The noise is 2 to 10% of the gain. A disturbance is half to twice as large, and a drift grows so in a lag."""
    plant = random_plant(rng, log_uniform(rng, 5, 30))
    noise = abs(plant.gain) * log_uniform(rng, 0.02, 0.1)
    size, lag = noise * log_uniform(rng, 0.5, 2) * (disturbance != "none"), plant.lags[0]
    if disturbance == "drift":
        return Rig(plant, np.eye(1), np.ones(1), np.full(1, size / lag**0.5), noise)
    A, C, late, early, _ = plant.sampled()
    entry = late + early
    if disturbance == "slow noise":
        A, C, entry = np.exp(-1 / (lag * rng.uniform(0.5, 3, (1, 1)))), np.ones(1), np.ones(1)
    return Rig(
        plant, A, C, entry * size / np.sqrt(C @ linalg.solve_discrete_lyapunov(A, np.outer(entry, entry)) @ C), noise
    )


def thinned(rng, run, pattern):
    """The run with only some of its readings: a share of them, or one in so many rows."""
    share = READINGS[pattern]
    is_read = rng.random(len(run)) < share if share <= 1 else np.arange(len(run)) % share == 0
    return cd.Trajectory(outputs=np.where(is_read, run.outputs[:, 0], np.nan), inputs=run.inputs)


def fitted_rig(disturbance, seed, lags=100):
    """A rig, the default fit of a test that lasts so many of its `lags`, and the generator to go on with."""
    rng = np.random.default_rng([DISTURBANCES.index(disturbance), seed])
    rig = random_rig(rng, disturbance)
    return rig, cd.fit(rig.log(rng, int(lags * rig.lag))[0]), rng


def outcome(rig, result, rng, pattern):
    """The share of true outputs that the intervals hold, and the error over the best one, after five lags."""
    run, truth, response = rig.log(rng, int(100 * rig.lag))
    run, later = thinned(rng, run, pattern), slice(int(5 * rig.lag), None)
    found, best = cd.observer(result).run(run).outputs, rig.best(run.outputs[:, 0], response)
    held = (found.low[:, 0] <= truth) & (truth <= found.high[:, 0])
    own, least = (np.sqrt(np.mean((values - truth)[later] ** 2)) for values in (found.value[:, 0], best))
    return held[later].mean(), own / least if least else np.nan


def followed(rig, result, rng, factor=1.4):
    """The tracked gain's error 30 lags after a jump, and the share of rows in which its interval holds the truth.

    Last comes the error of least squares that knows the plant, the noise and the time of the jump.
    """
    jump, rows = int(30 * rig.lag), int(60 * rig.lag)
    gains = np.where(np.arange(rows) < jump, 1, factor)
    run, _, response = rig.log(rng, rows, gains=gains)
    found, truth = cd.observer(result, track=["gain"]).run(run).parameters["gain"], rig.plant.gain * gains
    share = rig.plant.simulate((run.drive[:, 0] - INPUT_LEVEL) * gains * (np.arange(rows) >= jump))
    best = rig.best_gain(run.outputs[:, 0] - response + share, share)
    return abs(found.value[-1] / truth[-1] - 1), np.mean((found.low <= truth) & (truth <= found.high)), abs(best - 1)
