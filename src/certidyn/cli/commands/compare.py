"""certidyn compare"""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from certidyn.cli.models import ModelOptions
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions, no_columns_text
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.estimation.results.result import Result
from certidyn.io.saved.codec import encode
from certidyn.io.saved.saving import load
from certidyn.selection.comparison import Candidate, Comparison, compare

USUAL_MODELS = ("arx", "statespace", "narx", "nonlinear-statespace")
MODEL_HELP = (
    "'default', or a model of certidyn fit with its options, such as 'arx --output-lags 2'. Repeat for more. "
    f"Without any model: {', '.join(USUAL_MODELS)}, and linear for states."
)


@with_groups
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Each file is one or more runs.")],
    log: LogOptions,
    models: Annotated[list[str] | None, typer.Option("--model", metavar="TEXT", help=MODEL_HELP)] = None,
    saved: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A saved model. Repeat for more.")] = None,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="LOG", help="Score on this log, not on the last quarter.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the table as JSON.")] = False,
) -> None:
    """Score several models on the same held-out rows."""
    if not log.has_columns:
        raise InputError(f"No measured columns were named.\n\n{no_columns_text(logs, log, command=['compare'])}")
    texts = models or ([] if saved else [*["linear"] * bool(log.states), *USUAL_MODELS])
    candidates = {text: _structure(text, bool(log.states)) for text in texts}
    for path in saved or []:
        candidates[str(path)] = result = load(path)
        if not isinstance(result, Result):
            raise InputError(f"{path} holds a {type(result).__name__}; --saved needs a file from certidyn fit --save.")
    with waiting("Comparing"):
        table = compare(log.read(logs), candidates, validation=log.read(validation) if validation else None)
    print(json.dumps(_document(table), allow_nan=False) if as_json else table)


def _structure(text: str, are_states: bool) -> Candidate:
    """The structure for a model's name and options, parsed as certidyn fit parses them."""
    parser = typer.Typer(add_completion=False)

    @parser.command(add_help_option=False)
    @with_groups
    def parse(model: ModelOptions) -> Candidate:
        return model.structure(are_states)

    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--model is {text!r}: {error}. Close the quote.") from None
    structure: Candidate = parser([] if words == ["default"] else ["--model", *words], standalone_mode=False)
    return structure


def _document(table: Comparison) -> dict[str, Any]:
    models = [
        {
            "name": entry.name,
            "model": entry.result.structure.describe(),
            "grade": entry.result.certificate.grade,
            "error": encode(entry.error),
            "rmse": {score.label: encode(score.rmse) for score in entry.scores},
        }
        for entry in table.entries
    ]
    sections = [section.as_data() for section in table.sections()]
    return {"rows": table.rows, "models": models, "refused": table.refused, "sections": sections}
