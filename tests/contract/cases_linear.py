"""Contract cases. Each cases_*.py here maps names to a structure and a function from a seed to a run."""

import numpy as np
from support import SECOND_ORDER, white_run

import certidyn as cd

INNOVATION = cd.LinearSystem([[1.2, 1], [-0.4, 0]], [1, 0.5], [1, 0], K=[1.2, -0.4], noise_cov=0.01)

CASES = {
    "linear": (cd.Linear(), lambda seed: white_run(SECOND_ORDER, 800, seed)),
    "linear, known entries": (
        cd.Linear(A=[[np.nan, np.nan], [0, np.nan]], B=[0, np.nan], offset=False),
        lambda seed: white_run(SECOND_ORDER, 800, seed),
    ),
    "arx": (cd.ARX(2, 2, 1), lambda seed: white_run(INNOVATION, 800, seed)),
    "arx, chosen lags": (cd.ARX(), lambda seed: white_run(INNOVATION, 800, seed)),
}
