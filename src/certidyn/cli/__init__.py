"""The command line."""

import atexit
import gc
import inspect
import io
import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import certidyn
from certidyn.cli.commands import (
    check,
    columns,
    compare,
    design,
    example,
    export,
    fit,
    lqr,
    mpc,
    observer,
    pid,
    plan,
    report,
    simulate,
    survey,
    watch,
)
from certidyn.data.errors import InputError
from certidyn.estimation.results.text import printable

BAD_INPUT = 2

# Each command, with the example that opens its help.
COMMANDS = {
    fit: "fit log.csv --outputs temperature --inputs valve --time time --save model.json",
    columns: "columns log.csv --json",
    check: "check model.json today.csv",
    compare: "compare log.csv --outputs temperature --inputs valve --time time",
    plan: "plan model.json --gain 2%",
    design: "design model.json --gain 2% --limits 35,45 --output signal.csv",
    watch: "watch rig.csv --like model.json --gain 2% --save better.json",
    pid: "pid model.json --limits 0,100 --save loop.json",
    lqr: "lqr model.json --setpoint 45 --limits 0,100 --save controller.json",
    mpc: "mpc model.json --setpoint 45 --limits 0,100 --rate 2 --save controller.json",
    observer: "observer model.json today.csv --track gain --output estimates.csv",
    export: "export loop.json loop.c",
    survey: "survey historian.csv --csv loops.csv --report loops.html",
    simulate: "simulate model.json log.csv --output replay.csv",
    report: "report model.json -o model.html",
    example: "example step-test",
}

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for module, call in COMMANDS.items():
    purpose = inspect.getdoc(module.command) or ""
    opening = f"Example: certidyn {call}\n\n{purpose}"
    app.command(call.split()[0], help=opening, short_help=purpose.partition("\n\n")[0])(module.command)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """Example: certidyn example step-test

    From a log of a dynamical system to a model, a bound on its error and a verdict.
    """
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
