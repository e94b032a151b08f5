import json
import os
from dataclasses import replace

import numpy as np
import pytest
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd
from certidyn.data.notes import Note


def test_a_system_round_trips(tmp_path):
    system = cd.LinearSystem([[0.5]], C=[[2]], sensor_cov=0.1, dt=0.25)
    cd.save(system, tmp_path / "system.json")
    loaded = cd.load(tmp_path / "system.json")
    assert (loaded.B.shape, loaded.dt, loaded.are_states) == ((1, 0), 0.25, False)
    np.testing.assert_array_equal(loaded.sensor_cov, system.sensor_cov)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(cd.InputError, match="No space"):
        cd.save(SECOND_ORDER, tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade"),
        ({"format": "other"}, "not a certidyn"),
        ({"type": "Popen"}, "damaged"),
        ({"A": [[1, 2]]}, "damaged"),
        ({"offset": []}, "damaged"),
    ],
)
def test_foreign_and_damaged_files_are_refused_even_without_a_checksum(tmp_path, change, message):
    path = tmp_path / "system.json"
    cd.save(SECOND_ORDER, path)
    document = json.loads(path.read_text())
    del document["checksum"]
    path.write_text(json.dumps(document | change))
    with pytest.raises(cd.InputError, match=message):
        cd.load(path)


def test_any_emptied_field_is_refused_and_another_layout_is_not(tmp_path):
    path = tmp_path / "model.json"
    cd.save(cd.fit(white_run(SECOND_ORDER, 200), cd.Linear()), path)
    text = path.read_text()
    for part in ("system", "certificate", "channels", "source"):
        for key in (key for key, value in json.loads(text)[part].items() if value):
            document = json.loads(text)
            document[part][key] = type(document[part][key])()
            path.write_text(json.dumps(document))
            with pytest.raises(cd.InputError, match="changed since it was saved"):
                cd.load(path)
    path.write_text(json.dumps(json.loads(text), indent=2, sort_keys=True), newline="\r\n")
    assert cd.load(path).rows == json.loads(text)["rows"]


@pytest.mark.parametrize("name", ["model.mat", "model.PKL", "model.json.gz", "model.csv"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    with pytest.raises(cd.InputError, match=r"is JSON\. Name it model\.json\."):
        cd.save(SECOND_ORDER, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_name_that_promises_nothing_is_taken(tmp_path):
    for name in ("model", "oven.2031-05"):
        cd.save(SECOND_ORDER, tmp_path / name)
        assert cd.load(tmp_path / name).state_size == 2


def test_the_command_refuses_the_name_before_it_reads_the_log(tmp_path, capsys):
    code, _, error = run_cli(capsys, "fit", tmp_path / "absent.csv", "--outputs", "y", "--save", tmp_path / "a.mat")
    assert code
    assert "a.json" in error


def test_notes_stay_plain_sentences_and_keep_their_codes(tmp_path):
    result = cd.fit(white_run(SECOND_ORDER, 200), cd.Linear())
    cd.save(replace(result, notes=(Note("averaged", "One."), "Two.")), tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_text())
    assert document["notes"] == ["One.", "Two."]
    loaded = cd.load(tmp_path / "model.json")
    assert [(note.code, note) for note in loaded.notes] == [("averaged", "One."), ("remark", "Two.")]
    assert document["sections"] == [section.as_data() for section in loaded.sections()]
