"""Run every benchmark, one after another, and print its tables. It takes about an hour.

pip install ".[benchmarks]"
python benchmarks/run.py
"""

import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    "peers",
    "scaling",
    "streaming",
    "certificate",
    "stopping",
    "input_design",
    "targeted_design",
    "random_steps",
    "checking",
    "forecasts",
    "switching",
    "nonlinear",
    "hidden_states",
    "output_models",
    "transfer_functions",
    "ordinary",
    "responses",
    "control_safety",
    "pid_tuning",
]

if __name__ == "__main__":
    failed = [name for name in SCRIPTS if subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")])]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
