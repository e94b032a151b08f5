"""Take whole lines from a pipe or a growing file, as they arrive."""

import os
import queue
import threading
import time
from collections.abc import Iterator

from certidyn.data.errors import InputError
from certidyn.io.formats.text import MAX_LINE

POLL = 0.1  # seconds
BLOCK = 1 << 20  # bytes
MOST_BLOCKS = 8  # in one batch


class Follower:
    """Iterating gives batches of complete lines, and an empty batch whenever there is nothing new for a moment.

    A pipe is read until it closes, and a file until it has not changed for `idle` seconds. Setting `stop` ends either
    once what was read is handed over. A last line that has no line end yet stays in `unfinished`.
    """

    def __init__(self, descriptor: int, *, idle: float | None) -> None:
        self.descriptor, self.idle, self.stop, self.unfinished = descriptor, idle, False, b""
        self._blocks: queue.Queue[bytes] = queue.Queue(MOST_BLOCKS)

    def __iter__(self) -> Iterator[list[bytes]]:
        for block in self._pipe() if self.idle is None else self._file():
            lines = (self.unfinished + block).splitlines(keepends=True)
            # A final carriage return may be half of a Windows line end.
            self.unfinished = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
            if len(self.unfinished) > MAX_LINE:
                raise InputError(f"The log has a line of over {MAX_LINE:,} bytes, so it is not a text table.")
            yield lines
        if self.unfinished.endswith(b"\r"):
            line, self.unfinished = self.unfinished, b""
            yield [line]

    def _file(self) -> Iterator[bytes]:
        while not self.stop:
            status = os.fstat(self.descriptor)
            block = os.read(self.descriptor, MOST_BLOCKS * BLOCK)
            if not block:
                if status.st_size < os.lseek(self.descriptor, 0, os.SEEK_CUR) > os.fstat(self.descriptor).st_size:
                    raise InputError("The log became shorter while it was watched. Watch the new log from its start.")
                if time.time() - status.st_mtime >= (self.idle or 0):
                    return
                time.sleep(POLL)
            yield block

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
        """Reading a pipe blocks, so a thread does it. An empty block marks the end."""
        try:
            while block := os.read(self.descriptor, BLOCK):
                self._blocks.put(block)
        finally:
            self._blocks.put(b"")
