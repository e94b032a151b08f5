"""Write a controller or a model for another tool."""

import os
from pathlib import Path

import numpy as np

from certidyn.control.export.code import LANGUAGES, source_code
from certidyn.control.export.models import mat_file, settled_steps, step_table
from certidyn.control.mpc.controller import MPC
from certidyn.control.observer.code import observer_code
from certidyn.control.observer.observer import Observer
from certidyn.control.running import Running
from certidyn.control.subject import channels_of, levels_of
from certidyn.data.arrays import as_count, as_flag
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.systems.linear_system import LinearSystem

ENDINGS = "A controller goes to .c, .h, .st or .mat, an observer to .c or .h, and a model to .mat or .csv."
MOST_VALUES = 10**7  # of a table of step responses
MOST_BOUNDED_VALUES = 200_000  # each of which is worked out for hundreds of draws


def export(
    item: Running | Observer | Result | LinearSystem,
    path: str | os.PathLike[str],
    *,
    steps: int | None = None,
    bounds: bool = False,
) -> None:
    """Write a controller or a linear model in the format that the file's ending names.

    A controller becomes C99 (.c, with its header as .h), IEC 61131-3 structured text (.st) or one linear system for
    MATLAB (.mat). A model becomes a MAT file, or a table of its unit step responses (.csv) that has `steps` rows, by
    default until they settle. `bounds` adds the ends of their intervals. An observer of a linear fit becomes C99.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(item, Running | Observer | Result | LinearSystem):
        raise InputError(
            f"Got {type(item).__name__} and {type(path).__name__}. The call is export(item, path), for a controller, "
            "an observer, a fit or a linear system."
        )
    if isinstance(item, MPC):
        raise InputError(
            "A predictive controller solves a quadratic program in each step, so it cannot be exported. Run its saved "
            "file from Python. For another MPC package, export the fit as .csv or .mat; for code, use pid or lqr."
        )
    file, is_controller = Path(path), isinstance(item, Running)
    ending = file.suffix.lower()
    if isinstance(item, Observer):
        if ending not in (".c", ".h") or steps is not None or bounds:
            raise InputError(f"Cannot write an observer as {file.name}, or with steps or bounds. {ENDINGS}")
        code = observer_code(item, ending, file.stem)
        with replacing(path) as output:
            output.write(code)
        return
    if ending not in ((*LANGUAGES, ".mat") if is_controller else (".mat", ".csv")):
        advice = (
            "" if is_controller or ending not in LANGUAGES else " For code, first design a controller with pid or lqr."
        )
        raise InputError(
            f"Cannot write a {'controller' if is_controller else 'model'} as {file.name}. {ENDINGS}{advice}"
        )
    if ending != ".csv" and (steps is not None or bounds):
        raise InputError("steps and bounds are for a table of step responses. Leave them out, or name a .csv file.")
    if isinstance(item, Running) and ending in LANGUAGES:
        code = source_code(item, ending, file.stem)
        with replacing(path) as output:
            output.write(code)
        return
    model = item.as_system() if isinstance(item, Running) else item
    system = model.system if isinstance(model, Result) else model
    if not isinstance(system, LinearSystem):
        cure = "system.in_mode(label)" if system.modes else "result.linearise(), or use --linearise"
        raise InputError(f"Only a linear model can be written as {ending}. Export {cure}.")
    if ending == ".csv":
        _write_steps(model, system, path, steps, as_flag(bounds, "bounds"))
        return
    content = mat_file(system, channels_of(model), levels_of(model) if isinstance(model, Result) else None)
    with replacing(path) as output:
        output.buffer.write(content)


def _write_steps(
    model: Result | LinearSystem, system: LinearSystem, path: str | os.PathLike[str], steps: int | None, bounds: bool
) -> None:
    pairs, most = system.output_size * system.input_size, MOST_BOUNDED_VALUES if bounds else MOST_VALUES
    if not pairs:
        raise InputError("This model has no inputs, and so no step response. Fit it with inputs.")
    if steps is None and (np.abs(system.poles[system.poles != 1]) >= 1).any():
        raise InputError("The step response of an unstable model never settles. Give the number of steps to write.")
    steps = settled_steps(system, MOST_VALUES // pairs) if steps is None else as_count(steps, "steps", 1)
    if steps * pairs > most:
        raise InputError(f"{steps} steps of {pairs} responses pass the limit of {most:,} values. Give fewer steps.")
    responses = {"": system.step_response(steps)}
    if bounds:
        if not isinstance(model, Result):
            raise InputError("A system has no bounds. Export its fit, or leave bounds out.")
        interval = model.step_response(steps)
        responses |= {" low": interval.low, " high": interval.high}
    names, table = step_table(responses, channels_of(model), system.dt)
    with replacing(path) as output:
        write_csv(output, names, [table])
