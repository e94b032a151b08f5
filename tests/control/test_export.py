import ctypes
import functools
import itertools
import json
import re
import shutil
import subprocess
from dataclasses import replace

import control
import numpy as np
import pytest
from compiled_c import compiled, doubles, needs_compiler
from control_plants import VALVE, fed_fit, fed_system, system_of
from scipy import io, signal
from structured_text import FunctionBlock
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd

HOSTILE = ("*/ #error (* ΔT *)\\\n??/", '=1+1"; {x}', "/* // *) END_VAR")
LIMITS = (39, 41.5)
INVALID = [(np.nan, 80, 10), (80, -np.inf, 10), (80, 80, -np.nan), (-3e38, 80, 10)]
DESIGNS = {
    "pid": lambda: cd.pid(fed_fit(), derivative=True, limits=LIMITS),
    "pid with a filter": lambda: filtered(cd.pid(fed_fit(), derivative=True, limits=LIMITS)),
    "p": lambda: cd.pid(fed_fit(), integral=False, limits=LIMITS),
    "lqr": lambda: cd.lqr(fed_fit().system, 1, 0.1, setpoint=80, limits=LIMITS),
    "lqr without integrators": lambda: cd.lqr(fed_fit().system, 1, 0.1, setpoint=80, integral=False, limits=LIMITS),
}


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


@needs_compiler
@pytest.mark.parametrize("design", DESIGNS)
def test_compiled_c_gives_the_inputs_of_step(design, tmp_path):
    reset, c_step, state = compiled(recorded(design, None)[0], tmp_path)

    def step(measured, setpoint, feed):
        if design.startswith("p"):
            c_step.restype = ctypes.c_double
            return c_step(state, ctypes.c_double(measured), ctypes.c_double(setpoint), doubles(feed))
        is_refused = c_step(state, doubles(measured), doubles(setpoint), doubles(feed), command := doubles(0))
        assert is_refused == (not np.abs([measured, setpoint, feed]).max() < 1e30)
        return command[0]

    for held in (None, 40.7):
        reset(state, doubles(held or np.nan))
        assert step(np.nan, 0, 0) == pytest.approx(held or np.clip(recorded(design, held)[0].input_levels[0], *LIMITS))
        for (*readings, command), invalid in zip(recorded(design, held)[1], itertools.cycle(INVALID)):
            assert step(*readings) == pytest.approx(command, abs=1e-9, rel=0)
            assert step(*invalid) == pytest.approx(command, abs=1e-9, rel=0)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("held", [None, 40.7])
def test_structured_text_gives_the_inputs_of_step(design, held, tmp_path):
    (controller, rows), index = recorded(design, held), "" if design.startswith("p") else "0"
    cd.export(controller, tmp_path / "loop.st")
    block = FunctionBlock((tmp_path / "loop.st").read_text(encoding="ascii"))

    def step(measured, setpoint, feed):
        own = block(Manual=False, Disturbance0=feed, **{f"Measurement{index}": measured, f"Setpoint{index}": setpoint})
        return own[f"Command{index}"], own["Fault"]

    assert step(*INVALID[0]) == (pytest.approx(np.clip(controller.input_levels[0], *LIMITS)), True)
    for manual in (held, np.nan) if held else ():
        assert block(Manual=True, **{f"ManualCommand{index}": manual})[f"Command{index}"] == held
    for (*readings, command), invalid in zip(rows, itertools.cycle(INVALID)):
        assert step(*readings) == (pytest.approx(command, abs=1e-9, rel=0), False)
        assert step(*invalid) == (pytest.approx(command, abs=1e-9, rel=0), True)


def test_structured_text_passes_a_parser_and_has_no_literal_that_a_compiler_refuses(tmp_path):
    from blark import parse_source_code

    plain = system_of(VALVE)
    for controller in (recorded("pid with a filter", None)[0], cd.pid(plain), cd.lqr(cd.LinearSystem(0.5, 1))):
        cd.export(controller, tmp_path / "_PID__.st")
        text = (tmp_path / "_PID__.st").read_text()
        assert parse_source_code(text).exception is None
        assert "FUNCTION_BLOCK FB_PID\n" in text
        assert max(map(int, re.findall(r"\dE\+(\d+)", text))) < 38
    assert parse_source_code(text.replace("END_IF;", "", 1)).exception is not None


