import numpy as np
import pytest
from numpy.testing import assert_allclose

import certidyn as cd


def drifting(seed, rows=1000):
    rng = np.random.default_rng(seed)
    plant = cd.LinearSystem.from_continuous(-0.1, 0.2, 1, dt=1.0, delay=3, sensor_cov=0.05**2)
    inputs = np.repeat(rng.choice([-1.0, 1], rows // 20), 20)
    load = 0.03 * rng.standard_normal(rows).cumsum()
    return cd.Trajectory(outputs=cd.simulate(plant, rows, inputs, rng=rng).measured[:, 0] + load + 50, inputs=inputs)


def test_a_drift_is_no_pole_of_the_plant(tmp_path):
    result = cd.fit(drifting(0), cd.StateSpace(drift=True))
    assert (result.structure.order, result.structure.delay) == (1, 4)
    assert abs(result.gain.value - 2) < result.gain.high - result.gain.low < 0.15
    assert result.time_constants.low < 10 < result.time_constants.high
    assert result.stability == "stable"
    assert_allclose(result.system.A[-1, -1], 1)
    other = drifting(1, 100)
    shifted = cd.Trajectory(outputs=other.measured + 5, inputs=other.inputs)
    assert np.abs(result.simulate(shifted) - shifted.measured).max() < 1
    assert cd.lqr(result, setpoint=[51]).grade == "approximate"
    cd.save(result, tmp_path / "drift.json")
    assert str(cd.load(tmp_path / "drift.json")) == str(result)


def test_a_drift_cannot_be_fitted_to_the_free_run():
    with pytest.raises(cd.InputError, match="one-step error"):
        cd.StateSpace(drift=True, focus="simulation")
