"""Write a file whole or not at all, and write through anything that is no regular file."""

import io
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TextIO

from certidyn.data.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A UTF-8 text file that takes the place of `path` once it is complete. After an error, `path` is as it was.

    A pipe, a device or the process's own output, which "-" also names, is written to and stays what it is.
    """
    try:
        with _opened(Path(path)) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "the output" if os.fspath(path) == "-" else os.fspath(path)
        raise InputError(f"Cannot write {name}: {error.strerror}. Choose a writable place with room.") from error


def _opened(path: Path) -> AbstractContextManager[TextIO]:
    if str(path) == "-" or _is_behind(path, 1):
        return _stream(sys.stdout)
    if _is_behind(path, 2):
        return _stream(sys.stderr)
    if path.exists() and (not path.is_file() or path.parent.resolve() == Path("/dev/fd").resolve()):
        return path.open("a", encoding="utf-8", newline="")
    return _draft(path.resolve())


def _is_behind(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


@contextmanager
def _stream(stream: TextIO) -> Iterator[TextIO]:
    if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
        stream.reconfigure(encoding="utf-8")
    yield stream
    stream.flush()


@contextmanager
def _draft(target: Path) -> Iterator[TextIO]:
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()
