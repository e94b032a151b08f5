import ctypes
import functools
from dataclasses import astuple, replace

import numpy as np
import pytest
from compiled_c import compiled, doubles, needs_compiler
from control_plants import fed_fit
from interacting_plants import COLUMN, TrueLoops, noisy_test, random_square, valve_at, valve_log
from pid_reference import settings
from structured_text import FunctionBlock
from support import run_cli

import certidyn as cd
from certidyn.control.loop import Plants
from certidyn.control.pid.joint import Case


@functools.cache
def column_fit():
    return cd.fit(noisy_test(COLUMN, np.random.default_rng(0), noise=0.05), cd.TransferFunction())


@functools.cache
def column():
    """The loops are in the other order than the channels."""
    present = [[-0.075, 23.6], [0.375, 8.29]]  # Luyben's
    limits = [(-0.3, 0.3), (-0.1, 0.2)]
    return cd.pid(column_fit(), pairs=[("y1", 1), (0, "u0")], limits=limits, setpoint=[1, 0], present=present)


@functools.cache
def valve_fit():
    return cd.fit(valve_log(np.random.default_rng(0)), cd.NARX(1, 1, degree=3))


@functools.cache
def schedule():
    return cd.pid(valve_fit(), at=[80, 20, 50], limits=(10, 85), guard=False)


def with_every_part(tuned):
    """A schedule whose derivative and filters change with the level too."""
    loops = []
    for index, loop in enumerate(tuned.loops, 1):
        own = replace(loop.tuned.settings, td=0.2 * index, filter_time=0.5 * index, measurement_filter=0.7 * index)
        loops.append(replace(loop, tuned=replace(loop.tuned, settings=own)))
    return replace(tuned, loops=tuple(loops))


def lags(gains):
    """Each output is one lag behind a mix of the inputs, which come two steps late."""
    size = len(gains)
    return cd.LinearSystem.from_continuous(-np.eye(size) / 10, np.array(gains) / 10, np.eye(size), dt=1, delay=2)


def test_the_loops_of_the_column_keep_their_peak_together_and_alone():
    tuned, truth = column(), TrueLoops(COLUMN, [0, 1])
    units = np.array([np.ptp(column_fit().operating_range[name]) for name in ("y0", "y1")])
    own = [settings(loop) for loop in tuned.loops[::-1]]
    one_by_one = [settings(cd.pid(column_fit(), output=k, input=k)) for k in (0, 1)]
    assert 1.5 < truth.peak(own, units) < 1.65 < 2 < truth.peak(one_by_one, units)
    assert tuned.peak.low - 0.02 < truth.peak(own, units) < tuned.peak.high + 0.02 < 1.625
    assert max(loop.peak.high for loop in tuned.loops) < 1.605
    rule = truth.detuned(lambda one: truth.peak(one, units) <= 1.6)
    assert truth.load_errors(own).prod() < 0.7**2 * truth.load_errors(rule).prod()
    np.testing.assert_allclose(tuned.relative_gain, [[2.01, -1.01], [-1.01, 2.01]], atol=0.1)
    said = float(next(one for one in tuned.reasons if "all loops closed" in one).split()[-1].rstrip("."))
    assert said == pytest.approx(truth.peak([(0.375, 8.29), (-0.075, 23.6)], units), rel=0.05)


def test_a_square_fit_is_paired_by_its_relative_gains():
    rng = np.random.default_rng(5)
    plants = random_square(rng, 3)
    run = noisy_test(plants, rng, 500)
    tuned, strongest = (
        cd.pid(cd.fit(run, cd.TransferFunction()), guard=False),
        [np.argmax([abs(one.gain) for one in row]) for row in plants],
    )
    assert tuned.pairs == tuned.suggested == tuple((f"y{k}", f"u{own}") for k, own in enumerate(strongest))
    assert strongest != [0, 1, 2]
    assert TrueLoops(plants, strongest).peak([*map(settings, tuned.loops)], np.ptp(run.outputs, axis=0)) < 1.7


