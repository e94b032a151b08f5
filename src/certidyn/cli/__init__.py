"""The command line."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import certidyn
from certidyn.cli.commands import check, compare, design, example, export, fit, lqr, pid, plan, report, simulate, watch
from certidyn.data.errors import InputError
from certidyn.estimation.results.text import printable

BAD_INPUT = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("fit")(fit.command)
app.command("check")(check.command)
app.command("compare")(compare.command)
app.command("plan")(plan.command)
app.command("design")(design.command)
app.command("watch")(watch.command)
app.command("pid")(pid.command)
app.command("lqr")(lqr.command)
app.command("export")(export.command)
app.command("simulate")(simulate.command)
app.command("report")(report.command)
app.command("example")(example.command)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """From a log of a dynamical system to a model, a bound on its error and a verdict."""
    if version:
        print(f"certidyn {certidyn.__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends in one message and exit code 2."""
    if arguments is None:  # full collections of the libraries' own objects would take a fifth of a short command
        gc.set_threshold(2000, 10, 500)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold letters that the console lacks
    try:
        try:
            app(arguments, prog_name="certidyn")
        finally:
            sys.stdout.flush()
    except (InputError, ImportError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        _exit_with_failure()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            with suppress(OSError):
                print(f"Error: {printable(str(error))}. The output is not complete.", file=sys.stderr)
        _exit_with_failure()


def _exit_with_failure() -> NoReturn:
    """Output that cannot be written is dropped, since Python would report it once more on its way out."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(BAD_INPUT)
