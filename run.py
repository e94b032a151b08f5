"""Set up a virtual environment in .venv, then run certidyn or its tests. It needs only Python and pip.

python3 run.py example      any certidyn command
python3 run.py test         the tests; further words go to pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Install the project, unless it is installed from this same pyproject.toml."""
    stamp, wanted = ENVIRONMENT / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print("Installing into .venv ...", file=sys.stderr, flush=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "-e", f"{ROOT}{extras}"], check=True)
        stamp.write_bytes(wanted)


if __name__ == "__main__":
    if sys.argv[1:2] == ["test"]:
        install("[test]")
        # The workers already fill the cores.
        threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        command = [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", *sys.argv[2:]]
        sys.exit(subprocess.call(command, cwd=ROOT, env=os.environ | threads))
    install("")
    sys.exit(subprocess.call([PYTHON, "-m", "certidyn", *sys.argv[1:]]))
