import ast
import graphlib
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
SAME_LAYER = {
    "theory": "experiment",
    "signals": "experiment",
    "reporting": "io",
    "cli": "io",
    "examples": "io",
    "fleet": "io",
}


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


def imports_of(sources):
    """The modules that each one imports: at its top, within a function, or only for its annotations."""
    graph = {name: set() for name in sources}
    for name, text in sources.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom):
                whole = [f"{node.module}.{one.name}" for one in node.names]
                graph[name] |= {one if one in sources else node.module for one in whole}
            elif isinstance(node, ast.Import):
                graph[name] |= {one.name for one in node.names}
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_a_circle_is_found_wherever_its_imports_stand():
    sources = {"p.a": "from p.b import B", "p.b": "def f():\n from p import c", "p.c": "if TYPE_CHECKING:\n import p.a"}
    assert set(circle_in(imports_of(sources))) == set(sources)
    assert not circle_in(imports_of(sources | {"p.c": ""}))


def test_no_modules_import_each_other_in_a_circle():
    source = Path(certidyn.__file__).parent.parent
    graph = imports_of(
        {
            ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
            for path in source.glob("certidyn/**/*.py")
        }
    )
    assert not circle_in(graph)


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
