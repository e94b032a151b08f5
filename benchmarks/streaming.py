"""Time, memory and false alarms of streamed fits. The files go to a temporary folder: `large` needs 6 GB there."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
from plants import error, random_plant, white_run
from tables import print_table, run_studies

import certidyn as cd
from certidyn.io.logs.scan import scan

PLANT = random_plant(np.random.default_rng(0), 4, 2)
STATES = {"states": ["x0", "x1", "x2", "x3"], "inputs": ["u0", "u1"]}
OUTPUTS = {"outputs": ["x0", "x1"], "inputs": ["u0", "u1"]}
FAMILIES = {
    "Linear": (cd.Linear(), STATES),
    "ARX(2, 2, 1)": (cd.ARX(2, 2, 1), OUTPUTS),
    "Bilinear": (cd.Bilinear(), STATES),
    "Jump, 2 modes": (cd.Jump(modes=2), STATES | {"mode": "mode"}),
    "Features, degree 2": (cd.Features(degree=2), STATES),
    "NARX(1, 1, 1), degree 2": (cd.NARX(1, 1, 1, degree=2), OUTPUTS),
}
PART = 2_000_000
READ_ROWS = 4 * 122_880  # four of DuckDB's row groups


def write(path, rows, seed=0, modes=False):
    """One long run of the plant, simulated and stored part by part."""
    rng, state = np.random.default_rng(seed), 0.0
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        for number, first in enumerate(range(0, rows, PART)):
            run = white_run(PLANT, min(PART, rows - first), rng, initial=state)
            state, columns = run.states[-1], np.hstack([run.states[:-1], run.inputs]).T.copy()
            part = dict(zip(run.names + run.input_names, columns, strict=True))
            db.register("part", part | ({"mode": rng.integers(2, size=len(run.inputs))} if modes else {}))
            db.table("part").write_parquet(f"{folder}/{number:04}.parquet")
        db.execute(f"COPY (FROM '{folder}/*.parquet') TO '{path}'")
    return path


def read_alone(path):
    """Bring every value of a Parquet file into NumPy, in bounded memory, and do nothing with it."""
    with duckdb.connect(config={"enable_external_file_cache": False}) as db:
        db.execute("SET parquet_metadata_cache = true")
        (rows,) = db.execute(f"SELECT count(*) FROM '{path}'").fetchone()
        for first in range(0, rows, READ_ROWS):
            rule = f"file_row_number >= {first} AND file_row_number < {first + READ_ROWS}"
            db.execute(f"FROM '{path}' WHERE {rule}").fetchnumpy()


def decode_alone(path):
    """Sum every column inside DuckDB, so that no value leaves it."""
    with duckdb.connect(config={"enable_external_file_cache": False}) as db:
        db.execute("SET enable_progress_bar = false")
        db.execute(f"SELECT sum(COLUMNS(*)) FROM '{path}'").fetchall()


def fit(path, family="Linear"):
    structure, columns = FAMILIES[family]
    result = cd.fit(scan(path, progress=False, **columns), structure)
    str(result)
    return result


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _measure(small, path, repeats):
    fit(small)
    times = np.min([[seconds(work, path) for work in (fit, read_alone, decode_alone)] for _ in range(repeats)], axis=0)
    result = fit(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return *times, peak, result.certificate, error(result.system, PLANT)


def measure(small, path, repeats=3):
    """One row of the table, from a fresh process whose peak memory is that of the fits."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        fitting, reading, decoding, peak, certificate, wrong = process.submit(_measure, small, path, repeats).result()
    bound = f"{certificate.grade}, {certificate.radius:.2g}"
    times = (f"{value:.2f}" for value in (fitting, reading, fitting / reading, decoding))
    return *times, f"{peak:.0f}", bound, f"{wrong:.2g}"


def large():
    header = ["rows", "fit, s", "reading, s", "ratio", "DuckDB's sum, s", "peak, MB", "bound", "error"]
    with tempfile.TemporaryDirectory() as folder:
        small = write(Path(folder) / "small.parquet", 2_000_000)
        rows = ((f"{n:,}", *measure(small, write(Path(folder) / "log.parquet", n))) for n in (10**7, 10**8))
        print_table("Linear, 4 states and 2 inputs, from one Parquet file", header, rows)


def scaling():
    with tempfile.TemporaryDirectory() as folder:
        paths = [write(Path(folder) / f"{rows}.parquet", rows, modes=True) for rows in (2_000_000, 20_000_000)]

        def row(family):
            short, long = np.min([[seconds(fit, path, family) for path in paths] for _ in range(2)], axis=0)
            return family, f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"

        print_table("Ten times the rows", ["model", "2 million, s", "20 million, s", "ratio"], map(row, FAMILIES))


def _graded(files, rng):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            run = white_run(PLANT, 30_000 // files, rng)
            table = np.hstack([run.states[:-1], run.inputs]).T.copy()
            with duckdb.connect() as db:
                db.register("part", dict(zip(run.names + run.input_names, table, strict=True)))
                db.table("part").write_parquet(f"{folder}/{number}.parquet")
        logs = scan(f"{folder}/*", chunk_rows=2500, **STATES), cd.read(f"{folder}/*", **STATES)
        results = [cd.fit(log, cd.Linear()) for log in logs]
    return [(r.certificate.grade == "proven", error(r.system, PLANT) > r.certificate.radius) for r in results]


def false_alarms(runs=200):
    def row(files):
        proven, missed = np.mean(cd.monte_carlo(partial(_graded, files), runs, rng=files), axis=0).T
        return files, *(f"{share:.1%}" for share in (*proven, *missed))

    header = ["files", "proven, streamed", "proven, loaded", "missed, streamed", "missed, loaded"]
    print_table(f"{runs} logs of 30,000 rows, streamed 2,500 rows at a time", header, map(row, (1, 10)))


if __name__ == "__main__":
    run_studies(large, scaling, false_alarms)
