"""Default fits of measured logs."""

import numpy as np
import pytest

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


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("dryer", [0], [1]),
        ("robot_arm", [0], [1]),
        ("glassfurnace", [1, 2, 3], [4, 5, 6, 7, 8, 9]),
        ("exchanger", [1], [2]),
        ("heating_system", [1], [2]),
    ],
)
def test_daisy_logs_get_a_bound_and_a_model_that_simulates(shared_data, name, inputs, outputs):
    result = cd.fit(cd.read(shared_data / f"daisy/{name}.dat", inputs=inputs, outputs=outputs))
    assert result.certificate.grade != "none"
    assert result.assessment.find("training", 0).fit > 50
