"""The verdict says only what the held-out error and the intervals show, and a fit prints on one screen."""

from dataclasses import replace

import numpy as np
import pytest
from measured_logs import daisy_logs, rig_logs
from ordinary_plants import Plant, experiment, random_input
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd
from certidyn.data.notes import with_code
from certidyn.estimation.results.text import span


def stepped(rows=600, noise=0.02, lag=10.0):
    rng = np.random.default_rng(0)
    inputs = random_input(rng, "steps", rows, 10)
    return Plant(1.0, 2.5, (lag,)).simulate(inputs) + noise * rng.standard_normal(rows), inputs


def test_the_summary_quotes_the_held_out_error_of_the_table():
    outputs, inputs = stepped(noise=0.1)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs))
    error = 100 - result.assessment.find("held out", 0).fit
    assert result.verdict.level == "good"
    assert f"On held-out rows, its free run errs by {error:.0f}%" in result.verdict.summary


def test_a_slow_plant_is_scored_on_from_the_fitted_rows():
    rng = np.random.default_rng(0)
    inputs = np.repeat([0.0, 1, 0, -1, 0, 1, 1, -1], 110)
    outputs = Plant(1.0, 0.0, (120.0, 80.0)).simulate(inputs) + 0.01 * rng.standard_normal(880)
    held_out = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs)).assessment.find("held out", 0)
    assert held_out.rmse.item() == pytest.approx(0.01, rel=0.3)


def test_a_quiet_last_quarter_is_no_failure():
    inputs = np.append(np.repeat([0.0, 1, 0, -1, 1], 60), np.zeros(300))
    outputs = Plant(1.0, 2.5, (10.0,)).simulate(inputs) + 0.02 * np.random.default_rng(0).standard_normal(600)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs))
    assert result.assessment.find("held out", 0).fit > 90
    assert "simulation" in result.verdict.summary and result.verdict.level == "good"


def test_a_free_run_worse_than_a_constant_is_not_called_fit_for_simulation():
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.choice([-1.0, 1.0], 200), 10)
    outputs, drift = Plant(1.0, 2.5, (5.0,)).simulate(inputs), 0.1 * rng.standard_normal(2000).cumsum()
    result = cd.fit(cd.Trajectory(outputs=outputs + drift, inputs=inputs))
    assert result.assessment.find("held out", 0).fit < 0
    assert result.verdict.level == "fair" and "simulation" not in result.verdict.summary
    assert with_code(result.verdict.findings, "disturbed")


def test_a_wide_proof_is_not_good():
    result = cd.fit(white_run(cd.LinearSystem(0.97, 1, noise_cov=0.1), 300), cd.Linear())
    low, high = result.gain.low.item(), result.gain.high.item()
    assert result.certificate.grade == "proven" and high > 2 * low
    assert result.verdict.level == "fair" and span(low, high) in str(result)


def test_findings_on_a_gain_quote_its_interval(shared_data):
    (log,) = rig_logs(shared_data, ["tclab_prata__1"])
    result = cd.fit(log.training)
    open_gains, rough = (
        " ".join(with_code(result.verdict.findings, code)) for code in ("open gain", "too little data")
    )
    for value, low, high in zip(result.gain.value.flat, result.gain.low.flat, result.gain.high.flat, strict=True):
        assert (span(low, high) in open_gains) == (low < 0.35 * value)
        assert (span(low, high) in open_gains + rough) == (max(high - value, value - low) > 0.2 * value)
    assert len(str(result).splitlines()) <= 36 < len(result.details().splitlines())


def test_logs_that_simulate_well_are_usable_though_a_gain_is_open(shared_data):
    for log in (*daisy_logs(shared_data, ["CD_player_arm"]), *rig_logs(shared_data, ["tanker_hsva__20_05"])):
        result = cd.fit(log.training)
        assert result.verdict.usable and with_code(result.verdict.findings, "open gain")
        assert len(str(result).splitlines()) <= 36


def test_a_fit_for_simulation_only_gets_no_settings():
    inputs = np.repeat(np.random.default_rng(0).choice([-1.0, 1.0], 40), 5)
    outputs = Plant(1.0, 0.0, (4000.0,)).simulate(inputs) + 0.0006 * np.random.default_rng(1).standard_normal(200)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), cd.StateSpace(1))
    assert result.verdict.usable and not result.verdict.usable_for_control
    with pytest.raises(cd.InputError, match="gain is open"):
        cd.pid(result)


def test_a_start_that_dies_away_is_no_effect_of_the_input():
    rng = np.random.default_rng(0)
    states = 50 * 0.95 ** np.arange(400) + 0.01 * np.convolve(rng.standard_normal(400), 0.95 ** np.arange(400))[:400]
    result = cd.fit(cd.Trajectory(states, rng.standard_normal(400)), cd.Linear())
    assert result.assessment.find("held out", 0).fit > 90 and not result.verdict.usable


@pytest.mark.parametrize("name", ["drift", "resonance", "compressed", "unstable in a loop"])
def test_one_path_prints_within_24_lines(name):
    result = cd.fit(experiment(name, 0).run)
    text = str(result)
    assert len(text.splitlines()) <= 24 and span(result.gain.low.item(), result.gain.high.item()) in text


@pytest.mark.parametrize("structure", [cd.Linear(), cd.ARX(), cd.StateSpace(2), cd.Bilinear(), cd.NARX(1, 1, 1)])
def test_each_family_prints_on_one_screen(structure):
    result = cd.fit(white_run(SECOND_ORDER, 300), structure)
    assert len(str(result).splitlines()) <= 28 and "x1" in str(result)
    assert "Error bound" in result.details() and "Error bound" not in str(result)


def test_dropped_data_stays_on_the_screen():
    run = white_run(SECOND_ORDER, 300)
    states = run.states.copy()
    states[[50, 120]] = np.nan
    assert "2 rows with a missing value were dropped" in str(cd.fit(replace(run, states=states), cd.Linear()))


def test_the_command_prints_details_on_request(tmp_path, capsys):
    np.savetxt(log := tmp_path / "log.csv", np.column_stack(stepped(300)), delimiter=",", header="y,u", comments="")
    brief, whole = (
        run_cli(capsys, "fit", str(log), "--outputs", "y", "--inputs", "u", *more)[1] for more in ([], ["--details"])
    )
    assert "--details" in brief and "Fit in %" not in brief and "Fit in %" in whole
