"""What the screening of a log finds, and what it leaves alone. No model is fitted here."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from ordinary_plants import SITUATIONS, Plant, experiment, random_input
from scipy import signal

import certidyn as cd
from certidyn.estimation.screening.screen import screen

LAG = Plant(2.0, 3.4, (8.0,))


def signals(plant=LAG, rows=600, noise=0.02, kind="binary", seed=0):
    rng = np.random.default_rng(seed)
    moves = random_input(rng, kind, rows, 40)
    return 20 + plant.simulate(moves) + noise * rng.standard_normal(rows), 5 + moves


def found(outputs, inputs, **options):
    blemishes = screen([cd.Trajectory(outputs=outputs, inputs=inputs)], **options).blemishes
    return {one.cause: one.rows.tolist() for one in blemishes}


@pytest.mark.parametrize("situation", [one for one in SITUATIONS if one not in ("spikes and steps", "compressed")])
def test_an_ordinary_log_is_left_as_it_is(situation):
    for seed in range(500, 504):
        run = experiment(situation, seed).run
        assert screen([run]).runs[0] is run


@pytest.mark.parametrize("kind", ["binary", "steps", "one"])
@pytest.mark.parametrize(
    "plant",
    [
        LAG,
        Plant(2.0, 30, (0.4,)),
        Plant(0.1, 4.5, (0.2,), integrates=True),
        Plant(1.0, 2, (0.7, 0.5), (5.0,)),
        Plant(1.0, 2, swing=(3.0, 0.2)),
    ],
)
def test_a_plant_without_noise_or_with_a_coarse_sensor_may_rest(plant, kind):
    for noise, quantum in ((0, 0), (0, 0.001), (0, 0.1), (0.01, 0.1), (0.03, 0.1)):
        outputs, inputs = signals(plant, noise=noise, kind=kind)
        outputs = quantum * np.round(outputs / quantum) if quantum else outputs
        assert found(outputs, inputs) == {}, (noise, quantum)


@pytest.mark.parametrize("pole", [0.0, 0.3, 0.9])
@pytest.mark.parametrize("levels", [(0, 1), (0, 0.6, 1)])
def test_a_flow_that_is_switched_off_reads_a_real_zero(pole, levels):
    rng = np.random.default_rng(0)
    inputs = np.resize(levels, 12).repeat(80)
    flow = signal.lfilter([0, 1 - pole], [1, -pole], inputs)
    assert found(np.round(flow * (1 + 0.01 * rng.standard_normal(len(flow))), 3), inputs) == {}


def test_the_ringing_after_a_blow_is_no_spike():
    rng = np.random.default_rng(0)
    inputs = np.eye(1000)[300]
    for denominator in ([1, -0.3], [1, 0.5, 0.9], [1]):
        assert found(signal.lfilter([0, 1], denominator, inputs) + 0.01 * rng.standard_normal(1000), inputs) == {}


@pytest.mark.parametrize("blanks", [slice(0), slice(None, None, 7), np.arange(600) % 3 > 0])
@pytest.mark.parametrize("level", [None, 0.0, -999.0])
def test_a_sensor_that_freezes_or_drops_out_is_found_among_blanks(level, blanks):
    outputs, inputs = signals()
    outputs[200:260] = outputs[200] if level is None else level
    outputs[blanks] = np.nan
    assert found(outputs, inputs) == {"frozen": [row for row in range(200, 260) if not np.isnan(outputs[row])]}


def test_a_coarse_sensor_that_sticks_is_known_by_the_moves_that_it_misses():
    outputs, inputs = signals(noise=0.01, rows=1500)
    outputs = np.round(outputs, 1)
    outputs[900:] = outputs[900]
    assert set(found(outputs, inputs)["frozen"]) >= set(range(900, 1500))


@pytest.mark.parametrize("is_held", [False, True])
def test_a_shutdown_blanks_every_channel_and_is_named_in_the_time_of_the_log(is_held):
    outputs, inputs = signals()
    inputs += 0.01 * np.random.default_rng(1).standard_normal(600)
    for column in (outputs, inputs):
        column[200:260] = column[200] * is_held
    screening = screen([cd.Trajectory(outputs=outputs, inputs=inputs, dt=0.5, start=1000, time_unit="s")])
    (run,), (note,) = screening.runs, screening.notes
    assert note.code == "shutdown" and "from 1100 to 1129.5 s" in note
    for column in (run.outputs, run.inputs):
        assert np.flatnonzero(np.isnan(column)).tolist() == list(range(200, 260))


def test_a_row_of_zeros_costs_only_itself():
    outputs, inputs = signals()
    outputs[333] = inputs[333] = 0
    assert found(outputs, inputs) == {"shutdown": [333]}


def test_a_rail_is_left_out_unless_the_model_can_saturate():
    outputs, inputs = signals()
    outputs = np.minimum(outputs, 20.8)
    rows = found(outputs, inputs)["clipped"]
    assert set(rows) >= set(np.flatnonzero(outputs == 20.8)) and outputs[rows].min() > 20.6
    assert found(outputs, inputs, keeps_rails=True) == {}


def test_rows_that_a_historian_filled_in_are_found():
    outputs, inputs = signals()
    assert found(outputs[::4].repeat(4), inputs) == {"filled in": [row for row in range(600) if row % 4]}
    held = outputs.copy()
    for row in range(1, 600):
        held[row] = outputs[row] if abs(outputs[row] - held[row - 1]) > 0.1 else held[row - 1]
    assert found(held, inputs) == {"filled in": np.flatnonzero(held != outputs).tolist()}
    outputs[200:261] = np.linspace(outputs[200], outputs[260], 61)
    assert found(outputs, inputs) == {"filled in": list(range(201, 260))}


def test_gaussian_noise_has_no_spikes_and_a_long_log_takes_little_memory():
    rng = np.random.default_rng(0)
    states = np.column_stack([signal.lfilter([1], [1, -pole], rng.standard_normal(300_000)) for pole in (0, 0.6, 1)])
    run = cd.Trajectory(states)
    tracemalloc.start()
    blemishes = screen([run]).blemishes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not blemishes and peak < 120 * len(run)


def test_short_and_constant_channels_pass():
    outputs, inputs = signals()
    run = cd.Trajectory(outputs=np.column_stack([outputs, 0 * outputs, np.nan * outputs]), inputs=inputs[:-1])
    assert not screen([run, run[:1], run[:31], replace(run, inputs=np.nan * inputs)]).blemishes
