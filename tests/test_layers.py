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


def class_tests(tree):
    """The names of the classes that some code tests a value against."""
    for node in ast.walk(tree):
        tested = None
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass"):
            tested = node.args[1]
        elif isinstance(node, ast.MatchClass):
            tested = node.cls
        elif isinstance(node, ast.Compare) and "type(" in ast.unparse(node.left):
            tested = node
        for part in ast.walk(tested) if tested else ():
            yield getattr(part, "id", None) or getattr(part, "attr", None)


def test_no_code_outside_the_families_asks_which_family_it_has():
    root = Path(certidyn.__file__).parent
    trees = {path.relative_to(root): ast.parse(path.read_text(encoding="utf-8")) for path in root.rglob("*.py")}
    own = [node for path, tree in trees.items() if path.parts[0] == "families" for node in ast.walk(tree)]
    families = {node.name for node in own if isinstance(node, ast.ClassDef)}
    assert {"ARX", "Linear"} <= families & set(class_tests(ast.parse("isinstance(a, B | ARX); type(a) is cd.Linear")))
    assert not [
        f"{path} tests for {name}; give System or Structure a method instead"
        for path, tree in trees.items()
        if path.parts[0] not in ("families", "selection")
        for name in families.intersection(class_tests(tree))
    ]
