import ctypes
import functools
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from control_plants import VALVE, fed_fit, fed_system, system_of
from scipy import io, signal
from structured_text import FunctionBlock
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd

HOSTILE = ("*/ #error (* ΔT *)\\\n??/", '=1+1"; {x}', "/* // *) END_VAR")
LIMITS = (39, 41.5)
DESIGNS = {
    "pid": lambda: cd.pid(fed_fit(), derivative=True, limits=LIMITS),
    "pid with a filter": lambda: filtered(cd.pid(fed_fit(), derivative=True, limits=LIMITS)),
    "p": lambda: cd.pid(fed_fit(), integral=False, limits=LIMITS),
    "lqr": lambda: cd.lqr(fed_fit().system, 1, 0.1, setpoint=80, limits=LIMITS),
    "lqr without integrators": lambda: cd.lqr(fed_fit().system, 1, 0.1, setpoint=80, integral=False, limits=LIMITS),
}
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler.")


def filtered(pid):
    return replace(pid, tuned=replace(pid.tuned, settings=replace(pid.tuned.settings, measurement_filter=1.7)))


@functools.cache
def recorded(design, held):
    """A controller with hostile names, and what it saw and did in a run that saturates both ways."""
    controller, plant, rng = DESIGNS[design](), fed_system(), np.random.default_rng(1)
    names = {"measured": HOSTILE[:1], "inputs": HOSTILE[1:], "disturbances": HOSTILE[2:], "time_unit": "*/ *)"}
    controller = replace(controller, channels=replace(controller.channels, **names))
    controller.reset(held)
    state, rows = plant.state_at_rest(np.array([40.0, 10])), []
    for setpoint, feed in zip(np.repeat([80.5, 90, 65, 81], 100), np.repeat([10, 11, 9.5, 10, 12], 80), strict=True):
        measured = plant.observe(state[None], np.zeros((1, 2))).item() + 0.02 * rng.standard_normal()
        (command,) = controller.step(measured, setpoint=setpoint, disturbances=feed)
        state = plant.step(state, np.array([command, feed]))
        rows.append((measured, float(setpoint), float(feed), command))
    assert (min(row[3] for row in rows), max(row[3] for row in rows)) == LIMITS
    return controller, rows


def compiled(controller, folder):
    """The header is compiled first, as a user's other files would include it."""
    for ending in "ch":
        cd.export(controller, folder / f"1 my-loop.{ending}")
    flags = "-std=c99 -pedantic -Wall -Wextra -Werror -trigraphs -shared -fPIC -nostdlib -o loop.so -include"
    subprocess.run(["cc", *flags.split(), "1 my-loop.h", "1 my-loop.c"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "loop.so"))
    return library.loop_1_my_loop_reset, library.loop_1_my_loop_step, ctypes.create_string_buffer(100_000)


def doubles(*values):
    return (ctypes.c_double * len(values))(*values)


@needs_compiler
@pytest.mark.parametrize("design", DESIGNS)
def test_compiled_c_gives_the_inputs_of_step(design, tmp_path):
    reset, c_step, state = compiled(recorded(design, None)[0], tmp_path)

    def step(measured, setpoint, feed):
        if design.startswith("p"):
            c_step.restype = ctypes.c_double
            return c_step(state, ctypes.c_double(measured), ctypes.c_double(setpoint), doubles(feed))
        is_refused = c_step(state, doubles(measured), doubles(setpoint), doubles(feed), command := doubles(0))
        assert is_refused == np.isnan(measured)
        return command[0]

    for held in (None, 40.7):
        reset(state, held and doubles(held))
        for *readings, command in recorded(design, held)[1]:
            assert step(*readings) == pytest.approx(command, abs=1e-9, rel=0)
            assert step(np.nan, 0, 0) == pytest.approx(command, abs=1e-9, rel=0)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("held", [None, 40.7])
def test_structured_text_gives_the_inputs_of_step(design, held, tmp_path):
    (controller, rows), index = recorded(design, held), "" if design.startswith("p") else "0"
    cd.export(controller, tmp_path / "loop.st")
    block = FunctionBlock((tmp_path / "loop.st").read_text(encoding="ascii"))
    if held:
        assert block(Manual=True, **{f"ManualCommand{index}": held})[f"Command{index}"] == held
    for measured, setpoint, feed, command in rows:
        own = block(Manual=False, Disturbance0=feed, **{f"Measurement{index}": measured, f"Setpoint{index}": setpoint})
        assert own[f"Command{index}"] == pytest.approx(command, abs=1e-9, rel=0)


