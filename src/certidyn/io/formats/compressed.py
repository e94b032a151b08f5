"""The bytes of a plain, gzipped or zipped file, and the limit on how far a file may expand."""

import gzip
import zipfile
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from certidyn.data.errors import InputError

BLOCK = 1 << 18  # bytes
FREE_EXPANSION = 100_000_000  # bytes to which any compressed file may expand
MOST_EXPANSION = 200  # times its own size, past that. Logs of constant channels reach about 50, and deflate 1,000
MAX_LOADED_BYTES = 2_000_000_000  # for the formats that are loaded whole


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".zip")


def inner_name(path: Path, label: str) -> str:
    """The name of the file that a compressed file holds."""
    if path.suffix.lower() == ".gz":
        return path.stem
    with zipfile.ZipFile(path) as archive:
        return _only_member(archive, label).filename


def blocks(path: Path, label: str, size: int = BLOCK) -> Generator[bytes, None, None]:
    """The content of a file. The libraries verify the checksum of a compressed one when they reach its end."""
    with ExitStack() as stack:
        raw = stack.enter_context(path.open("rb"))
        file: IO[bytes] | gzip.GzipFile = raw
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile(fileobj=raw))
        elif path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(raw))
            file = stack.enter_context(archive.open(_only_member(archive, label)))
        expanded = 0
        while block := file.read(size):
            expanded += len(block)
            check_expansion(label, raw.tell(), expanded)
            yield block


def check_expansion(label: str, stored: int, expanded: int) -> None:
    if expanded > max(FREE_EXPANSION, MOST_EXPANSION * stored):
        raise InputError(
            f"{label} expands to over {FREE_EXPANSION // 10**6} MB and over {MOST_EXPANSION} times its own size, which "
            "is the limit for a compressed file. If it is a real log, unpack it or save it without compression."
        )


def check_loadable(label: str, size: int) -> None:
    if size > MAX_LOADED_BYTES:
        raise InputError(
            f"{label} holds {size:,} bytes; the limit for this format is {MAX_LOADED_BYTES:,}. Save it as Parquet "
            "or CSV."
        )


def check_archive(path: Path, label: str) -> None:
    """Apply both limits to a format that may be a zip archive inside, and is loaded whole."""
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_expansion(label, path.stat().st_size, size)
    check_loadable(label, size)


def _only_member(archive: zipfile.ZipFile, label: str) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in Path(member.filename).parts)
    ]
    if len(members) != 1:
        names = ", ".join(repr(member.filename) for member in members[:5])
        raise InputError(
            f"{label} is a zip archive of {len(members)} files ({names}), and one table is needed. Unpack it, and "
            "name the files to read."
        )
    if members[0].flag_bits & 1:
        raise InputError(f"{label} is a zip archive with a password. Unpack it first.")
    return members[0]
