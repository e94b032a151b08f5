import numpy as np
import pytest
from nonlinear_plants import tank_model, tank_run
from support import white_run

import certidyn as cd

RINGING = cd.LinearSystem.from_continuous([[0, 1], [-0.25, -0.1]], [0, 0.5], [1, 0], dt=1, noise_cov=0, sensor_cov=0.01)


@pytest.fixture(scope="module")
def ringing():
    return cd.fit(white_run(RINGING, 1000), cd.StateSpace(2))


def relative_reach(bounds):
    return np.max([np.abs(bounds.value - end) / np.abs(end) for end in (bounds.low, bounds.high)])


@pytest.mark.parametrize(
    ("name", "quantity"),
    [
        ("gain", lambda system: system.gain),
        ("time_constants", lambda system: -1 / np.log(system.poles[0]).real),
        ("frequency", lambda system: abs(np.log(system.poles[0]))),
        ("damping", lambda system: -np.cos(np.angle(np.log(system.poles[0])))),
    ],
)
def test_a_shortfall_is_the_interval_over_the_tolerance(ringing, name, quantity):
    shortfall = cd.Tolerance(**{name: 0.01}).shortfall(ringing)
    assert shortfall == pytest.approx(relative_reach(ringing.interval(quantity)) / 0.01, rel=0.02)


def test_a_band_is_in_cycles_and_counts_its_weakest_part(ringing):
    response = ringing.frequency_response(2 * np.pi * np.linspace(0.2, 0.3, 20))
    expected = np.max(response.radius / (np.abs(response.value) - response.radius))
    assert cd.Tolerance(response=0.1, band=(0.2, 0.3)).shortfall(ringing) == pytest.approx(expected / 0.1, rel=0.02)


def test_a_grey_box_has_tolerances_on_its_parameters_and_on_its_gain():
    result = cd.fit(tank_run(0, 200), tank_model(0.5, 0.3, 0.2))
    reaches = {name: relative_reach(bounds) for name, bounds in result.parameters.items()}
    assert cd.Tolerance(parameters={"drain": reaches["drain"]}).shortfall(result) == pytest.approx(1)
    assert cd.Tolerance(parameters=max(reaches.values())).shortfall(result) == pytest.approx(1)
    assert cd.Tolerance(gain=relative_reach(result.gain)).shortfall(result) == pytest.approx(1)
    with pytest.raises(cd.InputError, match="drain"):
        cd.Tolerance(parameters={"drian": 0.1}).shortfall(result)


def test_a_tolerance_is_saved_and_described(tmp_path):
    tolerance = cd.Tolerance(dead_time=0.1, response=0.05, band=(0.1, 2), parameters={"k": 0.02})
    cd.save(tolerance, tmp_path / "goal.json")
    assert cd.load(tmp_path / "goal.json") == tolerance
    assert tolerance.describe() == "dead time within 10%, response from 0.1 to 2 within 5%, k within 2%"


@pytest.mark.parametrize(
    "options", [{}, {"damping": 5}, {"band": (1, 2), "gain": 0.1}, {"response": 0.1, "band": (2, 1)}, {"parameters": 0}]
)
def test_a_tolerance_that_means_nothing_is_refused(options):
    with pytest.raises(cd.InputError):
        cd.Tolerance(**options)
