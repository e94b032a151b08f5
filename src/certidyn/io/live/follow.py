"""Take the bytes of a pipe or a growing file, as they arrive."""

import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

POLL = 0.1  # seconds
BLOCK = 1 << 20  # bytes
MOST_BLOCKS = 8  # in one batch
_COMPARED = 256  # bytes before the place that has been reached, which show whether the file was written anew


class Follower:
    """Iterating gives the new bytes, which are none for as long as nothing happens, or None where a new file begins.

    A pipe is read until it closes. A regular file at `path` is read until it has not grown for `idle` seconds, and is
    followed when it is rotated: moved away for a new one, or emptied. Setting `stop` ends either.
    """

    def __init__(self, file: BinaryIO, path: Path | None, idle: float) -> None:
        self.file, self.path, self.idle, self.stop = file, path, idle, False
        self._blocks: queue.Queue[bytes] = queue.Queue(MOST_BLOCKS)

    def __iter__(self) -> Iterator[bytes | None]:
        return self._pipe() if self.path is None else self._files(self.path)

    def _files(self, path: Path) -> Iterator[bytes | None]:
        place, behind, grown_at = 0, b"", time.monotonic()
        try:
            while not self.stop:
                is_replaced = self._is_replaced(path)  # asked first, so that the old file's last rows are not missed
                self.file.seek(place - len(behind))
                block = self.file.read(len(behind) + MOST_BLOCKS * BLOCK)
                if not block.startswith(behind) or (is_replaced and block == behind):
                    if is_replaced:
                        self.file.close()
                        self.file = path.open("rb", buffering=0)
                    place, behind = 0, b""
                    yield None
                elif block != behind:
                    yield block[len(behind) :]
                    place, behind, grown_at = place + len(block) - len(behind), block[-_COMPARED:], time.monotonic()
                elif time.monotonic() - grown_at >= self.idle:
                    return
                else:
                    time.sleep(POLL)
                    yield b""
        finally:
            self.file.close()

    def _is_replaced(self, path: Path) -> bool:
        """Whether a new file with content has taken the name. Until then, the logger may still write to the old."""
        try:
            named = path.stat()
        except OSError:
            return False
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(self.file.fileno()))

    def _pipe(self) -> Iterator[bytes]:
        threading.Thread(target=self._drain, daemon=True).start()
        while True:
            stopping = self.stop
            try:
                blocks = [self._blocks.get(timeout=POLL)]
            except queue.Empty:
                blocks = []
            blocks += [self._blocks.get() for _ in range(self._blocks.qsize())]
            yield b"".join(blocks)
            if stopping or b"" in blocks:
                return

    def _drain(self) -> None:
        """Reading a pipe blocks, so a thread does it. An empty block marks the end, also of a terminal that hung up."""
        with suppress(OSError, ValueError):
            descriptor = self.file.fileno()
            while block := os.read(descriptor, BLOCK):
                self._blocks.put(block)
        self._blocks.put(b"")
