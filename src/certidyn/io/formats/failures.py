"""Report a file that the system, a parser or a format's library refuses as an InputError."""

import csv
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from certidyn.data.errors import InputError
from certidyn.io.formats.options import option

_REFUSALS = OSError, EOFError, zlib.error, csv.Error, zipfile.BadZipFile, NotImplementedError


@contextmanager
def reading(label: str, *, is_library: bool = False) -> Iterator[None]:
    """Where the block `is_library`, any error counts, since the libraries report damage with many kinds."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        duckdb = sys.modules.get("duckdb")  # many formats never load it
        is_of_database = duckdb is not None and isinstance(error, duckdb.Error)
        is_undecoded = isinstance(error, UnicodeError) or (is_of_database and "invalid unicode" in str(error).lower())
        if is_undecoded and not is_library:
            raise InputError(
                f"{label} is not text in the expected encoding (UTF-8 unless stated). Give its encoding, such as "
                f"{option('encoding', 'cp1252')} for Windows, or utf-16 for a spreadsheet's Unicode text."
            ) from None
        if not (is_library or is_of_database or isinstance(error, _REFUSALS)):
            raise
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(f"{label} cannot be read ({reason}). If it is damaged, copy or save it again.") from error
