from dataclasses import replace

import numpy as np
import pytest
from design_reference import convex_optimum, played_information
from support import SECOND_ORDER, random_plant, white_run

import certidyn as cd
from certidyn.examples.heater import HEATER
from certidyn.experiment import signals
from certidyn.experiment.design.design import design_input
from certidyn.families.state_space.structure import StateSpace

PLANT = random_plant(np.random.default_rng(3), 4, 2, noise_cov=0.01)
LAGGED = cd.LinearSystem([[1.5, -0.7], [1, 0]], [1, 0], [[1, 0.5]], K=[0.8, 0.4], noise_cov=0.01)


def simulated_information(plant, structure, signal, **options):
    """The smallest eigenvalue of the regressors' covariance in a long noisy run."""
    run = cd.simulate(plant, len(signal), signal, rng=0, **options)
    layout = structure.layout(run.channels)
    table = structure.rows(layout, run.measured, run.drive, None).table[500:, layout.varying]
    return np.linalg.eigvalsh(np.cov(table.T))[0]


@pytest.mark.parametrize(("known_b", "criterion"), [(True, "E"), (False, "E"), (False, "A"), (True, "D")])
def test_optimum_agrees_with_cvxpy(known_b, criterion):
    pytest.importorskip("cvxpy")
    structure = cd.Linear(B=PLANT.B if known_b else None, offset=False)
    design = design_input(PLANT, power=2.0, structure=structure, period=32, criterion=criterion)
    best = convex_optimum(PLANT, 32, known_b=known_b, power=2.0, criterion=criterion)
    assert design.information <= best * 1.0001 <= design.information * (1.0002 + design.gap)
    assert design.gap < 0.01


def test_known_entries_leave_each_row_its_own_terms():
    pytest.importorskip("cvxpy")
    A = PLANT.A.copy()
    A[0, :2] = A[1, 1:] = np.nan
    design = design_input(PLANT, power=1.0, structure=cd.Linear(A, PLANT.B, offset=False), period=32)
    best = convex_optimum(PLANT, 32, known_b=True, subsets=[[0, 1], [1, 2, 3]])
    assert design.information == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_played_signal_delivers_within_the_power(seed):
    plant, known_b = random_plant(np.random.default_rng(seed), 6, 3, noise_cov=1e-3), seed % 2
    design = design_input(plant, power=3.0, structure=cd.Linear(B=plant.B if known_b else None, offset=False))
    played = played_information(plant, design, known_b=known_b)
    assert played == pytest.approx(design.achieved) and played >= 0.95 * design.information
    assert (np.cumsum(np.sum(design.signal(3000) ** 2, axis=1)) <= 3.000001 * np.arange(1, 3001)).all()
    assert design.power == pytest.approx(3.0) and design.crest_factor.max() < 2.4


def test_a_sinusoid_beats_the_best_noise_by_the_dimension():
    plant = cd.LinearSystem(0.9 * np.eye(10), np.eye(10), noise_cov=1e-4)
    design = design_input(plant, power=1.0, structure=cd.Linear(B=plant.B, offset=False))
    white = (0.1 + 1e-4) / (1 - 0.81)
    assert played_information(plant, design, known_b=True) > 18 * white
    assert design.speedup["white noise"] == pytest.approx(design.achieved / white)


@pytest.mark.parametrize(
    ("plant", "structure", "options"),
    [
        (LAGGED, cd.ARX(2, 2, 1), {"power": 1.0}),
        (replace(LAGGED, D=[[0.5]]), cd.ARX(2, 3, 0), {"limits": (0, 4), "hold": 3}),
        (replace(LAGGED, K=None, noise_cov=0.01, sensor_cov=0.1), cd.ARX(2, 2, 1), {"power": 1, "feedback": [[0.1]]}),
        (cd.LinearSystem([[1.1, 0.2], [0, 1]], [0, 1], noise_cov=0.01), cd.Linear(), {"power": 1, "feedback": [1, 1]}),
    ],
)
def test_information_is_what_a_noisy_run_gives(plant, structure, options):
    design = design_input(plant, structure=structure, **options)
    measured = simulated_information(plant, structure, design.signal(100_000), feedback=design.feedback)
    assert measured == pytest.approx(design.achieved, rel=0.03)


