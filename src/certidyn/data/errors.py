"""The one error that bad input raises, and helpers that word it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

PACKAGES = {"sklearn": "scikit-learn"}  # the libraries that are installed under another name


class InputError(ValueError):
    """Bad input. The message says what was received, what was needed and what to do."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid ones."""
    names = list(valid)
    folded = {candidate.casefold(): candidate for candidate in names}
    nearest = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, cutoff=0.5)]
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    shown = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
    return InputError(f"There is no {kind} {name!r}.{hint} The choices are: {shown}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        package = PACKAGES.get(library, library)
        raise ImportError(
            f"This needs the package {package}, from the extra {extra!r}. Run: pip install {package}"
        ) from error
