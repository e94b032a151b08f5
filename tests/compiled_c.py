"""Compile an exported controller, and call it from Python."""

import ctypes
import shutil
import subprocess

import pytest

import certidyn as cd

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler.")


def compiled(controller, folder):
    """The header is compiled first, as a user's other files would include it."""
    for ending in "ch":
        cd.export(controller, folder / f"1 my-loop.{ending}")
    flags = "-Ofast -std=c99 -pedantic -Wall -Wextra -Werror -trigraphs -c -fPIC -o loop.o -include"
    subprocess.run(["cc", *flags.split(), "1 my-loop.h", "1 my-loop.c"], cwd=folder, check=True)
    subprocess.run(["cc", "-shared", "-o", "loop.so", "loop.o", "-lm"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "loop.so"))
    return library.loop_1_my_loop_reset, library.loop_1_my_loop_step, ctypes.create_string_buffer(100_000)


def doubles(*values):
    return (ctypes.c_double * len(values))(*values)
