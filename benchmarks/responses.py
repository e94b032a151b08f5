"""How well a linear fit reports modes, and a state-space fit with a drift its gain.

python benchmarks/responses.py [modes] [drift] [--runs N] [--first SEED]
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ordinary_plants import experiment
from resonant_plants import BAND, EXCITATIONS, shaken

STRUCTURES = {
    "one sensor": {},
    "three sensors": {"outputs": 3},
    "gusts half as strong as the force": {"gusts": 0.5},
    "a dead time of 30 ms": {"delay": 12},
}


def modes(seeds):
    for name, settings in STRUCTURES.items():
        for band in (BAND, None):
            errors, covered, start = [], [], time.process_time()
            for seed in seeds:
                truth = shaken(seed, EXCITATIONS[seed % len(EXCITATIONS)], **settings)
                found = cd.fit(truth.run, cd.StateSpace(), band=band).modes
                if len(found) == 6:
                    errors.append(np.abs(found.frequency.value / truth.frequency - 1).max())
                    pairs = (found.frequency, truth.frequency), (found.damping, truth.damping)
                    covered.append([np.mean((own.low < true) & (true < own.high)) for own, true in pairs])
            seconds = (time.process_time() - start) / len(seeds)
            frequency, damping = np.mean(covered, axis=0)
            found = f"{np.sum(np.array(errors) < 0.01)} of {len(seeds)}"
            shares = f"{max(errors):.2%}", f"{frequency:.0%}", f"{damping:.0%}"
            yield name, "stated" if band else "found", found, *shares, f"{seconds:.1f}"


def drift(seeds):
    for structure in (cd.StateSpace(), cd.StateSpace(drift=True)):
        rows = []
        for seed in seeds:
            truth = experiment("drift", seed)
            result, late = cd.fit(truth.run, structure), truth.plants[0][0].dead_time
            gain, dead_time = result.gain, result.dead_time
            rows.append(
                [
                    gain.low < truth.gain < gain.high,
                    abs(gain.value / truth.gain - 1),
                    dead_time.low <= late <= dead_time.high,
                ]
            )
        covered, errors, timed = np.reshape(rows, (-1, 3)).T
        yield structure.describe(), f"{covered.mean():.0%}", f"{np.median(errors):.1%}", f"{timed.mean():.0%}"


MODES = [
    "Structure",
    "Band",
    "Six within 1%, no others",
    "Worst error",
    "Frequency covered",
    "Damping covered",
    "Seconds",
]
TABLES = {
    "modes": (modes, "Six lightly damped modes", MODES),
    "drift": (drift, "A drifting load", ["Structure", "Gain covered", "Median error", "Dead time covered"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["modes", "drift"])
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--first", type=int, default=1000)
    arguments = parser.parse_args()
    for part in arguments.parts:
        study, title, header = TABLES[part]
        print_table(title, header, study(range(arguments.first, arguments.first + arguments.runs)))
