"""Measured disturbances are the last inputs of a model, and stay marked."""

import numpy as np
import pytest
from support import run_cli, white_run, write_log

import certidyn as cd

RUN = white_run(cd.LinearSystem([[0.8]], [[0.5, -1.0]], noise_cov=1e-4), 600)


def test_they_are_fitted_as_inputs_and_stay_marked():
    run = cd.Trajectory(RUN.states, RUN.inputs[:, 0], disturbances=RUN.drive[:, 1])
    np.testing.assert_array_equal(run.inputs, RUN.inputs)
    for part in (run[:5], run[:500], run.decimate(2), run.channels.run(run.measured, run.inputs)):
        assert (part.channels.manipulated, part.channels.disturbances) == (("u",), ("d",))
        np.testing.assert_array_equal(part.disturbances, part.inputs[:, 1:])
    result = cd.fit(run, cd.Linear())
    np.testing.assert_allclose(result.system.B, [[0.5, -1]], atol=0.01)
    assert result.channels == run.channels


def test_bad_disturbances_are_refused():
    with pytest.raises(cd.InputError, match="disturbances has 3 rows"):
        cd.Trajectory(np.ones(9), disturbances=np.ones(3))
    with pytest.raises(cd.InputError, match="name the last inputs"):
        cd.Trajectory(np.ones(9), np.ones(9), disturbance_names="feed")


@pytest.mark.parametrize("how", ["--stream", "--no-stream"])
def test_from_a_log_to_a_saved_model(capsys, tmp_path, how):
    log, model = write_log(tmp_path / "log.csv", RUN), tmp_path / "model.json"
    words = "--states", "x", "--inputs", "u1", "--disturbances", "u0", "--model", "linear"
    assert run_cli(capsys, "fit", log, *words, how, "--save", model)[0] == 0
    result = cd.load(model)
    assert (result.channels.inputs, result.channels.disturbances) == (("u1", "u0"), ("u0",))
    np.testing.assert_allclose(result.system.B, [[-1, 0.5]], atol=0.01)
    assert run_cli(capsys, "simulate", model, log)[1].startswith("time,u1,u0,x,")