def test_the_load_errors_of_the_search_are_those_of_a_plain_transform():
    own, plants = [one.tuned.settings for one in column().loops[::-1]], Plants.of(column_fit().system)
    case = Case(plants, list, np.ones(2), np.ones(2))
    wanted = TrueLoops(COLUMN, [0, 1]).load_errors([*map(astuple, own)])
    np.testing.assert_allclose(case.load_errors(case.laws(own)), wanted, rtol=0.03)


def test_some_loops_of_a_larger_plant_step_as_they_do_alone_and_reach_their_set_points():
    plant = lags([[0.2, 0.3, 1], [1, 1, 1], [-1, 0.5, 0.4]])
    tuned = cd.pid(plant, pairs=[(0, 2), (2, 0)], setpoint=[1, -1], derivative=True)
    assert (len(tuned.channels.measured), tuned.channels.inputs) == (2, ("u0", "u2"))
    run = tuned.simulate(300)
    np.testing.assert_allclose(run.measured[-1], [1, -1], atol=1e-6)
    for loop, measured, applied in zip(tuned.loops, run.measured.T, run.inputs.T[::-1], strict=True):
        loop.reset(0)
        np.testing.assert_allclose([loop.step(y).item() for y in measured[:50]], applied[:50], atol=1e-9)


def test_unlike_units_do_not_change_the_settings_of_a_system():
    gains = np.array([[1, 0.5], [0.3, 1]])
    plain = [(loop.kp, loop.ti) for loop in cd.pid(lags(gains)).loops]
    for scaled in (gains * [[1e4], [1]], gains * [1e4, 1]):
        first, second = cd.pid(lags(scaled)).loops
        np.testing.assert_allclose([(1e4 * first.kp, first.ti), (second.kp, second.ti)], plain, rtol=0.2)


def test_a_poor_pairing_is_told_of_a_better_one():
    poor = cd.pid(lags([[0.5, 1], [-1, 0.5]]), pairs=[(0, 0), (1, 1)])
    assert [input for _, input in poor.suggested] == ["u1", "u0"]
    assert "suggest u1 ->" in str(poor)
    with pytest.raises(cd.InputError, match=r"stable together\. The relative gains suggest u1 ->"):
        cd.pid(lags([[0.5, 1], [1, 0.5]]), pairs=[(0, 0), (1, 1)])


def test_a_schedule_keeps_its_peak_between_and_beyond_its_levels():
    tuned, openings = schedule(), np.linspace(10, 85, 11)
    peaks = [valve_at(one).peak(*astuple(tuned.settings_at(one))) for one in openings]
    assert 1.45 < max(peaks) < 1.7
    assert valve_at(85).peak(*settings(tuned.loops[0])) > 2.5
    assert tuned.loops[0].kp > 2 * tuned.loops[2].kp


def test_a_schedule_steps_as_its_settings_there_and_a_change_of_them_does_not_move_the_input():
    tuned, wiggle = with_every_part(schedule()), 1e-6 * np.random.default_rng(0).standard_normal(40)
    frozen = replace(tuned.loops[1], tuned=replace(tuned.loops[1].tuned, settings=tuned.settings_at(65)))
    moves = []
    for controller in (tuned, frozen):
        controller.reset(65)
        moves.append([controller.step(9 + one, setpoint=9).item() - 65 for one in wiggle])
    assert tuned.loops[0].setpoint_weight < 1  # or the proportional part would be 0 at rest, whatever the gain
    np.testing.assert_allclose(*moves, atol=1e-8)
    tuned.reset()
    assert tuned.step(30**0.3, setpoint=30**0.3) == pytest.approx(30, abs=1.5)


@functools.cache
def recorded(design):
    """A fresh controller, and its set points, readings and inputs in a run that saturates."""
    controller = column() if design == "column" else with_every_part(schedule())
    goals = np.repeat([[1, 0], [9, -9], [0, 1]] if design == "column" else [[2], [30], [0], [8]], 50, axis=0)
    running, rows = replace(controller), []

    def policy(measured):
        goal = goals[len(rows)].astype(float)
        rows.append((measured.copy(), goal, running.step(measured, setpoint=goal)))
        return rows[-1][2]

    cd.simulate(controller.system, len(goals), policy, rng=0)
    assert np.isin(controller.limits, [row[2] for row in rows]).sum() >= 2
    return controller, rows


