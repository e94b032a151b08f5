"""Give Numba a place for its compiled kernels where neither the install nor the home folder can be written."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path


def ensure_kernel_cache() -> None:
    """Numba refuses to define a cached kernel without such a place. Anywhere else, this changes nothing."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = [os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).with_name("__pycache__"), Path(user_cache, "numba")]
    if any(place and _can_hold_files(Path(place)) for place in usual):
        return
    os.environ["NUMBA_CACHE_DIR"] = _private_folder()  # workers inherit it
    if "numba" in sys.modules:
        sys.modules["numba"].core.config.reload_config()


def _can_hold_files(folder: Path) -> bool:
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    return not str(folder).startswith("~") and os.path.isdir(existing) and os.access(existing, os.W_OK)


def _private_folder() -> str:
    """A temporary folder that later runs find again. Its files are run as code, so nobody else may write to it."""
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"certidyn-kernels-{os.getuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return str(folder)
    single_use = tempfile.mkdtemp(prefix="certidyn-kernels-")
    atexit.register(shutil.rmtree, single_use, ignore_errors=True)
    return single_use
