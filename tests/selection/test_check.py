"""Whether a model holds on another log."""

import json
from dataclasses import replace

import numpy as np
import pytest
from ordinary_plants import Plant, closed_loop
from support import BLEMISHES, SECOND_ORDER, blemished, run_cli, white_run, write_log

import certidyn as cd

PLANT = Plant(2.0, 4.0, (12.0,))


def log(plant=PLANT, seed=1, noise=0.03, drift=0.0, level=0.0, loop=False):
    rng = np.random.default_rng(seed)
    moves = np.append(np.zeros(20), np.repeat(rng.choice([-0.5, 0.5], 30), 20))
    disturbance = noise * rng.standard_normal(len(moves)) + drift * rng.standard_normal(len(moves)).cumsum()
    if loop:
        moves, measured = closed_loop(plant, moves, disturbance, 0.5, 12)
    else:
        measured = plant.simulate(moves) + disturbance
    return cd.Trajectory(outputs=measured + 50 + 7 * level, inputs=moves + 10 + level)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "model.json"
    cd.save(cd.fit(log(seed=0), cd.StateSpace(1, delay=5)), path)
    return path


@pytest.mark.parametrize("conditions", [{}, {"drift": 0.02}, {"level": 30}, {"loop": True, "drift": 0.01}])
def test_only_a_change_of_the_plant_counts(saved, conditions):
    model = cd.load(saved)
    assert cd.check(model, log(**conditions)).holds
    changed = cd.check(model, log(replace(PLANT, gain=2.5), **conditions))
    assert not changed.holds
    assert (changed.findings[0].code, changed.changes[0].value) == ("gain", pytest.approx(0.25, abs=0.06))


@pytest.mark.parametrize(
    ("plant", "kind", "value"),
    [(replace(PLANT, lags=(24.0,)), "lag", 1.0), (replace(PLANT, dead_time=19.0), "dead time", 15.0)],
)
def test_it_names_and_sizes_what_changed(saved, plant, kind, value):
    (change,) = cd.check(cd.load(saved), log(plant)).changes
    assert (change.kind, change.value) == (kind, pytest.approx(value, rel=0.1))


@pytest.mark.parametrize("blemish", BLEMISHES)
@pytest.mark.parametrize(
    "structure", [cd.TransferFunction(), cd.StateSpace(1, delay=5), cd.ARX(6, 6, 5)], ids=["tf", "ss", "arx"]
)
def test_missing_readings_leave_the_answer(structure, blemish):
    model = cd.fit(log(seed=0, drift=0.004), structure)
    same = cd.check(model, blemished(log(drift=0.004), blemish))
    assert (same.holds, same.findings, same.rows) == (True, (), len(log()))
    for plant in (replace(PLANT, gain=2.5), replace(PLANT, lags=(24.0,))):
        run = log(plant, drift=0.004)
        clean, found = (cd.check(model, one).changes[0] for one in (run, blemished(run, blemish)))
        assert (found.kind, found.value) == (clean.kind, pytest.approx(clean.value, abs=clean.high - clean.low))


def test_sparse_states_are_filtered_and_a_nonlinear_model_says_what_it_lacks():
    training = white_run(SECOND_ORDER, 30_000)
    same, changed = (
        blemished(white_run(plant, 3000, 1), "every fifth row")
        for plant in (SECOND_ORDER, replace(SECOND_ORDER, B=1.25 * SECOND_ORDER.B))
    )
    model = cd.fit(training, cd.Linear())
    assert cd.check(model, same).holds
    change = cd.check(model, changed).changes[-1]
    assert (change.kind, change.output, change.value) == ("gain", "x1", pytest.approx(0.25, abs=0.05))
    with pytest.raises(cd.InputError, match="can predict only 0 readings"):
        cd.check(cd.fit(training, cd.Bilinear()), same)


def test_noise_and_range_are_reported_and_a_quiet_log_confirms_nothing(saved):
    model = cd.load(saved)
    outcome = cd.check(model, log(noise=0.12, level=30))
    assert (outcome.holds, [finding.code for finding in outcome.findings]) == (True, ["noise", "operating range"])
    assert [finding.code for finding in cd.check(model, log()[:20]).findings] == ["weak input"]
    with pytest.raises(cd.InputError, match="Record more"):
        cd.check(model, log()[:5])


@pytest.mark.parametrize("structure", [cd.Linear(), cd.Bilinear(), cd.Features(degree=2)])
def test_state_models_with_gaps_and_several_runs(structure):
    model, states = cd.fit(white_run(SECOND_ORDER, 1000), structure), white_run(SECOND_ORDER, 600, 1).states.copy()
    states[[100, 300]] = np.nan
    assert cd.check(
        model, [replace(white_run(SECOND_ORDER, 600, 1), states=states), white_run(SECOND_ORDER, 50, 2)]
    ).holds
    assert not cd.check(model, white_run(replace(SECOND_ORDER, B=1.25 * SECOND_ORDER.B), 2000, 1)).holds
    assert not cd.check(model, white_run(replace(SECOND_ORDER, A=0.8 * SECOND_ORDER.A), 2000, 1)).holds


