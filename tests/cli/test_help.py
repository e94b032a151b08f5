"""The help and the completion of the command line."""

import pytest
import typer
from support import run_cli

from certidyn.cli import COMMANDS, app

GROUP = typer.main.get_command(app)


@pytest.mark.parametrize("call", COMMANDS.values())
def test_help_opens_with_an_example_that_the_command_takes(capsys, call):
    name, *words = call.split()
    code, out, _ = run_cli(capsys, name, "-h")
    lines = [line.strip() for line in out.splitlines() if line.strip()]
    assert code == 0 and lines[1].startswith(f"Example: certidyn {name} ")
    assert not GROUP.commands[name].make_context(name, words).args


def test_the_shell_completes_an_option(capsys, monkeypatch):
    monkeypatch.setenv("_CERTIDYN_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "certidyn fit --outp")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert run_cli(capsys)[1].split() == ["--outputs", "--output-lags"]
