"""Plants whose loops interact, one noisy test of each, and how PID loops do on them. Only the logs use certidyn."""

import numpy as np
from ordinary_plants import Plant, log_uniform, random_input
from pid_reference import TrueLoop, controller_response

import certidyn as cd

COLUMN = [
    [Plant(12.8, 1, (16.7,)), Plant(-18.9, 3, (21.0,))],
    [Plant(6.6, 7, (10.9,)), Plant(-19.4, 3, (14.4,))],
]  # Wood and Berry's, in minutes


def random_square(rng, size):
    """Each output has an input of its own, in a random place, and the others have up to 80% of that one's gain."""
    rows = []
    for own in rng.permutation(size):
        gain, scale, row = log_uniform(rng, 0.5, 2), log_uniform(rng, 8, 25), []
        for input in range(size):
            lag, share = scale * log_uniform(rng, 0.6, 1.6), 1 if input == own else rng.uniform(0.1, 0.8)
            lags = (lag, lag * rng.uniform(0.1, 0.5))[: rng.integers(1, 3)]
            row.append(Plant(rng.choice([-1, 1]) * gain * share, lag * rng.uniform(0.05, 0.5), lags))
        rows.append(row)
    return rows


def noisy_test(plants, rng, rows=1200, noise=0.1):
    """All inputs move at once. The noise is a share of each output's spread."""
    inputs = np.column_stack([random_input(rng, "binary", rows, 30) for _ in plants])
    outputs = np.column_stack([sum(map(Plant.simulate, row, inputs.T)) for row in plants])
    outputs += noise * outputs.std(axis=0) * rng.standard_normal(outputs.shape)
    return cd.Trajectory(outputs=outputs, inputs=inputs, time_unit="min")


class TrueLoops:
    """Output k is held by `inputs[k]`. Settings have a row for each output, as for `TrueLoop`."""

    def __init__(self, plants, inputs):
        self.plants = [[row[input] for input in inputs] for row in plants]
        self.frequencies = np.geomspace(1e-6, np.pi, 1200)
        self.even = np.maximum(np.linspace(0, np.pi, 4097), 1e-9)
        self.response, self.even_response = self._response(self.frequencies), self._response(self.even)

    def _response(self, frequencies):
        pulses = np.array([[np.diff(plant.step_response(600), prepend=0) for plant in row] for row in self.plants])
        return np.moveaxis(np.polynomial.polynomial.polyval(np.exp(-1j * frequencies), np.moveaxis(pulses, 2, 0)), 2, 0)

    def _difference(self, response, frequencies, settings):
        laws = np.column_stack([controller_response(frequencies, *one) for one in settings])
        return np.eye(len(settings)) + response * laws[:, None, :]

    def sensitivity(self, settings):
        """At the outputs, or None if Nyquist's test finds the loops unstable."""
        difference = self._difference(self.response, self.frequencies, settings)
        phase = np.unwrap(np.angle(np.linalg.det(difference) * (1 - np.exp(-1j * self.frequencies)) ** len(settings)))
        return np.linalg.inv(difference) if max(abs(phase[0]), abs(phase[-1])) < 1.5 else None

    def peak(self, settings, units):
        """The largest singular value of the sensitivity at the inputs, or at the outputs in these units."""
        if (own := self.sensitivity(settings)) is None:
            return np.inf
        laws = np.column_stack([controller_response(self.frequencies, *one) for one in settings])
        both = [own * units / units[:, None], own * laws[:, :, None] / laws[:, None, :]]
        return np.linalg.norm(both, 2, axis=(2, 3)).max()

    def load_errors(self, settings):
        """Each output's summed absolute error after a unit load on each input in turn."""
        passed = np.linalg.solve(self._difference(self.even_response, self.even, settings), self.even_response)
        return np.abs(np.fft.irfft(passed / (1 - np.exp(-1j * self.even))[:, None, None], axis=0)).sum(axis=(0, 2))

    def detuned(self, is_safe):
        """Ziegler and Nichols' PI settings, with gains divided and times multiplied by the least safe factor."""
        rules = []
        for index, row in enumerate(self.plants):
            sign = np.sign(row[index].gain)
            own = sign * self.response[:, index, index]
            at = np.argmax(np.unwrap(np.angle(own)) <= -np.pi)
            rules.append((sign / abs(own[at]) / 2.2, 2 * np.pi / self.frequencies[at] / 1.2))
        unsafe, safe = 1.0, 60.0
        for _ in range(10):
            middle = np.sqrt(unsafe * safe)
            is_enough = is_safe([(kp / middle, ti * middle) for kp, ti in rules])
            unsafe, safe = (unsafe, middle) if is_enough else (middle, safe)
        settings = [(kp / safe, ti * safe) for kp, ti in rules]
        return settings if is_safe(settings) else None

    def is_within_blt(self, settings):
        """Luyben's biggest log modulus is at most 2 dB for each loop."""
        determinant = np.linalg.det(self._difference(self.response, self.frequencies, settings))
        is_low = 20 * np.log10(np.abs(1 - 1 / determinant).max()) <= 2 * len(settings)
        return is_low and self.sensitivity(settings) is not None


def valve_at(opening):
    """The plant of the `valve` example near an opening."""
    return TrueLoop(Plant(np.log(30) / 100 * 30 ** (opening / 100), 0, (5.0,)))


def valve_log(rng):
    """Another test like that of the example."""
    opening = rng.uniform(10, 90, 50).repeat(15)
    flow = 5 + Plant(1.0, 0, (5.0,)).simulate(30 ** (opening / 100) - 5) + 0.1 * rng.standard_normal(len(opening))
    return cd.Trajectory(outputs=flow, inputs=opening, names=["flow"], input_names=["opening"], time_unit="s")
