"""Speed and limits of the reader, and what fits make of logs at two rates. It needs 1 GB of temporary space."""

import gzip
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from tables import print_table, run_studies

import certidyn as cd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from format_writers import FORMATS
from ordinary_plants import log_uniform, random_input, random_plant

ROWS = 1_000_000


def through_duckdb(path):
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        return db.execute(f"SELECT {'t, rig.u, rig.y' if path.suffix == '.jsonl' else '*'} FROM '{path}'").fetchnumpy()


def through_zipfile(path):
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        return through_duckdb(Path(archive.extract(archive.namelist()[0], folder)))


def through_h5py(path):
    import h5py

    with h5py.File(path) as file:
        return [dataset[()] for dataset in file["rig"].values()]


def through_pyulog(path):
    from pyulog import ULog

    return ULog(str(path)).get_dataset("rig").data


def through_asammdf(path):
    from asammdf import MDF

    with MDF(path) as file:
        return file.select(["u", "y"])


def through_nptdms(path):
    from nptdms import TdmsFile

    group = TdmsFile.read(path)["rig"]
    return group["u"][:], group["y"][:], group["y"].time_track()


def through_rosbags(path):
    from rosbags.highlevel import AnyReader

    with AnyReader([path]) as bag:
        messages = (bag.deserialize(data, connection.msgtype) for connection, _, data in bag.messages())
        return np.array([(m.header.stamp.sec, m.header.stamp.nanosec, m.vector.x, m.vector.y) for m in messages])


ALONE = {
    "zipped CSV": through_zipfile,
    "NPY": np.load,
    **dict.fromkeys(("HDF5", "MAT 7.3"), through_h5py),
    "ULog": through_pyulog,
    "MDF": through_asammdf,
    "TDMS": through_nptdms,
    **dict.fromkeys(("ROS 1 bag", "ROS 2 bag", "MCAP"), through_rosbags),
}


def least_times(*calls):
    """The least processor time of each call, over rounds that take about three seconds in all."""
    times = []
    while len(times) < 9 and np.sum(times) < 3:
        times.append([])
        for call in calls:
            start = time.process_time()
            call()
            times[-1].append(time.process_time() - start)
    return np.min(times, axis=0)


def speed(names=tuple(FORMATS)):
    t, (u, y) = np.arange(ROWS) / 1000, np.random.default_rng(0).standard_normal((2, ROWS)).round(6)

    def row(name):
        write, options = FORMATS[name]
        with tempfile.TemporaryDirectory() as folder:
            path = write(Path(folder), t, u, y)
            alone, own = least_times(lambda: ALONE.get(name, through_duckdb)(path), lambda: cd.read(path, **options))
        return name, f"{1000 * alone:,.0f}", f"{1000 * own:,.0f}", f"{own / alone:.1f}"

    header = ["Format", "Library alone, ms", "`read`, ms", "Ratio"]
    print_table("A million rows of time, input and output", header, map(row, names))


REFUSAL = """
import json, pathlib, sys, time, certidyn as cd
start = time.process_time()
try:
    cd.read(sys.argv[1], outputs="y")
except cd.InputError as error:
    status = pathlib.Path("/proc/self/status").read_text()
    print(json.dumps([time.process_time() - start, int(status.split("VmHWM:")[1].split()[0]), str(error)]))
"""


def expansion():
    block = b"0\n" * 5_000_000

    def rows(folder):
        (folder / "a.csv.gz").write_bytes(gzip.compress(b"y\n") + gzip.compress(block) * 1000)
        with (
            zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open("a.csv", "w") as file,
        ):
            file.writelines([b"y\n"] + [block] * 100)
        for name, size in (("a.csv.gz", 10), ("a.zip", 1)):
            done = subprocess.run([sys.executable, "-c", REFUSAL, folder / name], capture_output=True, check=True)
            seconds, memory, message = json.loads(done.stdout)
            assert "limit for a compressed file" in message
            yield name, f"{size} GB", f"{seconds:.1f} s", f"{memory / 1000:.0f} MB"

    with tempfile.TemporaryDirectory() as folder:
        print_table("Files that expand too far", ["File", "Holds", "Refused after", "Peak memory"], rows(Path(folder)))


def two_rate_log(seed, jitter):
    """An ordinary plant with its input logged at 100 Hz, and its output as a whole and at about 10 Hz."""
    rng = np.random.default_rng(seed)
    plant = random_plant(rng, slowest=log_uniform(rng, 50, 300))
    rows = int(plant.dominant_lag * rng.uniform(15, 40))
    u = random_input(rng, rng.choice(["binary", "steps"]), rows, plant.dominant_lag)
    clean = plant.simulate(u)
    y = clean + log_uniform(rng, 0.01, 0.1) * np.ptp(clean) * rng.standard_normal(rows)
    readings = np.arange(5, rows - 5, 10)
    readings += rng.integers(-jitter, jitter + 1, len(readings))
    full = pl.DataFrame({"t": np.arange(rows) / 100, "u": u, "y": y})
    return plant, full, full.with_columns(y=np.where(np.isin(np.arange(rows), readings), y, np.nan))


def two_rates(seeds=range(1000, 1100)):
    def gain(runs):
        interval = cd.fit(runs).gain
        return interval.value.item(), interval.low.item(), interval.high.item()

    def row(name, jitter):
        outcomes = []
        for seed in seeds:
            plant, full, sparse = two_rate_log(seed, jitter)
            if seed not in of_full:
                of_full[seed] = gain(cd.read(full, outputs="y", inputs="u", time="t"))
            runs = cd.read(sparse, outputs="y", inputs="u", time="t", resample=True)
            (_, low, high), (value, *ends) = gain(runs), of_full[seed]
            outcomes.append((low <= plant.gain <= high, low <= value <= high, (high - low) / np.ptp(ends)))
        holds_truth, holds_full, widths = np.transpose(outcomes)
        return name, f"{holds_truth.mean():.0%}", f"{holds_full.mean():.0%}", f"{np.nanmedian(widths):.1f}"

    of_full = {}
    cases = ("Even readings", 0), ("Readings up to 30 ms off", 3)
    header = ["Output at 10 Hz", "Holds the true gain", "Holds the full log's gain", "Width against the full log"]
    print_table(f"The 95% interval of the default fit, {len(seeds)} plants", header, (row(*case) for case in cases))


if __name__ == "__main__":
    run_studies(speed, expansion, two_rates)
