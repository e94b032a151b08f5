"""When the command line streams."""

import numpy as np
import pytest
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn.cli.options import streaming
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.streaming import StreamOptions
from certidyn.estimation.streaming.stream import Stream

LOG = LogOptions(states=["x0,x1"], inputs=["u"], rows="100:")


def test_only_large_logs_of_a_regression_are_streamed(tmp_path, save_run, monkeypatch):
    paths = [save_run(tmp_path / "log.csv", white_run(SECOND_ORDER, 1000))]

    def is_streamed(structure=None, **options):
        return isinstance(StreamOptions(**options).open(paths, LOG, structure), Stream)

    monkeypatch.setattr(streaming, "SMALL_LOGS", 0)
    assert not is_streamed()
    assert is_streamed(stream=True) and is_streamed(scheduler="tcp://127.0.0.1:8786")
    monkeypatch.setattr(streaming, "MOST_LOADED_VALUES", 2999)
    assert is_streamed() and is_streamed(cd.ARX())
    assert not is_streamed(stream=False) and not is_streamed(cd.Jump(hidden=2))
    streamed, loaded = (cd.fit(StreamOptions(stream=how).open(paths, LOG, None), cd.Linear()) for how in (True, False))
    np.testing.assert_array_equal(streamed.system.A, loaded.system.A)
    with pytest.raises(cd.InputError, match="Leave one of them out"):
        is_streamed(stream=False, scheduler="tcp://127.0.0.1:8786")