def test_a_model_without_inputs():
    runs = [
        cd.simulate(cd.LinearSystem(pole, noise_cov=1), 2000, rng=seed) for seed, pole in enumerate([0.8, 0.8, 0.6])
    ]
    model = cd.fit(runs[0], cd.Linear())
    assert [cd.check(model, run).holds for run in runs[1:]] == [True, False]


def test_validation_and_the_report_judge_the_log_that_they_are_given(saved, tmp_path):
    changed, structure = log(replace(PLANT, gain=3.0)), cd.StateSpace(1, delay=5)
    assert cd.fit(log(seed=0), structure, validation=log()).verdict.usable
    cd.save(cd.fit(log(seed=0), structure, validation=changed), tmp_path / "validated.json")
    verdict = cd.load(tmp_path / "validated.json").verdict
    assert (verdict.usable, verdict.findings[0].code) == (False, "gain")
    page = cd.report(cd.load(saved), data=changed).page
    assert (page.tone, page.sections[0].code) == ("bad", "check")


def test_the_command_exits_with_its_answer(capsys, saved, tmp_path):
    same, changed = (
        write_log(tmp_path / "same.csv", log()),
        write_log(tmp_path / "new.csv", log(replace(PLANT, gain=2.5))),
    )
    assert run_cli(capsys, "check", saved, same)[0] == 0
    code, out, _ = run_cli(capsys, "check", saved, changed, "--json")
    assert (code, json.loads(out)["holds"], json.loads(out)["changes"][0]["kind"]) == (1, False, "gain")
    assert run_cli(capsys, "check", saved, changed, "--tolerance", "40%")[0] == 0


def test_the_answer_is_the_same_however_the_rates_were_matched(tmp_path):
    def read(gain, seed, **options):
        rng = np.random.default_rng(seed)
        moves = np.append(np.zeros(53), np.repeat(rng.uniform(-1, 1, 40), 103))
        outputs = Plant(gain, 20.0, (40.0,)).simulate(moves) + 0.05 * rng.standard_normal(len(moves))
        table = np.column_stack([0.1 * np.arange(len(moves)), moves, outputs])
        np.savetxt(tmp_path / "log.csv", table, delimiter=",", header="t,u,y", comments="")
        return cd.read(tmp_path / "log.csv", outputs="y", inputs="u", time="t", **options)

    model = cd.fit(read(2.0, 0, decimate=10), cd.TransferFunction(1, 0))
    for options in ({}, {"like": model}, {"decimate": 10, "antialias": True}, {"resample": True, "dt": 1.0}):
        assert cd.check(model, read(2.0, 1, **options)).holds
        (change,) = cd.check(model, read(2.4, 1, **options)).changes
        assert (change.kind, change.value) == ("gain", pytest.approx(0.2, abs=0.02))


def tanks(x, u, p):
    between = p.link * (x[0] - x[1])
    return [(u[0] - between - p.leak * x[0]) / p.area, u[1] + between - p.drain * x[1]]


TANKS = {"area": 2.0, "link": 0.15, "leak": 0.1, "drain": 0.2}


def tank_log(seed, delay=0, **changed):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(0, 1, (16, 2)).repeat(25, axis=0)
    system = cd.GreyBox(tanks, TANKS | changed).sampled(1.0, 2, 2, noise_cov=0.03**2)
    outputs = cd.simulate(system, 400, np.roll(inputs, delay, axis=0), rng=rng).outputs[:400]
    return cd.Trajectory(outputs=outputs, inputs=inputs)


@pytest.fixture(scope="module")
def grey_box():
    return cd.fit(tank_log(0), cd.GreyBox(tanks, TANKS))


@pytest.mark.parametrize("changed", [{"area": 3.5}, {"link": 0.06}, {"drain": 0.26}, {"area": 1.2, "leak": 0.16}])
def test_a_grey_box_names_the_parameters_that_changed(grey_box, changed):
    outcome = cd.check(grey_box, tank_log(1, **changed))
    found = {change.parameter: TANKS.get(change.parameter, 0) + change.value for change in outcome.changes}
    assert not outcome.holds and found == pytest.approx(changed, rel=0.05)
    assert outcome.findings[0].code == "parameter"


def test_a_grey_box_blames_no_parameter_for_what_none_explains(grey_box):
    assert cd.check(grey_box, tank_log(1)).holds
    kinds = {change.kind for change in cd.check(grey_box, tank_log(1, delay=6)).changes}
    assert "dead time" in kinds and "parameter" not in kinds
