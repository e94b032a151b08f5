"""The default fit of blemished logs, by way of files: a quick version of benchmarks/blemishes.py."""

from dataclasses import replace

import numpy as np
import pytest
from blemished_logs import GAPS, blemished, standing
from ordinary_plants import experiment

import certidyn as cd

SITUATIONS = ("random binary", "drift", "loop, set points", "long dead time")


@pytest.mark.parametrize("name", [*GAPS, "hum"])
def test_a_blemish_costs_no_more_than_what_was_lost(name, tmp_path):
    for situation in SITUATIONS[[*GAPS, "hum"].index(name) % 2 :: 2]:
        test = experiment(situation, 501)
        runs = blemished(test.run, name, tmp_path, 0)
        result = cd.fit(runs)
        assert len(runs) == 1 and result.system.dt == 1
        assert standing(test, result) == (True, False)
        lost = np.sqrt(len(test.run) / np.isfinite(runs[0].measured).sum())
        assert abs(result.gain.value - test.gain) < 4 * lost * test.limit()


@pytest.mark.parametrize("structure", [None, cd.StateSpace(2)])
def test_predictions_and_forecasts_go_on_through_missing_readings(structure):
    rng = np.random.default_rng(0)
    plant = cd.LinearSystem([[0.9, 0.2], [0, 0.7]], [0, 1], [1, 0], K=[0.5, 0.1], noise_cov=0.01)
    run = cd.simulate(plant, 1500, np.repeat(rng.standard_normal(150), 10), rng=rng)
    is_lost = rng.random(run.outputs.shape) < 0.1
    is_lost[-1] = True
    holed = replace(run, outputs=np.where(is_lost, np.nan, run.outputs))
    result = cd.fit(holed, structure)
    assert result.gain.low < plant.gain < result.gain.high < 1.05 * plant.gain
    errors = (result.predict(holed) - run.outputs)[result.warmup : -1]
    assert 0.09 < errors.std() < 0.11  # also in the rows whose readings the model never saw
    whole, part = (result.forecast(one, steps=5) for one in (run, holed))
    np.testing.assert_allclose(part.value, whole.value, atol=0.2)
