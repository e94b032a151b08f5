"""Universal files, compared with what pyuff reads and writes."""

import numpy as np
import pytest
import pyuff

import certidyn as cd
from certidyn.io.read import describe

TIMES = np.arange(50) * 0.01
FORCE, MOTION = np.random.default_rng(0).normal(size=(2, 50))


def write(path, *functions):
    common = {
        "type": 58,
        "binary": 0,
        "func_type": 1,
        "rsp_node": 12,
        "rsp_dir": -3,
        "ref_node": 0,
        "ref_dir": 0,
        "x": TIMES,
    }
    common |= {
        "abscissa_spacing": 1,
        "abscissa_spec_data_type": 17,
        "ordinate_spec_data_type": 1,
        "orddenom_spec_data_type": 0,
    }
    pyuff.UFF(str(path)).write_sets([common | function for function in functions], mode="overwrite")
    return path


@pytest.mark.parametrize(
    ("file", "name", "unit", "step"),
    [
        ("Sample_UFF58b_bin.uff", "Mic 01", "Pa", 1.52588e-5),
        ("time-history-not-all-columns-filled.uff", "1x", "m/s²", 5e-5),
    ],
)
def test_public_time_histories_agree_with_pyuff(shared_data, file, name, unit, step):
    path = shared_data / "formats" / file
    [run] = cd.read(path, outputs=name)
    np.testing.assert_array_equal(run.outputs[:, 0], pyuff.UFF(str(path)).read_sets(0)["data"])
    assert run.dt == pytest.approx(step)
    assert unit in str(describe(path)[0])


def test_spectra_are_refused_as_a_log(shared_data):
    with pytest.raises(cd.InputError, match=r"spectra.*Power Spectral Density.*time histories"):
        cd.read(shared_data / "formats" / "sample_dataset58_psd.uff")


def test_a_force_and_a_motion_at_one_point_are_told_apart_beside_a_spectrum(tmp_path):
    spectrum = {"func_type": 4, "data": FORCE + 1j * MOTION, "abscissa_spec_data_type": 18}
    force, motion = {"data": FORCE, "ordinate_axis_lab": "Force"}, {"data": MOTION, "ordinate_axis_lab": "Motion"}
    [run] = cd.read(write(tmp_path / "test.unv", force, spectrum, motion), inputs="12-Z Force", outputs="12-Z Motion")
    np.testing.assert_allclose(np.c_[run.inputs, run.outputs], np.c_[FORCE, MOTION], rtol=1e-10)
    assert run.dt == pytest.approx(0.01)


def test_a_universal_file_that_was_cut_short_gives_what_is_whole(tmp_path):
    path = write(tmp_path / "test.uff", {"data": FORCE}, {"data": MOTION, "rsp_node": 13})
    path.write_bytes(path.read_bytes()[:-300])
    [run] = cd.read(path, outputs="12-Z")
    np.testing.assert_allclose(run.outputs[:, 0], FORCE, rtol=1e-10)
    assert any("cut short" in note for note in run.notes)


def test_the_last_line_needs_no_line_end(tmp_path):
    path = write(tmp_path / "test.uff", {"data": FORCE}, {"data": MOTION, "rsp_node": 13})
    path.write_bytes(path.read_bytes().rstrip() + b" " * 74)
    np.testing.assert_allclose(cd.read(path, outputs="13-Z")[0].outputs[:, 0], MOTION, rtol=1e-10)
