"""A PID controller on a true plant of `ordinary_plants`, by polynomials and plain filtering. It uses no certidyn."""

import numpy as np
from scipy import optimize, signal


class TrueLoop:
    """Settings are kp, ti, td and the times of the derivative's and the measurement's filter, in samples."""

    def __init__(self, plant):
        A, C, late, early, self.delay = plant.sampled()
        self.plant, self.scale = plant, plant.dead_time + sum(map(abs, plant.lags + plant.swing[:1])) + 1
        self.frequencies = np.geomspace(1e-3 / self.scale, np.pi, 3000)
        self.unstable = sum(lag < 0 for lag in plant.lags) + plant.integrates / 2

        def response(frequencies):
            z = np.exp(1j * frequencies)[:, None]
            states = np.linalg.solve(z[..., None] * np.eye(len(A)) - A, (late + early / z)[..., None])[..., 0]
            return states @ C * np.exp(-1j * frequencies * self.delay)

        size = 2 ** int(np.ceil(np.log2(60 * self.scale)))
        self.even = np.maximum(np.linspace(0, np.pi, size // 2 + 1), 1e-9)
        self.response, self.even_response = response(self.frequencies), response(self.even)

    def peak(self, kp, *times):
        """Infinite if Nyquist's test finds the loop unstable."""
        difference = 1 + self.response * controller_response(self.frequencies, kp, *times)
        phase = np.unwrap(np.angle(difference))
        is_stable = abs((phase[-1] - phase[0]) / np.pi - self.unstable - 0.5) < 0.75
        is_stable &= kp * self.plant.gain * np.sign(np.prod(self.plant.lags)) > 0
        return 1 / np.abs(difference).min() if is_stable else np.inf

    def load_error(self, kp, *times):
        passed = self.even_response / (1 + self.even_response * controller_response(self.even, kp, *times))
        return np.abs(np.fft.irfft(passed / (1 - np.exp(-1j * self.even)))).sum()

    def best_pi(self, peak):
        """The least load error of any PI controller within the peak; infinite if there is none."""
        sign = np.sign(self.plant.gain * np.prod(self.plant.lags))

        def cost(point):
            kp, ti = sign * np.exp(point[0]), np.exp(point[1])
            own = self.peak(kp, ti)
            return 1e3 if np.isinf(own) else np.log(self.load_error(kp, ti)) + 5 * max(own - peak, 0)

        unit = np.abs(self.response[np.searchsorted(self.frequencies, 1 / self.scale)])
        grid = [
            (np.log(k / unit), np.log(t * self.scale))
            for k in np.geomspace(0.01, 60, 20)
            for t in (0.03, 0.1, 0.3, 0.5, 1, 2, 5)
        ]
        found = min(grid, key=cost)
        for _ in range(2):
            simplex = np.array(found) + np.array([[0, 0], [0.2, 0], [0, 0.2]])
            options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-4}
            found = optimize.minimize(cost, found, method="Nelder-Mead", options=options).x
        kp, ti = sign * np.exp(found[0]), np.exp(found[1])
        return self.load_error(kp, ti) if self.peak(kp, ti) < peak + 0.01 else np.inf

    def simc_error(self, peak):
        """The load error of SIMC's PI by the half rule, with the closed loop's time set to give this peak."""
        first, second, *others = sorted(self.plant.lags, reverse=True)
        lag, delay = first + second / 2, self.plant.dead_time + second / 2 + sum(others) + 0.5

        def rule(time):
            return lag / (self.plant.gain * (time + delay)), min(lag, 4 * (time + delay))

        time = optimize.brentq(lambda time: min(self.peak(*rule(time)), 99) - peak, -0.9 * delay, 30 * delay)
        return self.load_error(*rule(time))


def settings(tuned):
    return tuned.kp, tuned.ti, tuned.td, tuned.filter_time, tuned.measurement_filter


def true_peak(test, controller):
    """The peak sensitivity of a controller, as it runs, on a plant of `awkward_plants`; infinite if it is unstable."""
    (frequencies, plant), own = test.response(), controller.as_system()
    A, B, C, D = own.A, own.B[:, :1], own.C, own.D[:, :1]
    # The loop is stable if its characteristic polynomial in 1 / z does not turn about zero.
    below, above = (np.fft.rfft(np.poly(one), 2 * len(frequencies))[1:] for one in (A, A - B @ C))
    closed = below - (above - below + D.item() * below) * plant
    phase = np.unwrap(np.angle(closed))
    return float(np.abs(below / closed).max()) if max(abs(phase[0]), abs(phase[-1])) < 2 else np.inf


def controller_response(frequencies, kp, ti, td=0.0, filter_time=0.0, smoothing=0.0):
    """By the trapezoidal rule."""
    numerator = kp * np.polyadd(np.convolve([ti, 1], [filter_time, 1]), [ti * td, 0, 0])
    denominator = np.convolve(np.convolve([ti, 0], [filter_time, 1]), [smoothing, 1])
    return signal.freqs(numerator, denominator, 2 * np.tan(frequencies / 2))[1]
