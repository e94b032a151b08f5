"""Run a function block that uses assignments, IF, FOR and RETURN only, by rewriting each statement as Python."""

import re

WORDS = {":=": "=", " MOD ": " % ", " OR ": " or ", "NOT ": "not ", "TRUE": "True", "FALSE": "False"}


class FunctionBlock:
    def __init__(self, text):
        text = re.sub(r"\(\*.*?\*\)", "", text, flags=re.DOTALL)
        declarations, body = text.removesuffix("END_FUNCTION_BLOCK\n").rsplit("END_VAR", 1)
        self.variables = {}
        for name, last, first in re.findall(r"(\w+) : (?:ARRAY\[0\.\.(\d+)\] OF )?\w+(?: := ([^;]*))?;", declarations):
            self.variables[name] = eval(first) if first else [0] * (int(last) + 1) if last else 0
            assert not last or len(self.variables[name]) == int(last) + 1
        lines, depth = [f"def call():\n global {', '.join(self.variables)}"], 1
        for line in filter(None, map(str.strip, body.splitlines())):
            if line in ("END_IF;", "END_FOR;"):
                depth -= 1
                continue
            if found := re.fullmatch(r"FOR (\w+) := (.*) TO (.*) DO", line):
                line = "for {} in range({}, {} + 1):".format(*found.groups())
            elif found := re.fullmatch("IF (.*) THEN", line):
                line = f"if {found[1]}:"
            else:
                assert line == "RETURN;" or re.match(r"\w+", line)[0] in self.variables
                line = re.fullmatch("(.*);", line)[1].replace("RETURN", "return")
            for word, python in WORDS.items():
                line = line.replace(word, python)
            lines.append(" " * depth + line)
            depth += line.endswith(":")
        self.variables["LIMIT"] = lambda low, value, high: min(max(value, low), high)
        exec("\n".join(lines), self.variables)

    def __call__(self, **inputs):
        assert inputs.keys() <= self.variables.keys()
        self.variables.update(inputs)
        self.variables["call"]()
        return self.variables
