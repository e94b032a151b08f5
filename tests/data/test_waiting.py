"""The sign of life on a terminal."""

import io
import threading

from certidyn.data import waiting


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.has_text.set()


def test_only_a_long_step_on_a_terminal_shows_and_it_clears_its_line(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(waiting, "PATIENCE", 1000)
    with waiting.waiting("Quick"):
        pass
    assert not terminal.getvalue()
    monkeypatch.setattr(waiting, "PATIENCE", 0)
    with waiting.own_progress(), waiting.waiting("Behind a bar"):
        assert not terminal.has_text.wait(0.05)
    with waiting.waiting("Fitting"):
        assert terminal.has_text.wait(30)
    assert terminal.getvalue().startswith(f"{waiting.CLEAR_LINE}Fitting, ")
    assert terminal.getvalue().endswith(waiting.CLEAR_LINE)
