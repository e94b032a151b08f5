"""Simulated plants and error measures that the studies share."""

import time
import tracemalloc

import numpy as np

import certidyn as cd


def random_plant(rng, states, inputs, radius=None, noise_cov=1.0):
    """Gaussian A and B, with A scaled to a spectral radius that is drawn from 0.8 to 0.95 unless given."""
    A = rng.standard_normal((states, states))
    A *= (radius or rng.uniform(0.8, 0.95)) / np.abs(np.linalg.eigvals(A)).max()
    return cd.LinearSystem(A, rng.standard_normal((states, inputs)), noise_cov=noise_cov)


def white_run(plant, steps, rng, **options):
    """A run under a white input of unit variance."""
    return cd.simulate(plant, steps, rng.standard_normal((steps, plant.input_size)), rng=rng, **options)


def error(system, plant):
    """The spectral norm of the error in [A B]."""
    return np.linalg.norm(np.hstack([system.A - plant.A, system.B - plant.B]), 2)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def best(calls, repeats):
    """The least time of each call."""
    times = np.empty((repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[index]()
        times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0)


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f}"