def test_outputs_get_an_arx_model_of_matching_order():
    design = design_input(LAGGED, power=1.0)
    assert design.information == pytest.approx(design_input(LAGGED, power=1, structure=cd.ARX(2, 2, 1)).information)
    assert "ARX" in design.notes[0]
    odd = cd.LinearSystem(np.diag([0.9, 0.5, -0.4]), [1, 1, 1], [[1, 1, 0], [0, 1, 1]])
    assert design_input(odd, power=1.0).achieved > 1e-6


def test_a_state_space_fit_is_a_pilot():
    pilot = cd.fit(white_run(LAGGED, 1000), StateSpace(2))
    design = design_input(pilot, power=1.0, criterion="E")
    assert (
        simulated_information(LAGGED, cd.ARX(2, 2, 1), design.signal(30_000))
        > 0.85 * design_input(LAGGED, power=1).information
    )


def test_a_fitted_offset_leaves_no_constant_part():
    design = design_input(SECOND_ORDER, power=1.0, structure=cd.Linear(B=SECOND_ORDER.B))
    assert abs(design.waveform.mean()) < 1e-12


def test_limits_hold_sample_by_sample():
    design = design_input(HEATER, limits=(0, 100), operating_point=40, duration=3000, hold=9, output_limits=(28, 55))
    signal = design.signal()
    assert signal.shape == (1500, 1) and signal.min() >= 0 and signal.max() <= 80
    assert (np.flatnonzero(np.diff(signal[:, 0])) % 5 == 4).all()
    rest = np.linalg.solve(np.eye(2) - HEATER.A, HEATER.B[:, 0] * 40 + HEATER.offset)
    states = cd.simulate(HEATER, 1500, signal, initial=rest, rng=0).states
    assert states.min() > 28 and 53 < states.max() < 55


def test_each_actuator_has_its_range_and_the_speedup_is_real():
    ranges = [(0, 100), (-1, 1)]
    design = design_input(PLANT, limits=ranges)
    assert np.array_equal([design.waveform.min(axis=0), design.waveform.max(axis=0)], np.transpose(ranges))
    assert design.crest_factor.max() < 1.15
    others = {
        "PRBS": signals.prbs(60_000, limits=ranges),
        "white noise": signals.white_noise(60_000, limits=ranges, rng=1),
    }
    for name, other in others.items():
        ratio = design.achieved / simulated_information(PLANT, cd.Linear(), other)
        assert design.speedup[name] == pytest.approx(ratio, rel=0.1)


def test_band_is_kept():
    design = design_input(HEATER, limits=(0, 100), band=(0.005, 0.05))
    spectrum, frequencies = np.abs(np.fft.rfft(design.waveform[:, 0] - 50)), np.fft.rfftfreq(design.period, HEATER.dt)
    assert spectrum[(frequencies < 0.005) | (frequencies > 0.05)].max() < 1e-9 * spectrum.max()
    assert design.crest_factor[0] < 1.5


def test_limits_bound_the_input_under_feedback():
    plant = cd.LinearSystem([[1, 0.1], [0, 0.9]], [0, 0.2], noise_cov=1e-4)
    design = design_input(plant, limits=(-2, 2), feedback=[2, 2])
    applied = cd.simulate(plant, 3000, design.signal(3000), feedback=design.feedback, rng=0).inputs
    assert 1.8 < np.abs(applied).max() <= 2


@pytest.mark.parametrize("options", [{"power": 1.0}, {"limits": (-1, 1)}])
def test_a_higher_order_stays_identifiable(options):
    design = design_input(cd.LinearSystem(0.9, 1, noise_cov=0.01), **options)
    lags = np.column_stack([np.roll(design.waveform[:, 0], lag) for lag in range(10)])
    assert np.linalg.eigvalsh(np.cov(lags.T))[0] > 1e-3


