import json

import numpy as np
import pytest
import typer
from support import BLEMISHES, blemished, run_cli, white_run, write_log
from typer.testing import CliRunner

import certidyn as cd
from certidyn import StateSpace
from certidyn.cli.commands import compare as compare_command
from certidyn.selection.comparison import compare

PLANT = cd.LinearSystem([[1.5, 1], [-0.7, 0]], [1, 0.5], [1, 0], sensor_cov=0.2)
RUN = white_run(PLANT, 800)


def test_models_are_ranked_on_the_same_held_out_rows():
    table = compare(RUN, {"short": cd.ARX(1, 1, 1), "right": StateSpace(2), "states": cd.Linear()})
    assert [entry.name for entry in table.entries] == ["right", "short"]
    assert "states was not fitted" in str(table)
    first, short = 800 - table.rows, cd.fit(RUN[:600], cd.ARX(1, 1, 1))
    errors = short.simulate(RUN[first - 1 :])[1:] - RUN.outputs[first:]
    assert first == 600 + table.best.warmup
    assert table.entries[1].error == pytest.approx(np.sqrt(np.mean(errors**2)) / RUN.outputs[first:].std())


@pytest.mark.parametrize("blemish", BLEMISHES)
def test_missing_readings_leave_the_ranking(blemish):
    models = {
        "short": cd.fit(RUN, cd.ARX(1, 1, 1)),
        "long": cd.fit(RUN, cd.ARX(4, 4, 1)),
        "right": cd.fit(RUN, StateSpace(2)),
    }
    inputs = np.repeat(np.random.default_rng(1).standard_normal(400), 10)
    fresh = cd.simulate(PLANT, len(inputs), inputs, rng=2)
    holed = blemished(fresh, blemish)
    clean, found = compare(fresh, models), compare(holed, models)
    assert found.rows == np.isfinite(holed.outputs[max(model.warmup for model in models.values()) :]).sum()
    for before, after in zip(clean.entries, found.entries, strict=True):
        assert (after.name, after.error) == (before.name, pytest.approx(before.error, rel=0.15))
        assert after.scores[0].rmse > 0.2**0.5 * 0.9  # no model is shown the reading that it predicts


def test_a_fitted_model_is_not_scored_on_rows_held_out_from_the_others():
    fitted, fresh = cd.fit(RUN, cd.ARX(1, 1, 1)), white_run(PLANT, 200, 1)
    with pytest.raises(cd.InputError, match="validation"):
        compare(RUN, [fitted, None])
    assert compare(RUN, [fitted, None], validation=fresh).entries[1].result is fitted
    assert compare(fresh, [fitted]).rows == 199


def test_the_commands_take_the_models_and_their_options(tmp_path, capsys):
    log, saved, app = write_log(tmp_path / "log.csv", RUN), tmp_path / "model.json", typer.Typer()
    columns = [str(log), "--outputs", "y", "--inputs", "u"]
    code, out, _ = run_cli(capsys, "fit", *columns, "--order", 2, "--stable", "--focus", "simulation", "--save", saved)
    assert (code, "order 2, delay 1, focus simulation" in out) == (0, True)
    app.command()(compare_command.command)
    models = ["--model", "default", "--model", "narx --output-lags 1 --input-lags 1 --delay 1 --narx-degree 2"]
    output = CliRunner().invoke(app, [*columns, *models, "--saved", str(saved), "--validation", str(log), "--json"])
    *linear, last = (model["model"][:4] for model in json.loads(output.stdout)["models"])
    assert (sorted(linear), last) == (["stat", "tran"], "NARX")
    assert CliRunner().invoke(app, [*columns, "--model", "arx --lags 2"]).exit_code == 2
