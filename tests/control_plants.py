"""Plants and logs that the tests of controllers share."""

import functools

import numpy as np
from ordinary_plants import Plant, random_input
from scipy import signal

import certidyn as cd

VALVE, FEED = Plant(2.0, 3.4, (20.0, 5.0)), Plant(-0.7, 9.2, (12.0,))


def system_of(plant, dt=1.0, **options):
    A, B, C, _ = signal.tf2ss(*plant.polynomials())
    return cd.LinearSystem.from_continuous(A, B, C, dt=dt, delay=plant.dead_time, **options)


def fed_system(**options):
    """`VALVE` and then `FEED` into one output, which is 80 with them at 40 and 10."""
    A, B, C = [[-1 / 20, 0, 0], [1 / 5, -1 / 5, 0], [0, 0, -1 / 12]], [[2 / 20, 0], [0, 0], [0, -0.7 / 12]], [0, 1, 1]
    return cd.LinearSystem.from_continuous(A, B, C, dt=1, delay=[3.4, 9.2], output_offset=7, **options)


@functools.cache
def fed_fit(names=("level", "valve", "feed")):
    rng = np.random.default_rng(0)
    valve, feed = (random_input(rng, "binary", 900, 40) for _ in range(2))
    level = 80 + VALVE.simulate(valve) + FEED.simulate(feed) + 0.02 * rng.standard_normal(900)
    run = cd.Trajectory(
        outputs=level,
        inputs=40 + valve,
        disturbances=10 + feed,
        names=names[:1],
        input_names=names[1:2],
        disturbance_names=names[2:],
        time_unit="s",
    )
    return cd.fit(run, cd.TransferFunction())