@needs_compiler
def test_a_gain_for_each_mode_is_exported(tmp_path):
    plant = cd.JumpSystem([np.diag([1.1, 0.5]), [[0.3, 1], [0, 0.9]]], [np.eye(2)] * 2, transition=[[0.9, 0.1]] * 2)
    controller = cd.lqr(plant, limits=(-1, np.inf))
    (reset, step, state), inputs = compiled(controller, tmp_path), doubles(0, 0)
    cd.export(controller, tmp_path / "loop.st")
    block = FunctionBlock((tmp_path / "loop.st").read_text())
    reset(state, None)
    for mode in (0, 1):
        wanted, own = controller.step([3, -2], mode), block(Measurement0=3, Measurement1=-2, Mode=mode)
        assert step(state, doubles(3, -2), None, None, mode, inputs) == 0
        np.testing.assert_allclose([list(inputs), [own["Command0"], own["Command1"]]], [wanted] * 2)
    assert step(state, doubles(3, -2), None, None, 2, inputs) == 1


def test_a_mat_file_holds_the_sampled_and_the_continuous_plant(tmp_path):
    result = fed_fit()
    cd.export(result, tmp_path / "model.mat")
    own = io.loadmat(tmp_path / "model.mat")
    sampled = signal.dstep((*(own[name] for name in "ABCD"), own["Ts"].item()), n=60)[1]
    np.testing.assert_allclose(np.stack(sampled, axis=2), result.system.step_response(60), atol=1e-9)
    np.testing.assert_allclose(own["Dc"] - own["Cc"] @ np.linalg.solve(own["Ac"], own["Bc"]), [[2, -0.7]], rtol=0.02)
    np.testing.assert_allclose(own["IODelay"], [[3.4, 9.2]], atol=0.5)
    assert ([name.item() for name in own["InputName"][:, 0]], own["TimeUnit"]) == (["valve", "feed"], "seconds")
    np.testing.assert_allclose(own["u0"].ravel(), [40, 10], atol=0.3)


def test_the_command_writes_step_responses_until_they_settle(capsys, tmp_path):
    result = fed_fit(("=1+1", "valve", "feed"))
    cd.save(result, tmp_path / "fit.json")
    assert run_cli(capsys, "export", tmp_path / "fit.json", tmp_path / "steps.csv", "--bounds")[0] == 0
    header = (tmp_path / "steps.csv").read_text().splitlines()[0]
    assert header.startswith("time (s),'=1+1 from valve,'=1+1 from valve low,")
    time, value, low, high = np.loadtxt(tmp_path / "steps.csv", delimiter=",", skiprows=1).T[:4]
    np.testing.assert_allclose(value, VALVE.step_response(len(time)), atol=0.02)
    assert value[-1] == pytest.approx(result.system.gain[0, 0], rel=2e-3)
    assert low[-1] < value[-1] < high[-1]
    assert len(time) < 250


@pytest.mark.parametrize(
    ("item", "name", "options", "message"),
    [
        (lambda: SECOND_ORDER, "loop.c", {}, "first design a controller"),
        (lambda: cd.pid(system_of(VALVE)), "loop.csv", {}, "Cannot write a controller"),
        (lambda: cd.pid(system_of(VALVE)), "loop.c", {"steps": 5}, "step responses"),
        (lambda: cd.LinearSystem(1.1, 1), "steps.csv", {}, "never settles"),
        (lambda: SECOND_ORDER, "steps.csv", {"steps": 10**8}, "limit"),
        (lambda: SECOND_ORDER, "steps.csv", {"bounds": True}, "no bounds"),
        (lambda: cd.fit(white_run(SECOND_ORDER, 99), cd.Bilinear()), "model.mat", {}, "linearise"),
        (lambda: "loop", "loop.c", {}, "The call is"),
    ],
)
def test_what_cannot_be_exported_leaves_no_file(item, name, options, message, tmp_path):
    with pytest.raises(cd.InputError, match=message):
        cd.export(item(), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