@needs_compiler
@pytest.mark.parametrize("design", ["column", "schedule"])
def test_c_and_structured_text_give_the_inputs_of_step(design, tmp_path):
    from blark import parse_source_code

    controller, rows = recorded(design)
    reset, step, state = compiled(controller, tmp_path)
    cd.export(controller, tmp_path / "loop.st")
    text = (tmp_path / "loop.st").read_text()
    assert design == "column" or parse_source_code(text).exception is None  # that one's template is lqr's
    block, ends = FunctionBlock(text), ["0", "1"] if design == "column" else [""]
    reset(state, None)
    for measured, goal, wanted in rows:
        if design == "column":
            step(state, doubles(*measured), doubles(*goal), None, in_c := doubles(0, 0))
        else:
            step.restype = ctypes.c_double
            in_c = [step(state, ctypes.c_double(measured[0]), ctypes.c_double(goal[0]))]
        names = [stem + end for stem in ("Measurement", "Setpoint") for end in ends]
        own = block(**dict(zip(names, [*measured, *goal], strict=True)))
        np.testing.assert_allclose(
            [list(in_c), [own[f"Command{end}"] for end in ends]], [wanted] * 2, atol=1e-9, rtol=0
        )


@pytest.mark.parametrize("design", ["column", "schedule"])
def test_a_saved_one_prints_the_same_and_carries_on(design, tmp_path):
    controller, rows = recorded(design)
    running = replace(controller)
    for row, (measured, goal, wanted) in enumerate(rows[:70]):
        if row == 55:
            cd.save(running, tmp_path / "loops.json")
            running = cd.load(tmp_path / "loops.json")
            assert str(running) == str(controller)
        np.testing.assert_allclose(running.step(measured, setpoint=goal), wanted, atol=1e-12)


def test_the_command_tunes_pairs_and_schedules(capsys, tmp_path):
    cd.save(lags([[0.5, 1], [-1, 0.5]]), tmp_path / "two.json")
    cd.save(valve_fit(), tmp_path / "valve.json")
    names = cd.lqr(lags([[0.5, 1], [-1, 0.5]])).channels.measured
    for model, options, shown, ends in (
        ("two", f"--pair {names[0]}=u1 --pair {names[1]}=u0 --setpoint 1,2", "2 loops tuned together", [1, 2]),
        ("valve", "--at 20,80 --setpoint 8 --no-guard", "Scheduled PI controller", [8]),
    ):
        trial = tmp_path / "trial.csv"
        code, out, _ = run_cli(capsys, "pid", tmp_path / f"{model}.json", *options.split(), "--simulate", trial)
        assert (code, shown in out) == (0, True)
        measured = np.loadtxt(trial, delimiter=",", skiprows=1)[-100:, -len(ends) :]
        np.testing.assert_allclose(measured.mean(axis=0), ends, atol=0.05)
    assert "opening is kept within" in out


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (column_fit, {"pairs": [(0, 0), (1, 0)]}, "one loop at most"),
        (column_fit, {"pairs": (0, 1)}, "for each loop"),
        (column_fit, {"pairs": []}, "for each loop"),
        (column_fit, {"pairs": [("top", 0)]}, "top"),
        (column_fit, {"pairs": [(0, 0)], "output": 0}, "one or the other"),
        (column_fit, {"integral": False}, "integral"),
        (column_fit, {"setpoint": {"y0": 1}}, "Each loop"),
        (column_fit, {"present": [[1, 2]] * 3}, "3 rows"),
        (lambda: lags([[1, 2], [2, 4]]), {}, "separate set points"),
        (fed_fit, {"at": [39, 41]}, "nonlinear fit"),
        (valve_fit, {"at": 50}, "2 to 12"),
        (valve_fit, {"at": [20, np.nan]}, "2 to 12"),
        (valve_fit, {"at": [20, 150]}, "logged range"),
    ],
)
def test_what_cannot_be_tuned_is_refused(source, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.pid(source(), **options)
