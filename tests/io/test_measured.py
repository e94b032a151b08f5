"""Public logs, as their users get them."""

import numpy as np
import pytest

from certidyn.io.read import read


def test_air_quality_reads_the_same_three_ways(shared_data):
    names = ["AirQualityUCI.csv", "AirQualityUCI_mac_excel.csv", "AirQualityUCI.xlsx"]
    text, mac, sheet = (
        read(shared_data / "air_quality" / name, outputs="C6H6(GT),T,RH,AH", time="Date,Time", missing=-200)
        for name in names
    )
    assert (text[0].start, text[0].dt, len(text[0]), text[0].missing_rows) == (1078941600, 3600, 9357, 366)
    for a, b, c in zip(text, mac, sheet, strict=True):
        assert np.array_equal(a.time, b.time) and np.array_equal(a.time, c.time)
        assert np.array_equal(a.outputs, b.outputs, equal_nan=True)
        np.testing.assert_allclose(a.outputs, c.outputs, rtol=0, atol=0.0501)


@pytest.mark.parametrize(
    ("name", "lengths", "dt"),
    [
        ("data_no_headers.csv", [600], 1),
        ("data_step_test.csv", [571], 1.0038),
        ("energy_balance_data.txt", [599], 1.0014),
        ("mimo_data.txt", [201], 3.003),
    ],
)
def test_tclab(shared_data, name, lengths, dt):
    runs = read(shared_data / "tclab" / name, outputs=2, inputs=1, time=0)
    assert [len(run) for run in runs] == lengths
    assert runs[0].dt == pytest.approx(dt, rel=1e-4)


def test_daisy(shared_data):
    for path in (shared_data / "daisy").glob("*.dat"):
        expected = np.loadtxt(path)
        assert np.array_equal(read(path, outputs=range(expected.shape[1]))[0].outputs, expected)


def test_occupancy(shared_data):
    runs = read(shared_data / "occupancy" / "*.txt", states="Temperature", time="date", mode="Occupancy")
    assert [(len(run), run.dt, run.states[0, 0]) for run in runs] == [(2665, 60, 23.7), (8143, 60, 23.18)]
    assert set(runs[0].modes.tolist()) == {0, 1}


def test_soft_robot(shared_data):
    runs = read(shared_data / "soft_robot" / "*.mat", outputs="y", inputs="u", time="t", variable="val")
    assert [run.inputs.shape for run in runs] == [(123, 3), (2894, 3), (725, 3), (364, 3)]
    assert runs[1].dt == pytest.approx(0.083, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "column", "rows", "first"),
    [
        ("silverbox/SNLS80mV.csv", "V2", 131072, 0.0093978),
        ("cascaded_tanks/dataBenchmark.csv", "yEst", 1024, 5.205),
        ("cascaded_tanks/cascaded.mat", "y", 2048, 5.205),
        ("fedfunds/fedfunds.csv", "fedfunds", 226, 1.03),
    ],
)
def test_other_logs(shared_data, name, column, rows, first):
    [run] = read(shared_data / name, outputs=column)
    assert (len(run), run.outputs[0, 0]) == (rows, pytest.approx(first, rel=1e-5))
