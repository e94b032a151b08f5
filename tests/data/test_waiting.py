"""The sign of life on a terminal."""

import io
import threading

from certidyn.data import waiting

CLEAR_LINE, HIDE_CURSOR, SHOW_CURSOR = "\x1b[2K", "\x1b[?25l", "\x1b[?25h"


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        if "Fitting" in self.getvalue():
            self.has_text.set()


def test_only_a_long_step_on_a_terminal_shows_and_it_clears_its_line(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(waiting, "PATIENCE", 1000)
    with waiting.waiting("Quick"):
        pass
    assert not terminal.getvalue()
    monkeypatch.setattr(waiting, "PATIENCE", 0.01)
    with waiting.waiting("Fitting"):
        assert terminal.has_text.wait(30)
    assert terminal.getvalue().endswith(CLEAR_LINE)


def test_a_bar_within_a_step_shares_its_display(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with waiting.waiting("Fitting"), waiting.progress_bar("Reading", 4, is_shown=True, is_kept=True) as move:
        move(advance=1)
    shown = terminal.getvalue()
    assert "Fitting" in shown and "Reading" in shown
    assert shown.count(HIDE_CURSOR) == shown.count(SHOW_CURSOR) == 1
