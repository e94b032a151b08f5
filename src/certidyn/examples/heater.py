"""A simulated heater whose two states are both measured."""

import numpy as np

from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate

# A heater (%) warms a plate, which warms a block (degrees Celsius), in a room at 21 degrees.
HEATER = LinearSystem.from_continuous(
    [[-0.07, 0.03], [0.015, -0.025]], [0.03, 0], offset=[0.84, 0.21], dt=2, noise_cov=[0.05**2, 0.03**2]
)


def heater_log() -> str:
    """An hour of random steps of the heater, as CSV."""
    rng = np.random.default_rng(0)
    run = simulate(HEATER, 1800, np.repeat(10 * rng.integers(0, 11, 90), 20), initial=21, rng=rng)
    lines = [
        f"{t:g},{u:g},{x[0]:.3f},{x[1]:.3f}" for t, (u,), x in zip(run.time, run.drive[:-1], run.measured, strict=False)
    ]
    return "\n".join(["# Simulated data, not a measurement", "time (s),heater,plate,block", *lines, ""])
