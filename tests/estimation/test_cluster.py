"""Dask, on a cluster of two worker processes on this machine."""

import os
import socket

import numpy as np
import pytest
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn.estimation.streaming import cluster
from certidyn.experiment.study.monte_carlo import monte_carlo
from certidyn.experiment.study.study import Study
from certidyn.io.logs.scan import scan
from certidyn.io.saved.saving import to_json

distributed = pytest.importorskip("distributed")
COLUMNS = {"states": ["x0", "x1"], "inputs": "u", "chunk_rows": 1000}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def logs(tmp_path_factory, save_run):
    folder = tmp_path_factory.mktemp("logs")
    for number in range(6):
        save_run(folder / f"run{number}.{'csv' if number % 3 else 'parquet'}", white_run(SECOND_ORDER, 3000, number))
    return folder / "run*"


def fatal(marker):
    """A function that ends the worker process that first calls it. Defined here, it travels by value."""
    parent = os.getpid()

    def end():
        if os.getpid() != parent and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)

    return end


def test_a_fit_is_the_same_on_a_cluster(client, logs):
    here = to_json(cd.fit(scan(logs, **COLUMNS), cd.Linear()))
    assert to_json(cd.fit(scan(logs, **COLUMNS), cd.Linear(), client=client)) == here
    assert to_json(cd.fit(scan(logs, **COLUMNS), cd.Linear(), client=client.scheduler.address)) == here


def test_a_study_is_the_same_on_a_cluster(client):
    assert os.getpid() not in monte_carlo(lambda rng: os.getpid(), 4, client=client)
    study = Study(SECOND_ORDER)
    for there, here in zip(
        *(study.coverage(200, 6, rng=1, **how) for how in ({"client": client}, {"workers": 1})), strict=True
    ):
        np.testing.assert_array_equal(there, here)


def test_a_bad_file_is_reported_from_a_worker(client, logs, tmp_path):
    (tmp_path / "bad.csv").write_text("x0,x1,u\n" + "1,2,3\n" * 50 + "1,oops,3\n")
    with pytest.raises(cd.InputError, match=r"bad.csv, line 52 holds 'oops'"):
        cd.fit(scan([logs, tmp_path / "bad.csv"], **COLUMNS), cd.Linear(), client=client)


def test_a_fit_survives_the_loss_of_a_worker(client, logs, tmp_path):
    end, doomed = fatal(tmp_path / "lost"), scan(logs, **COLUMNS)

    class Doomed(type(doomed.parts[4])):
        def windows(self, *cutter):
            for window in super().windows(*cutter):
                yield window
                end()

    doomed.parts[4] = Doomed(**vars(doomed.parts[4]))
    result = cd.fit(doomed, cd.Linear(), client=client)
    assert (tmp_path / "lost").exists()
    assert to_json(result) == to_json(cd.fit(scan(logs, **COLUMNS), cd.Linear()))


def test_a_study_survives_the_loss_of_a_worker(client, tmp_path):
    end = fatal(tmp_path / "lost")

    def trial(rng):
        if (draw := rng.random()) > 0.97:
            end()
        return draw

    outcomes = monte_carlo(trial, 300, rng=5, client=client)
    assert (tmp_path / "lost").exists()
    assert outcomes == monte_carlo(trial, 300, rng=5, workers=1)


def test_bad_clients(logs, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(cd.InputError, match="No Dask scheduler answers"):
            cd.fit(scan(logs, **COLUMNS), client=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(cd.InputError, match="address of a scheduler"):
        cd.fit(scan(logs, **COLUMNS), client=4)
    with pytest.raises(cd.InputError, match="logs from scan"):
        cd.fit(white_run(SECOND_ORDER, 50), client=4)
    with pytest.raises(cd.InputError, match="not both"):
        monte_carlo(lambda rng: 0, 2, workers=2, client=4)
