"""The channels of an NPY or NPZ file."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.io.formats.channel import Channel, unreadable
from certidyn.io.formats.compressed import check_archive
from certidyn.io.formats.variables import channels_in


def open_numpy(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """Pickled objects are not read, since they run code."""
    check_archive(path, label)
    content = _loaded(partial(np.load, stack.enter_context(path.open("rb")), allow_pickle=False))
    if isinstance(content, np.ndarray | Channel):
        return channels_in({"": content})
    return channels_in({name: _loaded(partial(content.get, name)) for name in stack.enter_context(content)})


def _loaded(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except ValueError as error:
        reason = "it holds pickled objects, or is no such file" if "pickle" in str(error) else error
        return unreadable(f"cannot be read as a NumPy file ({reason}). Save plain arrays with numpy.save or savez.")
