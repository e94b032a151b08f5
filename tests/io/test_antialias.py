import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import run_cli

import certidyn as cd

TIME = np.arange(3000)


def tone(share, factor=10):
    """A sinusoid at a share of the Nyquist frequency that decimation leaves."""
    return np.sin(np.pi * share * TIME / factor + 0.3)


@pytest.mark.parametrize("share", [1.12, 1.5, 2.7, 8.3])
def test_the_filter_stops_what_an_average_lets_fold(share):
    run = cd.Trajectory(outputs=tone(share))
    assert np.abs(run.decimate(10, antialias=True).measured).max() < 1e-3
    assert np.abs(run.decimate(10).measured).max() > 0.04


@pytest.mark.parametrize("share", [0, 0.3, 0.7])
def test_the_filter_passes_slow_signals_on_time(share):
    slow = cd.Trajectory(outputs=tone(share), inputs=TIME[:-1], modes=TIME // 10).decimate(10, antialias=True)
    middles = slow.time + 4.5
    assert_allclose(slow.measured[:, 0], np.sin(np.pi * share * middles / 10 + 0.3), atol=2e-3)
    assert_allclose(slow.inputs[:, 0], middles[:-1])
    assert_allclose(10 * slow.modes, slow.time)


def test_a_log_is_filtered_alike_whole_in_pieces_and_by_the_command(tmp_path, capsys):
    rng, path = np.random.default_rng(0), tmp_path / "log.csv"
    run = cd.simulate(cd.LinearSystem(0.95, 0.1, 1, sensor_cov=1e-4), 3000, rng.standard_normal(3000), rng=rng)
    table = np.column_stack([TIME, run.measured[:, 0] + tone(1.5, 4), run.inputs])
    np.savetxt(path, np.delete(table, np.r_[1500:1520, 1530:1551], axis=0), delimiter=",", header="t,y,u", comments="")
    options = {"outputs": "y", "inputs": "u", "time": "t", "decimate": 4, "antialias": True}
    runs = cd.read(path, **options)
    expected = cd.Trajectory(outputs=table[:1500, 1]).decimate(4, antialias=True)
    assert [len(one) for one in runs] == [355, 342]
    assert_allclose([*runs[0].measured[:, 0], runs[0].start], [*expected.measured[:, 0], expected.start])
    whole, streamed = (cd.fit(data, cd.ARX(2, 2, 0)) for data in (runs, cd.scan(path, chunk_rows=130, **options)))
    assert_allclose(streamed.certificate.estimate, whole.certificate.estimate)
    words = [
        "--outputs",
        "y",
        "--inputs",
        "u",
        "--time",
        "t",
        "--decimate",
        "4",
        "--antialias",
        "--model",
        "statespace",
        "--band",
        "0,0.08",
        "--save",
    ]
    code, out, _ = run_cli(capsys, "fit", path, *words, tmp_path / "model.json")
    assert (code, "Fitted band: 0 to 0.08" in out) == (0, True)
    model = cd.load(tmp_path / "model.json")
    assert_allclose(model.gain.value, 2, rtol=0.03)
    assert_allclose(cd.read(path, like=model)[0].measured, runs[0].measured)
