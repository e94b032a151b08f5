"""Open the variables of a MAT or NPZ file. A matrix `u` gives the columns u[0], u[1], ..."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.options import option
from certidyn.io.formats.table import QueryTable, check_width, table_of_arrays

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def load_mat(path: Path, label: str) -> dict[str, Any]:
    """The variables of a MAT file: structs as dictionaries, and cell or struct arrays as lists."""
    from scipy.io import loadmat

    try:
        content = loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise InputError(f"{label} is a MAT file of version 7.3. In MATLAB, save it with '-v7'.") from None
    except Exception as error:  # SciPy reports a damaged file with many kinds of error
        raise InputError(f"{label} cannot be read as a MAT file ({error}). Save it again.") from None
    return {name: value for name, value in content.items() if not name.startswith("__")}


def load_npz(path: Path, label: str) -> dict[str, Any]:
    """The arrays of an NPZ file. Pickled objects are refused, since loading them can run code."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except Exception as error:  # from zipfile, zlib or NumPy
        raise InputError(
            f"{label} cannot be read as an NPZ file ({error}). Save plain arrays with numpy.savez."
        ) from None


def open_variables(
    content: Mapping[str, Any], label: str, variable: str | None, db: "DuckDBPyConnection", *, survey: bool
) -> list[tuple[str, list[QueryTable], str]]:
    """Each trial's label, tables (one per variable) and set's name. A `survey` takes every set."""
    leaves = dict(_flatten(content, ""))
    trial_sets = [name for name, value in leaves.items() if _is_trials(value)]
    plain = {name: value for name, value in leaves.items() if _is_signal(value)}
    if variable is not None:
        chosen = [_find(content, variable)]
    elif survey:
        chosen = [(name, leaves[name]) for name in trial_sets] + ([("", plain)] if plain else [])
    elif len(trial_sets) > 1:
        raise InputError(
            f"{label} holds several sets of trials: {', '.join(map(repr, trial_sets))}. "
            f"Choose one, such as {option('variable', trial_sets[0])}."
        )
    else:
        chosen = [(trial_sets[0], leaves[trial_sets[0]])] if trial_sets else [("", plain)]
    logs = []
    for name, value in chosen:
        several = _is_trials(value)
        for number, trial in enumerate(value if several else [value]):
            title = f"{label}:{name}[{number}]" if several else label
            arrays = dict(_flatten(trial if isinstance(trial, Mapping) else {name: trial}, ""))
            tables = [_table(title, key, array, db) for key, array in arrays.items() if _is_signal(array)]
            if not tables:
                raise InputError(
                    f"{title} holds no real vector or matrix of 2 or more rows; it has "
                    f"{list(arrays or leaves)}. Save each signal with time down the rows."
                )
            logs.append((title, tables, name if several else ""))
    if not logs:
        raise InputError(f"{label} holds no real vector or matrix; it has {list(leaves)}.")
    return logs


def _flatten(struct: Mapping[str, Any], prefix: str, *, structs: bool = False) -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if structs or not isinstance(value, Mapping):
            yield prefix + name, value
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.", structs=structs)


def _find(content: Mapping[str, Any], variable: str) -> tuple[str, Any]:
    everything = dict(_flatten(content, "", structs=True))
    folded = [name for name in everything if name.casefold() == variable.strip().casefold()]
    if variable not in everything and len(folded) != 1:
        raise unknown_name("variable", variable, everything)
    name = variable if variable in everything else folded[0]
    return name, everything[name]


def _is_trials(value: Any) -> bool:
    listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1)
    return listed and len(value) > 0 and all(isinstance(item, Mapping) or _is_signal(item) for item in value)


def _is_signal(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.ndim not in (1, 2) or not value.size:
        return False
    if value.dtype == object:
        return all(isinstance(item, str) for item in value.flat)
    return value.dtype.kind in "biufmMUS" or (value.dtype.names is not None and value.ndim == 1)


def _table(label: str, name: str, array: Array, db: "DuckDBPyConnection") -> QueryTable:
    if array.dtype.names:
        return table_of_arrays(label, array.dtype.names, [array[field] for field in array.dtype.names], db)
    matrix = array.reshape(len(array), -1)
    check_width(f"{name} in {label}", matrix.shape[1])
    names = [name] if matrix.shape[1] == 1 else [f"{name}[{index}]" for index in range(matrix.shape[1])]
    return table_of_arrays(label, names, list(matrix.T), db)
