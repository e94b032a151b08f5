"""What the search for transfer functions loses without each of its stages, priors and constants.

Run as `python benchmarks/ablation.py [RUNS] [FIRST_SEED] [PART...]`. Each part is switched off by patching it here.
"""

import math
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from measured_logs import overall, rig_logs
from ordinary_plants import SITUATIONS, experiment

DATA = Path(__file__).parents[2] / "shared" / "data"
RIGS = ("pt326_nancy__v", "cluj_motor__2", "gas_turbine__20", "torsion", "buck__id", "rc_ladder", "catchment", "ufmg")
SLOW = ("several channels", "several channels, drift", "coupled heaters")  # these get half as many runs


def nothing(*_):
    return 0.0


# The name of each part within certidyn.families.transfer_function, and what stands in for it.
PARTS = {
    "unusual features": ("search.prior.unusual_features", nothing),
    "penalty of a search": ("search.prior.search_penalty", nothing),
    "resonances": ("search.prior.resonances", nothing),
    "slow lags": ("search.prior.slow_lags", nothing),
    "dispersion": ("search.misfit.Misfit.dispersion", 1.0),
    "early end": ("search.walk.PATIENCE", math.inf),
    "moves of near rivals": ("search.walk.FOLLOWED", 1e-9),
    "score test": ("search.descent.PROSPECT", math.inf),
    "one lag for all paths": ("search.stages._try_one_lag", nothing),
    "smooth drift": ("search.stages._try_smooth_drift", nothing),
    "climb under white noise": ("search.stages._climb", nothing),
    "hidden slow mode": ("slow_mode.ODDS", 1e-300),
    "modes of other paths": ("allowances.BORROWED", 1e-9),
    "allowance for bends": ("allowances.MOST_BEND", 0.0),
}


def gains(tests):
    """The estimate and the ends of the interval of every gain, as three rows."""
    found = []
    for test in tests:
        result = cd.fit(test.run, cd.TransferFunction())
        gain = result.slope if test.plants[0][0].integrates else result.gain
        found.append([gain.value.ravel(), gain.low.ravel(), gain.high.ravel()])
    return np.hstack(found)


def table(tests, logs, names):
    truth, limit = (
        np.concatenate(one) for one in zip(*((t.gain.ravel(), t.limit().ravel()) for t in tests), strict=True)
    )
    cd.fit(tests[0].run, cd.TransferFunction())  # which compiles
    whole = None
    for name in ["nothing", *names]:
        target, stand_in = PARTS.get(name, ("search.walk.math", math))
        with (
            patch(f"certidyn.families.transfer_function.{target}", stand_in),
            np.errstate(invalid="ignore", over="ignore"),
        ):
            start = time.process_time()
            value, low, high = found = gains(tests)
            errors = [log.error(cd.fit(log.training, cd.TransferFunction()).simulate(log.run)) for log in logs]
            whole = found if whole is None else whole
            covers, misses = (low <= truth) & (truth <= high), np.abs(value - truth)
            yield [
                name,
                f"{100 * covers.mean():.1f}",
                np.sum(~covers & (truth != 0) & ~(misses <= 0.1 * np.abs(truth))),
                np.sum(~np.isfinite(high - low)),
                f"{np.nanmedian(np.nan_to_num(high - low, nan=np.inf) / (2 * 1.96 * limit)):.2f}",
                f"{np.nanmedian(misses / (0.6745 * limit)):.2f}",
                np.sum(np.abs(value - whole[0]) > (whole[2] - whole[1]) / 4),
                f"{overall(logs, errors):.2f}" if logs else "",
                f"{time.process_time() - start:.1f}",
            ]


if __name__ == "__main__":
    runs, first = map(int, (*sys.argv[1:3], *[2, 1000][len(sys.argv[1:3]) :]))
    tests = [experiment(name, first + run) for name in SITUATIONS for run in range(runs // (1 + (name in SLOW)))]
    logs = list(rig_logs(DATA, RIGS)) if DATA.exists() else []
    header = ["without", "covered", "wrong", "unbounded", "width", "error", "moved", "rigs", "s"]
    print_table("The search for transfer functions", header, table(tests, logs, sys.argv[3:] or PARTS))
