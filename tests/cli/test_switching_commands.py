import json
from dataclasses import replace

import numpy as np
from support import run_cli, white_run, write_log
from switching_plants import BILINEAR, JUMP

import certidyn as cd

COLUMNS = "--states", "x0,x1", "--inputs"


def test_a_jump_model_goes_from_a_synthetic_log_to_a_replay(tmp_path, capsys):
    plant, log, model = (tmp_path / name for name in ("plant.json", "log.csv", "model.json"))
    cd.save(JUMP, plant)
    assert not run_cli(capsys, "simulate", plant, "--steps", 2000, "--excitation", 1, "--output", log)[0]
    options = "--mode", "mode", "--modes", "idle,load,fault", "--known-b", "1;0|0.5;1|0;0", "--save", model
    code, text, _ = run_cli(capsys, "fit", log, *COLUMNS, "u", *options)
    assert not code
    assert "Mode fault is undetermined" in text
    assert "idle -> load" in text
    np.testing.assert_allclose(cd.load(model).system.A[:2], JUMP.A, atol=0.05)
    assert "RMSE" in run_cli(capsys, "simulate", model, log, "--mode", "mode")[2]
    assert "--mode" in run_cli(capsys, "simulate", model, log, "--like", "none")[2]
    hidden = json.loads(run_cli(capsys, "fit", log, *COLUMNS, "u", "--hidden", "1,2", "--json")[1])
    assert (hidden["structure"]["hidden"], hidden["certificate"]["grade"]) == (2, "approximate")


def test_a_label_stays_text_in_a_synthetic_log(tmp_path, capsys):
    cd.save(replace(JUMP, modes=["=1+1", "on"]), tmp_path / "plant.json")
    lines = run_cli(capsys, "simulate", tmp_path / "plant.json", "--steps", 200)[1].splitlines()
    assert {line.split(",")[-1] for line in lines} == {"mode", "'=1+1", "on"}


def test_bilinear_and_feature_models(tmp_path, capsys):
    log, model = write_log(tmp_path / "log.csv", white_run(BILINEAR, 2000)), tmp_path / "model.json"
    document = json.loads(run_cli(capsys, "fit", log, *COLUMNS, "u0,u1", "--model", "bilinear", "--json")[1])
    np.testing.assert_allclose(document["system"]["A"], BILINEAR.A, atol=0.03)
    options = "--degree", 2, "--features-of", "x0", "--about", "x0=1", "--delays", 1, "--schedule", "u0"
    assert not run_cli(capsys, "fit", log, *COLUMNS, "u0,u1", *options, "--save", model)[0]
    assert "(x0[t]-1)^2*u0[t]" in cd.load(model).system.terms
    assert len(run_cli(capsys, "simulate", model, "--steps", 20, "--initial", "1,0")[1].splitlines()) == 21


def test_the_occupancy_log(shared_data, capsys):
    log = shared_data / "occupancy" / "datatraining.txt"
    options = "--states", "Temperature,CO2", "--mode", "Occupancy", "--time", "date", "--model", "jump", "--json"
    document = json.loads(run_cli(capsys, "fit", log, *options)[1])
    modes = np.loadtxt(log, delimiter=",", skiprows=1, usecols=7)
    assert document["system"]["modes"] == [0, 1]
    assert document["certificate"]["grade"] == "approximate"
    np.testing.assert_allclose(document["system"]["transition"][1][1], modes[1:][modes[:-1] == 1].mean())
