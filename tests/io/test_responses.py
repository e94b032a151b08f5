"""Frequency responses in tables and universal files."""

import numpy as np
import pytest
import pyuff
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import certidyn as cd
from certidyn.cli import app

HERTZ = np.geomspace(0.002, 0.3, 60)
RESPONSE = 2 * np.exp(-6j * np.pi * HERTZ) / (20j * np.pi * HERTZ + 1)
GAIN, TURNS = np.abs(RESPONSE), np.unwrap(np.angle(RESPONSE))


def table(tmp_path, header, *columns):
    np.savetxt(tmp_path / "bode.csv", np.column_stack(columns), delimiter=",", header=header, comments="")
    return tmp_path / "bode.csv"


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("frequency,real,imaginary", (HERTZ, RESPONSE.real, RESPONSE.imag)),
        ("Im(H),omega,Re(H)", (RESPONSE.imag, 2 * np.pi * HERTZ, RESPONSE.real)),
        ("Frequency (rad/s),Gain [dB],Phase (deg)", (2 * np.pi * HERTZ, 20 * np.log10(GAIN), np.degrees(TURNS))),
        ("freq_kHz,mag,phase_rad", (HERTZ[::-1] / 1000, GAIN[::-1], TURNS[::-1])),
        ("f,magnitude,phase", (HERTZ, 20 * np.log10(GAIN), np.angle(RESPONSE, deg=True))),
        ("FreqHz,MagdB,Phase", (HERTZ, 20 * np.log10(GAIN), np.angle(RESPONSE))),
    ],
)
def test_a_table_is_read_as_its_header_says_and_never_as_a_log(tmp_path, header, columns):
    path = table(tmp_path, header, *columns)
    data = cd.read_response(path)
    assert_allclose(data.frequencies, HERTZ)
    assert_allclose(data.response[:, 0, 0], RESPONSE)
    for columns in ({}, {"outputs": 1, "inputs": 0}, {"outputs": [1, 2], "time": 0}):
        with pytest.raises(cd.InputError, match="read_response"):
            cd.read(path, **columns)


def test_what_a_header_leaves_open_is_asked_for(tmp_path):
    path = table(tmp_path, "frequency,magnitude,phase", HERTZ, GAIN, TURNS)
    with pytest.raises(cd.InputError, match="degrees or in radians"):
        cd.read_response(path)
    assert_allclose(cd.read_response(path, units="rad,rad/s").frequencies, HERTZ / (2 * np.pi))
    assert "taken as linear" in cd.read_response(path, units="rad").notes[-1]
    with pytest.raises(cd.InputError, match="unit"):
        cd.read_response(path, units="grad")
    with pytest.raises(cd.InputError, match="A response needs"):
        cd.read_response(table(tmp_path, "a,b,c", HERTZ, GAIN, TURNS))


def test_a_log_of_a_frequency_stays_a_log(tmp_path):
    grid = 50 + np.sin(np.arange(60))
    assert cd.read(table(tmp_path, "frequency,amplitude,phase", grid, GAIN, TURNS), outputs="frequency")
    assert cd.read(table(tmp_path, "time,frequency,amplitude,phase", np.arange(60), HERTZ, GAIN, TURNS), outputs=1)


def test_the_responses_of_a_universal_file(tmp_path):
    lines, path = np.arange(1, 21) / 2, tmp_path / "frf.uff"
    values = np.random.default_rng(0).standard_normal((2, 2, 40)).view(complex)
    common = {"type": 58, "binary": 0, "func_type": 4, "rsp_dir": 3, "ref_dir": -1, "x": lines, "abscissa_spacing": 1}
    common |= {"abscissa_spec_data_type": 18, "ordinate_spec_data_type": 12, "orddenom_spec_data_type": 13}
    sets = [common | {"rsp_node": 1 + o, "ref_node": 7 + i, "data": values[o, i]} for o, i in np.ndindex(2, 2)]
    pyuff.UFF(str(path)).write_sets(sets, mode="overwrite")
    data = cd.read_response(path)
    assert data.names == ("1+Z", "2+Z")
    assert_allclose(data.response, values.transpose(2, 0, 1), atol=1e-5)
    with pytest.raises(cd.InputError, match="read_response"):
        cd.read(path)
    pyuff.UFF(str(path)).write_sets(sets[:3], mode="overwrite")
    with pytest.raises(cd.InputError, match="each point and reference"):
        cd.read_response(path)


@pytest.mark.parametrize("named", [[], ["--outputs", "real,imag", "--inputs", "0"]])
def test_the_command_line_fits_a_table_as_a_response(tmp_path, named):
    path, saved = table(tmp_path, "frequency_hz,real,imag", HERTZ, RESPONSE.real, RESPONSE.imag), tmp_path / "fit.json"
    outcome = CliRunner().invoke(app, ["fit", str(path), *named, "--poles", "1", "--zeros", "0", "--save", str(saved)])
    assert "2 exp(-3 s) / (10 s + 1)" in outcome.output
    assert ("was not used" in outcome.output) == bool(named)
    assert cd.load(saved).gain.value == pytest.approx(2)


def test_rows_without_a_frequency_are_named(tmp_path):
    path = table(tmp_path, "frequency_hz,real,imag", np.append(np.nan, HERTZ[1:]), RESPONSE.real, RESPONSE.imag)
    assert "1 row(s) without a frequency were left out." in cd.read_response(path).notes
    path.write_text("frequency_hz,real,imag\n")
    with pytest.raises(cd.InputError, match="no row with a frequency"):
        cd.read_response(path)
