"""The command line."""

import sys
from typing import Annotated

import typer

import certidyn
from certidyn.cli.commands import check, compare, design, example, fit, lqr, plan, report, simulate, watch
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
app.command("lqr")(lqr.command)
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
    try:
        app(arguments, prog_name="certidyn")
    except (InputError, ImportError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
