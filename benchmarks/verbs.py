"""The time of every verb, through Python and the command line, on a small and a large log.

python benchmarks/verbs.py [verb ...]
"""

import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from plants import best
from scipy import signal
from tables import print_table

import certidyn as cd

SIZES = {"small": (1_000, 1), "large": (100_000, 3)}  # rows, and inputs and outputs
TOLERANCE = cd.Tolerance(gain=0.001)


def write_log(rows, count):
    """Two lags and a dead time on each path, under random steps, with a slight drift."""
    rng = np.random.default_rng(rows)
    inputs = np.repeat(rng.choice([-5.0, 5.0], (rows // 50, count)), 50, axis=0)
    outputs = 0.1 * rng.standard_normal((rows, count)) + 0.005 * rng.standard_normal((rows, count)).cumsum(axis=0)
    for row, column in np.ndindex(count, count):
        poles, gain = np.exp(-1 / rng.uniform([12, 2], [30, 8])), 1.0 if row == column else rng.uniform(0.1, 0.4)
        numerator = np.append(np.zeros(rng.integers(2, 9)), gain * np.prod(1 - poles))
        outputs[:, row] += signal.lfilter(numerator, np.poly(poles), inputs[:, column])
    names = {role: [f"{role[0]}{number}" for number in range(count)] for role in ("inputs", "outputs")}
    table, header = np.column_stack([np.arange(rows), 50 + inputs, 20 + outputs]), ["t", *names["inputs"]]
    np.savetxt("log.csv", table, "%.8g", ",", header=",".join(header + names["outputs"]), comments="")
    return names


def verbs(names):
    """Each verb as a call and as a command. A call loads its model, so that nothing worked out before is at hand."""
    columns = f"log.csv --time t --inputs {','.join(names['inputs'])} --outputs {','.join(names['outputs'])}"

    def log():
        return cd.read("log.csv", time="t", **names)[0]

    def model():
        return cd.load("model.json")

    def watch():
        monitor = cd.Monitor(tolerance=TOLERANCE)
        monitor.update(log())
        return monitor

    return {
        "columns": (None, "columns log.csv"),
        "fit": (lambda: cd.fit(log()), f"fit {columns}"),
        "check": (lambda: cd.check(model(), log()), "check model.json log.csv"),
        "simulate": (lambda: model().simulate(log()), "simulate model.json log.csv --output out.csv"),
        "report": (lambda: cd.report(model(), "out.html", data=log()), "report model.json log.csv -o out.html"),
        "plan": (lambda: cd.plan(model(), TOLERANCE), "plan model.json --gain 0.1%"),
        "design": (
            lambda: cd.design_input(model(), tolerance=TOLERANCE, limits=(45, 55)),
            "design model.json --gain 0.1% --limits 45,55",
        ),
        "watch": (watch, "watch log.csv --like model.json --gain 0.1% --idle 0"),
        "pid": (lambda: cd.pid(model()), "pid model.json --save loop.json"),
        "export": (lambda: cd.export(cd.load("loop.json"), "loop.c"), "export loop.json loop.c"),
        "lqr": (lambda: cd.lqr(model()), "lqr model.json"),
        "mpc": (lambda: cd.mpc(model()), "mpc model.json"),
        "observer": (lambda: cd.observer(model()).run(log()), "observer model.json log.csv --output out.csv"),
    }


def command(words):
    done = subprocess.run([sys.executable, "-m", "certidyn", *words.split()], capture_output=True, text=True)
    if done.returncode == 2 or "Traceback" in done.stderr:
        raise RuntimeError(f"{words}: {done.stderr}")


def seconds(size, wanted):
    names = write_log(*SIZES[size])
    result = cd.fit(cd.read("log.csv", time="t", **names))
    cd.save(result, "model.json")
    cd.save(cd.pid(result), "loop.json")
    for name, (call, words) in verbs(names).items():
        if name in wanted or not wanted:
            calls = [lambda call=call: str(call and call()), lambda words=words: command(words)]
            python, shell = best(calls, 2 if size == "small" else 1)
            yield name, f"{python:.2f}" if call else "", f"{shell:.2f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        small, large = (list(seconds(size, sys.argv[1:])) for size in SIZES)
    header = ["Verb", "Small, Python", "Small, command", "Large, Python", "Large, command"]
    print_table("Seconds", header, (first + second[1:] for first, second in zip(small, large, strict=True)))
