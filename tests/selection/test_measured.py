"""Default fits of measured logs."""

import numpy as np
import pytest
from measured_logs import daisy_logs, overall, rig_logs

import certidyn as cd


def test_the_hair_dryer_arx_values(shared_data):
    (run,) = cd.read(shared_data / "daisy/dryer.dat", inputs=0, outputs=1, rows=(0, 300))
    centred = cd.Trajectory(outputs=run.outputs - run.outputs.mean(), inputs=run.inputs - run.inputs.mean())
    estimate = cd.fit(centred, cd.ARX(2, 2, 3, offset=False)).certificate.estimate
    np.testing.assert_allclose(estimate[0], [1.2737, -0.3935, 0.0666, 0.0445], atol=6e-5)


@pytest.mark.parametrize("role", ["states", "outputs"])
@pytest.mark.parametrize("name", ["mimo_data.txt", "energy_balance_data.txt"])
def test_arx_heater_gains_are_credible(shared_data, name, role):
    result = cd.fit(cd.read(shared_data / "tclab" / name, time=0, inputs=[1, 2], **{role: [3, 4]}), cd.ARX())
    assert result.gain.value[0, 0] == pytest.approx(0.51, rel=0.3)  # a physical model gives 0.51
    assert result.certificate.grade == "approximate"


@pytest.mark.parametrize(("name", "role"), [("mimo_data.txt", "states"), ("energy_balance_data.txt", "outputs")])
def test_default_heater_gains_are_credible(shared_data, name, role):
    gain = cd.fit(cd.read(shared_data / "tclab" / name, time=0, inputs=[1, 2], **{role: [3, 4]})).gain
    assert 0.4 < gain.value[0, 0] < 0.6
    assert gain.low[0, 0] < 0.51 < gain.high[0, 0] < 1


def test_an_absurd_first_order_heater_model_is_not_called_usable(shared_data):
    result = cd.fit(cd.read(shared_data / "tclab/mimo_data.txt", time=0, inputs=[1, 2], states=[3, 4]), cd.Linear())
    assert result.gain.value[0, 0] == pytest.approx(10.9, abs=0.1)
    assert not result.verdict.usable
    assert "Missing dynamics" in str(result.verdict)


@pytest.mark.parametrize("name", ["dryer", "robot_arm", "exchanger", "heating_system"])
def test_daisy_logs_get_a_bound_and_simulate_unseen_rows_as_well_as_the_peer(shared_data, name):
    (log,) = daisy_logs(shared_data, [name])
    result = cd.fit(log.training)
    assert result.certificate.grade != "none"
    assert result.assessment.find("training", 0).fit > 50
    assert log.error(result.simulate(log.run)) < 1.25 * log.peer


def test_rigs_simulate_unseen_rows_better_than_the_peer(shared_data):
    """A quick version of benchmarks/rigs.py."""
    logs = list(rig_logs(shared_data, ["cluj_motor", "gas_turbine", "delft_cart", "pt326", "ufmg", "catchment"]))
    errors = [log.error(cd.fit(log.training).simulate(log.run)) for log in logs]
    assert overall(logs, errors) < 0.9