@pytest.mark.skipif(not shutil.which("c++"), reason="There is no C++ compiler.")
def test_cpp_links_two_controllers_with_long_names_and_gets_their_period_in_seconds(tmp_path):
    names = [f"reactor_jacket_temperature_loop_{end}" for end in "ab"]
    designs = [recorded(design, None)[0] for design in ("pid with a filter", "lqr")]
    pid, lqr = (replace(one, channels=replace(one.channels, time_unit="min"), signals=None) for one in designs)
    for controller, name in zip((pid, lqr), names, strict=True):
        for ending in ("c", "h", "st"):
            cd.export(controller, tmp_path / f"{name}.{ending}")
        assert "Call it every 60 s." in (tmp_path / f"{name}.st").read_text()
    program = """
        #include "@_a.h"
        #include "@_b.h"
        extern "C" int printf(const char *, ...);
        int main() {
            @_a_state a; @_b_state b; double feed = 10, level = 79, goal = 80, input;
            @_a_reset(&a, nullptr); @_b_reset(&b, nullptr);
            @_a_step(&a, 80, 80, &feed); @_b_step(&b, &level, &goal, &feed, &input);
            printf("%.17g %.17g %.17g", $_A_DT, @_a_step(&a, 79.9, 80, &feed), input);
        }
    """
    stem = names[0].removesuffix("_a")
    (tmp_path / "main.cpp").write_text(program.replace("@", stem).replace("$", stem.upper()))
    sources = [f"{name}.c" for name in names]
    subprocess.run(["c++", "-fsyntax-only", "-Wall", "-Werror", "-x", "c++", *sources], cwd=tmp_path, check=True)
    subprocess.run(["cc", "main.cpp", *sources, "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.split()
    pid.step(80, setpoint=80, disturbances=10)
    wanted = [60, *pid.step(79.9), *lqr.step(79, setpoint=80, disturbances=10)]
    np.testing.assert_allclose(np.array(printed, float), wanted, rtol=1e-12)


@pytest.mark.parametrize("design", ["pid with a filter", "lqr"])
@pytest.mark.parametrize("steps", [0, 150])
def test_a_saved_controller_carries_on_from_its_state(design, steps, tmp_path):
    controller, rows = recorded(design, 40.7)
    controller = replace(controller, signals=None)
    for row, (measured, setpoint, feed, command) in enumerate(rows[:200]):
        if row == steps:
            cd.save(controller, tmp_path / "loop.json")
            controller = cd.load(tmp_path / "loop.json")
        assert controller.step(measured, setpoint=setpoint, disturbances=feed) == pytest.approx(command, abs=1e-12)
    document = json.loads((tmp_path / "loop.json").read_text())
    (tmp_path / "loop.json").write_text(json.dumps(document | {"signals": [1.0]}))
    with pytest.raises(cd.InputError, match="damaged"):
        cd.load(tmp_path / "loop.json")


def test_python_control_models_go_in_and_come_out():
    plant = control.tf([2], [100, 25, 1], inputs="valve", outputs="level")
    sampled, points = control.c2d(plant, 0.5), np.exp(1j * np.geomspace(1e-3, np.pi, 2000))
    for source, dt in ((plant, 0.5), (sampled, None), (control.c2d(plant, 0.25), 0.5)):
        law = cd.pid(source, dt=dt).to_control()
        assert (law.dt, len(law.input_labels)) == (0.5, 2)
        assert np.abs(1 / (1 - law[0, 0](points) * sampled(points))).max() == pytest.approx(1.6, abs=0.01)
    assert cd.pid(plant, dt=0.5, setpoint={"level": 1}).to_control().output_labels == ["valve"]
    states = control.ss([[1, 0.1], [0, 1]], [[0], [0.1]], np.eye(2), 0, 0.1)
    np.testing.assert_allclose(cd.lqr(states).K, control.dlqr(states, np.eye(2), 1)[0])
    two = control.tf([[[1], [2]], [[3], [4]]], [[[3, 1], [4, 1]], [[5, 1], [2, 1]]])
    np.testing.assert_allclose(cd.lqr(two, dt=0.5).system.gain, [[1, 2], [3, 4]])
    with pytest.raises(cd.InputError, match="non-proper"):
        cd.pid(control.tf([1, 1], [1]), dt=1)
    with pytest.raises(cd.InputError, match="Give dt"):
        cd.lqr(plant)
    np.testing.assert_allclose(fed_fit().to_control()["level", "feed"].dcgain(), -0.7, rtol=0.02)
    with pytest.raises(cd.InputError, match="linearise"):
        cd.fit(white_run(SECOND_ORDER, 99), cd.Bilinear()).to_control()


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
