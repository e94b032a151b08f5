import ast
import subprocess
import sys
from pathlib import Path

import certidyn

LAYERS = [
    "data",
    "regression",
    "guarantees",
    "systems",
    "estimation",
    "families",
    "selection",
    "experiment",
    "control",
    "io",
]
SAME_LAYER = {"theory": "experiment", "signals": "experiment", "reporting": "io", "cli": "io", "examples": "io"}


def layer(name):
    return LAYERS.index(SAME_LAYER.get(name, name))


def test_imports_point_up_the_layers_only():
    root, wrong = Path(certidyn.__file__).parent, []
    for path in root.glob("*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("certidyn"):
                parts = node.module.split(".")
                used = parts[1] if len(parts) > 1 else node.names[0].name
                if layer(used) > layer(path.relative_to(root).parts[0]):
                    wrong.append(f"{path.relative_to(root)} imports {node.module}")
    assert not wrong


def test_importing_loads_nothing_heavy():
    heavy = "numba duckdb pandas matplotlib scipy.stats scipy.signal scipy.optimize sklearn cvxpy joblib"
    code = f"import sys, certidyn; print([name for name in {heavy.split()} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"
