import pickle

import numpy as np
import pytest

import certidyn as cd


def test_time_is_axis_zero_whatever_the_shape():
    run = cd.Trajectory(np.zeros((4, 6)), np.zeros(3))
    assert (len(run), run.states.shape, run.inputs.shape) == (4, (4, 6), (3, 1))


def test_a_run_keeps_its_own_copy():
    values = np.arange(5.0)
    run = cd.Trajectory(values)
    values[0] = 9
    assert run.states[0, 0] == 0
    assert not run.states.flags.writeable


def test_segments_end_at_missing_values():
    run = cd.Trajectory([0, 1, np.nan, 3, 4, 5, 6], [0, 0, 0, 0, np.nan, 0, 0], dt=2)
    assert [(part.start, part.states.ravel().tolist()) for part in run.segments()] == [
        (0, [0, 1]),
        (6, [3, 4]),
        (10, [5, 6]),
    ]


def test_decimation_averages_whole_blocks():
    slow = cd.Trajectory(np.arange(7), np.arange(6), dt=0.5).decimate(3)
    assert (slow.states.ravel().tolist(), slow.inputs.ravel().tolist(), slow.dt) == ([1, 4], [1, 4], 1.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either states"),
        ({"states": np.zeros((2, 50)), "inputs": np.zeros(50)}, "Time is axis 0"),
        ({"states": [1, np.inf]}, "row 1"),
        ({"states": [1j, 2]}, "complex"),
        ({"states": ["a", "b"]}, "real numbers"),
        ({"states": [1, 2], "dt": 0}, "dt must be"),
        ({"states": [1, 2], "names": ["a", "b"]}, "one name per channel"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(cd.InputError, match=message):
        cd.Trajectory(**arguments)


def test_runs_must_agree():
    with pytest.raises(cd.InputError, match="one sample time"):
        cd.fit([cd.Trajectory(np.ones(9)), cd.Trajectory(np.ones(9), dt=2)])
    with pytest.raises(cd.InputError, match="Wrap arrays"):
        cd.fit(np.ones((9, 2)))


@pytest.mark.parametrize("rows", [slice(100, 900), slice(990, None), slice(500, None)])
def test_a_part_of_a_run_is_a_read_only_run_that_keeps_little_else_alive(rows):
    states, inputs, modes = np.arange(2000.0).reshape(-1, 2), np.arange(999.0), np.arange(999) % 3
    states[3] = np.nan
    run = cd.Trajectory(states, inputs, modes=modes, dt=0.5, start=7)
    assert run.missing_rows == 1
    part = run[rows]
    for found, expected in ((part.states, states), (part.inputs[:, 0], inputs), (part.modes, modes)):
        np.testing.assert_array_equal(found, expected[rows])
        assert not found.flags.writeable
    assert (part.start, part.missing_rows, len(part.drive)) == (7 + 0.5 * rows.start, 0, len(part))
    assert np.shares_memory(part.states, run.states) == (len(part) > 100)


def test_a_run_that_came_from_another_process_can_be_cut():
    run = cd.Trajectory(np.arange(4000.0).reshape(-1, 2))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(run, protocol=4))[:1000].states, run.states[:1000])
