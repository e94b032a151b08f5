"""The error and the time of a fit on the logs of real rigs, beside SIPPY's N4SID with its order chosen by AIC.

Run as `python benchmarks/rigs.py [default|statespace|nonlinear]...`. It needs SIPPY (sippy_unipi).
"""

import contextlib
import io
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from measured_logs import daisy_logs, overall, rig_logs

DATA = Path(__file__).parents[2] / "shared" / "data"
STRUCTURES = {"default": None, "statespace": cd.StateSpace(), "nonlinear": cd.NonlinearStateSpace(seconds=3)}


def peer_seconds(run):
    from sippy_unipi import system_identification

    outputs, inputs = (((one - one.mean(axis=0)) / one.std(axis=0)).T.copy() for one in (run.outputs, run.inputs))
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        system_identification(outputs, inputs, "N4SID", IC="AIC", SS_orders=[1, 12])
    return time.perf_counter() - start


def trial(log, structure):
    """The error, the seconds of the fit with its verdict over the peer's, and whether it is usable."""
    start = time.perf_counter()
    result = cd.fit(log.training, structure)
    usable, seconds = result.verdict.usable, time.perf_counter() - start
    return log.error(result.simulate(log.run)), seconds / peer_seconds(log.training), usable


def rows(way):
    for name, logs in (("rigs", list(rig_logs(DATA))), ("DaISy", list(daisy_logs(DATA)))):
        trial(logs[0], STRUCTURES[way])  # which loads the compiled loops
        errors, times, usable = np.array([trial(log, STRUCTURES[way]) for log in logs]).T
        worse = np.sum(errors > 1.25 * np.array([log.peer for log in logs]))
        figures = (
            f"{overall(logs, errors):.3f}",
            worse,
            int(usable.sum()),
            f"{np.median(times):.1f}",
            f"{times.max():.0f}",
        )
        yield [way, name, len(logs), *figures]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = ["fit", "data", "logs", "error over SIPPY's", "a quarter worse", "usable", "median time ratio", "largest"]
    print_table("Real rigs", header, (row for way in sys.argv[1:] or STRUCTURES for row in rows(way)))
