"""Run every benchmark, one after another, and print its tables. It takes about three hours.

pip install ".[benchmarks]"
python benchmarks/run.py [--write]
"""

import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    "peers",
    "scaling",
    "default_speed",
    "verbs",
    "reading",
    "streaming",
    "certificate",
    "stopping",
    "default_monitor",
    "input_design",
    "targeted_design",
    "planned_experiment",
    "random_steps",
    "checking",
    "forecasts",
    "observers",
    "verdicts",
    "vibration",
    "switching",
    "nonlinear",
    "hidden_states",
    "output_models",
    "transfer_functions",
    "ordinary",
    "ablation",
    "awkward",
    "blemishes",
    "survey",
    "rigs",
    "responses",
    "control_safety",
    "pid_tuning",
    "loops_together",
    "awkward_control",
    "predictive_control",
]

if __name__ == "__main__":
    folder = Path(__file__).parent
    failed = [name for name in SCRIPTS if subprocess.call([sys.executable, folder / f"{name}.py", *sys.argv[1:]])]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
