"""The channels of an NPY or NPZ file."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from certidyn.data.errors import InputError
from certidyn.io.formats.channel import Channel, channels_of
from certidyn.io.formats.compressed import check_archive


def open_numpy(path: Path, label: str, stack: ExitStack) -> list[Channel]:
    """Pickled objects are refused, since they run code."""
    check_archive(path, label)
    try:
        content = np.load(stack.enter_context(path.open("rb")), allow_pickle=False)
        arrays = {"": content} if isinstance(content, np.ndarray) else dict(stack.enter_context(content))
    except ValueError as error:
        reason = "it holds pickled objects, or is no such file" if "pickle" in str(error) else error
        raise InputError(
            f"{label} cannot be read as a NumPy file ({reason}). Save plain arrays with numpy.save or numpy.savez."
        ) from None
    return [channel for name, array in arrays.items() for channel in channels_of(name, array)]