def test_a_rough_pilot_does_not_stake_all_on_one_frequency():
    turn = 0.995 * np.array([[np.cos(0.6), -np.sin(0.6)], [np.sin(0.6), np.cos(0.6)]])
    plant = cd.LinearSystem(turn, [0.1, 0], noise_cov=1.0)
    structure, durations = cd.Linear(B=plant.B, offset=False), []
    for seed in range(12):
        pilot = cd.fit(white_run(plant, 100, seed), structure)
        if pilot.system.is_stable:
            designs = design_input(pilot, power=1e3), design_input(pilot.system, power=1e3, structure=structure)
            durations.append([1 / played_information(plant, design, known_b=True) for design in designs])
    careful, trusting = np.mean(durations, axis=0)
    assert careful < 0.85 * trusting


def test_a_pilot_too_short_to_show_stability_still_gets_a_design():
    pilots = (cd.fit(white_run(cd.LinearSystem(0.999, 1, noise_cov=1), 40, seed), cd.Linear()) for seed in range(99))
    pilot = next(pilot for pilot in pilots if not pilot.system.is_stable)
    assert "damped" in design_input(pilot, limits=(-1, 1)).notes[0]
    with pytest.raises(cd.InputError, match="cannot keep output_limits"):
        design_input(pilot, limits=(-1, 1), output_limits=(-9, 9))


def test_units_do_not_change_the_d_optimal_design():
    units = np.array([1e-8, 1e8, 1, 1])
    scaled = cd.LinearSystem(PLANT.A * units[:, None] / units, PLANT.B * units[:, None], noise_cov=0.01 * units**2)
    plain, other = (design_input(plant, power=1.0, criterion="D") for plant in (PLANT, scaled))
    assert other.information == pytest.approx(plain.information, rel=0.01)
    assert design_input(scaled, power=1.0).gap < 0.01


def test_a_design_is_saved(tmp_path):
    design = design_input(SECOND_ORDER, limits=(0, 1), feedback=[0.1, 0.1], duration=200)
    cd.save(design, tmp_path / "design.json")
    loaded = cd.load(tmp_path / "design.json")
    assert np.array_equal(loaded.signal(), design.signal()) and str(loaded) == str(design)
    assert np.array_equal(loaded.feedback, [[0.1, 0.1]])


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        (SECOND_ORDER, {"power": None}, "Nothing limits"),
        (SECOND_ORDER, {"limits": (100, 0)}, "below its high"),
        (SECOND_ORDER, {"limits": (0, np.inf)}, "finite"),
        (SECOND_ORDER, {"limits": (0, 100), "operating_point": 0}, "strictly inside"),
        (SECOND_ORDER, {"criterion": "e"}, "Did you mean 'E'"),
        (SECOND_ORDER, {"band": (0.6, 2)}, "cycles per unit"),
        (SECOND_ORDER, {"band": (0.1, 0.101), "duration": 16}, "no usable frequency"),
        (SECOND_ORDER, {"duration": 10, "hold": 5}, "four holds"),
        (SECOND_ORDER, {"period": 10**9}, "too long"),
        (SECOND_ORDER, {"period": 10, "hold": 3}, "multiple of the hold"),
        (SECOND_ORDER, {"output_limits": (5, 6)}, "no room"),
        (SECOND_ORDER, {"broadband": 2}, "share"),
        (cd.LinearSystem(1.0, 1), {}, "feedback"),
        (cd.LinearSystem(0.5), {}, "no inputs"),
        (cd.LinearSystem(0.5 * np.eye(2), [1, 1]), {}, r"x0\[t\], x1\[t\] independently"),
        (np.eye(2), {}, "a fit without modes"),
    ],
)
def test_bad_input_is_refused(plant, options, message):
    with pytest.raises(cd.InputError, match=message):
        design_input(plant, **{"power": 1.0} | options)
