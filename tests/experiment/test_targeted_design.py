from dataclasses import replace

import numpy as np
import pytest
from nonlinear_plants import tank_model, tank_run
from ordinary_plants import Experiment, Plant, closed_loop, coloured, random_input
from support import run_cli
from true_information import best_prbs, best_square_wave, rows_needed

import certidyn as cd

LAG = Plant(2.0, 3.4, (10.0,))
GAIN = cd.Tolerance(gain=0.01)
STRUCTURE = cd.TransferFunction(1, 0, integrator=False, noise="none")


def piloted(plant, structure, rows=400, noise=0.1, drift=0.0):
    """A pilot about the input 50, and its truth."""
    rng = np.random.default_rng(0)
    moves = 2 * random_input(rng, "binary", rows, 10)
    outputs = 20 + plant.simulate(moves) + noise * rng.standard_normal(rows) + coloured(rng, rows, 1.0, drift)
    run = cd.Trajectory(outputs=outputs, inputs=50 + moves)
    return cd.fit(run, structure), Experiment(run, [[plant]], noise, ((1.0, drift),) if drift else ())


@pytest.fixture(scope="module")
def lag():
    pilot, truth = piloted(LAG, STRUCTURE)
    return pilot, truth, cd.design_input(pilot, limits=(49, 51), tolerance=GAIN)


def test_a_gain_is_reached_as_soon_as_by_the_best_square_wave(lag):
    _, truth, design = lag
    rows = rows_needed(truth, design.signal(1000) - 50, 0.01)
    assert rows < 1.3 * best_square_wave(truth, 1, 0.01, 1000)
    assert 1.1 < design.samples / rows < 2  # a monitor's bounds are wider than those of one look
    assert set(design.signal().ravel()) == {49, 51}
    assert min(design.speedup.values()) >= 1 and design.speedup["pilot's input"] > 1.5
    assert all(name in str(design) for name in ("gain within 1%", "step test", "PRBS", "pilot's input"))


def test_the_plan_of_a_design_agrees_with_it(lag):
    pilot, _, design = lag
    assert cd.plan(pilot, GAIN, inputs=design).certified == design.samples


def test_a_drift_shortens_the_period(lag):
    pilot, truth = piloted(LAG, replace(STRUCTURE, noise="drift"), rows=1500, drift=0.02)
    design = cd.design_input(pilot, limits=(49, 51), tolerance=cd.Tolerance(gain=0.02))
    own, plain = (rows_needed(truth, one.signal(3000) - 50, 0.02) for one in (design, lag[2]))
    assert own < 0.7 * plain


def test_a_resonance_takes_half_the_time_of_the_best_prbs():
    pilot, truth = piloted(Plant(1.0, 1.3, swing=(2.0, 0.04)), replace(STRUCTURE, poles=2), rows=500, noise=0.3)
    design = cd.design_input(pilot, limits=(49, 51), tolerance=cd.Tolerance(frequency=0.01, damping=0.01))
    own = rows_needed(truth, design.signal(6000) - 50, 0.01, lambda plant: [2, 3])
    assert own < 0.5 * best_prbs(truth, 1, 0.01, 6000, lambda plant: [2, 3])


def test_a_dead_time_needs_quick_moves_and_a_model_that_places_it(lag):
    pilot, truth, slow = lag
    design = cd.design_input(pilot, limits=(49, 51), tolerance=cd.Tolerance(dead_time=0.02))
    own, other = (rows_needed(truth, one.signal(2000) - 50, 0.02, lambda plant: [1]) for one in (design, slow))
    assert own < 0.5 * other and own < 1.1 * best_prbs(truth, 1, 0.02, 2000, lambda plant: [1])
    with pytest.raises(cd.InputError, match="whole samples"):
        cd.design_input(cd.fit(truth.run, cd.ARX(1, 1, 4)), limits=(49, 51), tolerance=cd.Tolerance(dead_time=0.1))


def test_a_plant_that_integrates_is_moved_about_its_balance():
    plant = Plant(0.05, 2.3, (5.0,), integrates=True)
    pilot, truth = piloted(plant, cd.TransferFunction(1, 0, integrator=True, noise="none"))
    design = cd.design_input(pilot, limits=(45, 51), output_limits=(10, 30), tolerance=GAIN)
    assert design.level == pytest.approx(50, abs=0.01)
    assert np.abs(plant.simulate(design.signal(2000)[:, 0] - 50)).max() < 10
    assert rows_needed(truth, design.signal(1000) - 50, 0.01) < 1.3 * best_square_wave(truth, 1, 0.01, 400)


def test_a_signal_keeps_every_limit(lag):
    options = {"limits": (48, 52), "output_limits": (18.5, 22), "hold": 3, "duration": 900, "power": 2}
    design = cd.design_input(lag[0], tolerance=GAIN, **options)
    moves = design.signal()[:, 0] - 50
    assert len(moves) == 900 and (np.flatnonzero(np.diff(moves)) % 3 == 2).all()
    assert 0.8 < np.abs(LAG.simulate(moves)).max() < 1.5 - 0.35
    banded = cd.design_input(lag[0], power=2, band=(0.02, 0.1))
    moves = banded.waveform[:, 0] - banded.level
    spectrum, frequencies = np.abs(np.fft.rfft(moves)), np.fft.rfftfreq(len(moves))
    assert spectrum[(frequencies < 0.0199) | (frequencies > 0.1001)].max() < 1e-9 * spectrum.max()
    assert (np.cumsum(moves**2) <= 2.0001 * np.arange(1, len(moves) + 1)).all() and banded.power > 1.99


