"""The DuckDB connection and the temporary folder that one read shares."""

import os
import tempfile
import uuid
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Workspace(ExitStack):
    """Holds what a source needs while it is open. Nothing is made before it is first used."""

    @cached_property
    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="certidyn-")))

    @cached_property
    def connection(self) -> "DuckDBPyConnection":
        """A private in-memory database that loads no extension and writes nothing into the user's folder."""
        import duckdb

        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "temp_directory": str(self.folder / "spill"),
        }
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit):
            config["threads"] = int(limit)
        connection = self.enter_context(duckdb.connect(config=config))
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET parquet_metadata_cache = true")
        # The first would run the slow branches, for oddly spelt cells, on every row. The second turns IN into a join,
        # after which rows that were read in parallel come out of order.
        connection.execute("SET disabled_optimizers = 'common_subexpressions,in_clause'")
        return connection

    def new_file(self) -> Path:
        return self.folder / new_name()


def new_name() -> str:
    """A name for a table or a file that nothing else has."""
    return f"t{uuid.uuid4().hex}"


def literal(text: str) -> str:
    """Text as an SQL string constant."""
    return "'" + text.replace("\0", "").replace("'", "''") + "'"
