"""Modes from rows, periods and measured responses, beside sdypy-EMA, and on the logs of periodic tests.

python benchmarks/vibration.py [structures] [peer] [large] [rigs] [--runs N] [--first SEED]
"""

import argparse
import contextlib
import io
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.io
from tables import print_table

import certidyn as cd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from resonant_plants import Structure, measured

DATA = Path(__file__).parents[2] / "shared" / "data"
PERIODS = {"flexible_arm": 1024, "two_mass_bench__a": 2500, "two_mass_bench__b": 2500, "pilot_crane": 1016}


def timed(call, *arguments, **options):
    start = time.process_time()
    return call(*arguments, **options), time.process_time() - start


def modes_of(data, **options):
    return cd.fit(data, **options).modes


def structures(every, kinds=("rows", "periods", "response", "hammer", "sensors alone")):
    for kind in kinds:
        seeds = every[:11] if kind == "sensors alone" else every  # which is slow
        covered, errors, seconds, right = [], [], [], 0
        for seed in seeds:
            truth, data = measured(kind, seed)
            result, taken = timed(cd.fit, data, band=truth.band if kind in ("rows", "sensors alone") else None)
            seconds.append(taken)
            if len(found := result.modes) == len(truth.frequency):
                pairs = (found.frequency, truth.frequency), (found.damping, truth.damping)
                covered += list(np.transpose([(own.low < true) & (true < own.high) for own, true in pairs]))
                errors += list(np.abs(found.damping.value / truth.damping - 1))
                right += 1
        shares = [f"{share:.0%}" for share in np.mean(covered, axis=0)]
        yield kind, f"{right} of {len(seeds)}", *shares, f"{np.median(errors):.2%}", f"{np.median(seconds):.2f}"


def by_peer(data, truth):
    """Its poles are picked with the true frequencies, which no user has."""
    from sdypy import EMA

    model = EMA.Model(
        data.response[:, :, 0].T, data.frequencies, lower=truth.band[0], upper=truth.band[1], pol_order_high=60
    )
    model.get_poles(show_progress=False)
    with contextlib.redirect_stderr(io.StringIO()):
        model.select_closest_poles(truth.frequency, f_window=4)
    return np.array(model.nat_xi)


def peer(seeds):
    import sdypy.EMA  # noqa: F401  # which takes long, and is not timed

    errors, seconds = {"certidyn": [], "sdypy-EMA": []}, {"certidyn": [], "sdypy-EMA": []}
    for seed in seeds:
        truth, data = measured("response", seed)
        result, own = timed(cd.fit, data)
        nearest = np.abs(result.modes.frequency.value - truth.frequency[:, None]).argmin(axis=1)
        found = {"certidyn": (result.modes.damping.value[nearest], own), "sdypy-EMA": timed(by_peer, data, truth)}
        for name, (damping, taken) in found.items():
            errors[name] += list(np.abs(damping / truth.damping - 1))
            seconds[name].append(taken)
    for name, own in errors.items():
        times = f"{np.median(seconds[name]):.2f}", f"{np.sum(seconds[name]):.1f}"
        yield name, f"{np.median(own):.2%}", f"{np.quantile(own, 0.9):.2%}", *times


def large(seeds):
    """Fourteen modes between three inputs and outputs, under three realisations of two settled periods."""
    rng = np.random.default_rng(seeds[0])
    truth = Structure.drawn(rng, 14, 3, 3)
    *runs, fresh = (truth.run(truth.multisine(rng, 4096, 3), rng)[4096:] for _ in range(4))
    for band in (truth.band, None):
        result, seconds = timed(cd.fit, runs, cd.StateSpace(28), band=band)
        yield (
            band or "none",
            len(result.modes),
            f"{free_run(result, fresh):.3f}",
            result.verdict.level,
            f"{seconds:.1f}",
        )


def free_run(result, run):
    """The error in the second half of a run, over its spread."""
    errors = (result.simulate(run) - run.outputs)[len(run) // 2 :]
    return np.mean(np.sqrt(np.mean(errors**2, axis=0)) / run.outputs.std(axis=0))


def rig(name, inputs=1):
    table = np.loadtxt(DATA / f"rigs/{name}.csv", delimiter=",", skiprows=1)
    return cd.Trajectory(outputs=table[:, inputs:], inputs=table[:, :inputs])


def rigs(_):
    for name, period in PERIODS.items():
        run = rig(name)
        counts = [len(modes_of(run[: count * period])) for count in range(1, len(run) // period + 1)]
        yield name, "modes in 1, 2, 3 and more periods", ", ".join(map(str, counts))
    test = scipy.io.loadmat(DATA / "formats/hammer_case1.mat")
    rows = cd.Trajectory(outputs=test["Time_chan_2"], inputs=test["Time_chan_1"], dt=1 / 1280)
    for name, data in (("rows", rows), ("response", cd.FrequencyData(test["Freq_domain"], test["Hf_chan_2"]))):
        yield "hammer", f"modes from its {name}, Hz", ", ".join(f"{one:.2f}" for one in modes_of(data).frequency.value)
    run = rig("steel_subframe", 2)
    for band in ((0.02, 0.47), None):
        result, seconds = timed(cd.fit, run[: len(run) // 2], band=band)
        yield (
            "steel_subframe",
            f"free run on the unseen half, band {band}",
            f"{free_run(result, run):.3f} in {seconds:.0f} s",
        )


TABLES = {
    "structures": (
        structures,
        ["Data", "Right count", "Frequency covered", "Damping covered", "Damping error", "Seconds"],
    ),
    "peer": (peer, ["", "Median damping error", "90th percentile", "Median seconds", "Seconds in all"]),
    "large": (large, ["Band", "Modes", "Free-run error", "Verdict", "Seconds"]),
    "rigs": (rigs, ["Log", "Figure", "Value"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(TABLES))
    parser.add_argument("--runs", type=int, default=44)
    parser.add_argument("--first", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cd.fit(measured("response", 0)[1])  # which loads the compiled loops
    for part in arguments.parts:
        study, header = TABLES[part]
        print_table(part.capitalize(), header, study(range(arguments.first, arguments.first + arguments.runs)))