@pytest.mark.parametrize("options", [{}, {"hold": 2, "power": 0.5}, {"band": (0.002, 0.05)}, {"criterion": "D"}])
def test_a_signal_keeps_a_rate_from_rest_and_still_uses_its_range(lag, options):
    goal = {} if "criterion" in options else {"tolerance": GAIN}
    design = cd.design_input(lag[0], limits=(49, 51), rate=0.1, **goal, **options)
    signal = design.signal(3 * design.period)[:, 0]
    assert np.abs(np.diff(signal, prepend=50)).max() <= 0.1 + 1e-9
    assert 0.6 < np.abs(signal - 50).max() <= 1


def test_a_rate_binds_the_actuator_under_a_controller(lag):
    design = cd.design_input(lag[0], limits=(48, 52), rate=0.6, tolerance=GAIN, controller=(0.6, 10))
    setpoints = (design.signal(1000) - design.level)[:, 0]
    noise = 0.1 * np.random.default_rng(0).standard_normal(1000)
    assert 0.3 < np.abs(np.diff(closed_loop(LAG, setpoints, noise, 0.6, 10)[0], prepend=0)).max() < 0.6


def test_a_nonlinear_plant_keeps_the_output_limits():
    pilot = cd.fit(tank_run(0, 150), tank_model(0.5, 0.3, 0.2))
    design = cd.design_input(pilot, limits=(0.1, 2.1), output_limits=(2, 3.5), tolerance=GAIN)
    start = pilot.system.equilibrium(design.level, pilot.linearise().structure.state)
    levels = cd.simulate(pilot.system, 600, design.signal(600), initial=start, rng=0).measured
    assert levels.min() > 2 and levels.max() < 3.5 and np.ptp(levels) > 1
    assert cd.plan(pilot, GAIN, inputs=design).certified == pytest.approx(design.samples, rel=0.02)


def test_around_a_controller_the_set_point_moves_and_the_actuator_keeps_its_limits(lag, tmp_path):
    design = cd.design_input(lag[0], limits=(48, 52), tolerance=GAIN, controller=(0.6, 10))
    cd.save(design, tmp_path / "design.json")
    design = cd.load(tmp_path / "design.json")
    assert design.channels.inputs == ("y set point",) and design.level == pytest.approx(20, abs=0.5)
    setpoints = (design.signal(1000) - design.level)[:, 0]
    inputs = closed_loop(LAG, setpoints, 0 * setpoints, 0.6, 10)[0]
    assert 1.3 < np.abs(inputs).max() < 2
    assert 1.1 < design.samples / rows_needed(lag[1], inputs[:, None], 0.01) < 2
    assert cd.plan(lag[0], GAIN, inputs=design).certified == pytest.approx(design.samples, rel=0.02)


def test_a_measured_disturbance_is_not_moved():
    rng = np.random.default_rng(0)
    moves, feed = (2 * random_input(rng, "binary", 500, 10) for _ in range(2))
    outputs = LAG.simulate(moves - feed) + 0.1 * rng.standard_normal(500)
    pilot = cd.fit(cd.Trajectory(outputs=outputs, inputs=moves, disturbances=feed), STRUCTURE)
    design = cd.design_input(pilot, limits=(-1, 1), tolerance=GAIN)
    assert design.signal().shape[1] == 1 and design.channels.inputs == pilot.channels.manipulated
    assert cd.plan(pilot, GAIN, inputs=design).certified == pytest.approx(design.samples, rel=0.02)


def test_a_design_for_a_physical_parameter_beats_the_pilot():
    pilot, tolerance = cd.fit(tank_run(0, 150), tank_model(0.5, 0.3, 0.2)), cd.Tolerance(parameters={"drain": 0.002})
    design = cd.design_input(pilot, limits=pilot.operating_range["u"], tolerance=tolerance)
    assert cd.plan(pilot, tolerance, inputs=design).certified < cd.plan(pilot, tolerance).certified


def test_a_pilot_that_shows_nothing_gets_a_prbs_and_the_reason():
    run = cd.Trajectory(outputs=np.random.default_rng(0).standard_normal(200), inputs=np.ones(200))
    design = cd.design_input(cd.fit(run, cd.ARX(1, 1, 1)), limits=(0, 2), tolerance=GAIN)
    assert set(design.signal().ravel()) == {0, 2} and "does not determine" in str(design)


def test_the_command_designs_for_a_gain(lag, tmp_path, capsys):
    cd.save(lag[0], tmp_path / "model.json")
    arguments = ["--limits", "49,51", "--gain", "1%", "--rate", "0.5", "--output", tmp_path / "u.csv"]
    printed = run_cli(capsys, "design", tmp_path / "model.json", *arguments)[1]
    assert "gain within 1%" in printed and "pilot's input" in printed
    signal = np.loadtxt(tmp_path / "u.csv", delimiter=",", skiprows=1)[:, 1:]
    assert rows_needed(lag[1], signal - 50, 0.01) < len(signal)
    assert np.abs(np.diff(signal[:, 0], prepend=50)).max() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": GAIN, "criterion": "D"}, "do not go with"),
        ({"tolerance": cd.Tolerance(frequency=0.1)}, "no finite frequency"),
        ({"tolerance": cd.Tolerance(parameters={"gian": 0.1})}, "gain"),
        ({"controller": (50, 1)}, "run away"),
        ({"controller": (1, -1)}, "kp, ti"),
        ({"controller": (1, 10), "feedback": 1}, "either"),
        ({"rate": 0}, "must be positive"),
        ({"rate": 1, "feedback": 0.1, "criterion": "D"}, "only by a design for a tolerance"),
        ({"output_limits": (0, 10)}, "no room"),
    ],
)
def test_bad_input_is_refused(lag, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.design_input(lag[0], limits=(49, 51), **options)
