"""Run a function block that uses assignments, IF, FOR and RETURN only, by rewriting each statement as Python."""

import re

WORDS = {":=": "=", " MOD ": " % ", " OR ": " or ", " AND ": " and ", "NOT ": "not ", "TRUE": "True", "FALSE": "False"}
FUNCTIONS = {"LIMIT": lambda low, value, high: min(max(value, low), high), "ABS": abs}
# What IEC 61131-3 keeps for itself, in any case of letters: keywords, types, operators, standard functions and blocks,
# and last the example blocks of its annex, which compilers ship as if they were standard.
RESERVED = """
    ABSTRACT ACTION ARRAY AT BY CASE CLASS CONFIGURATION CONSTANT CONTINUE DO ELSE ELSIF EN ENO EXIT EXTENDS F_EDGE
    FALSE FINAL FOR FROM FUNCTION IF IMPLEMENTS INITIAL_STEP INTERFACE INTERNAL INTERVAL METHOD NAMESPACE NON_RETAIN
    NULL OF ON OVERLAP OVERRIDE PRIORITY PRIVATE PROGRAM PROTECTED PUBLIC R_EDGE READ_ONLY READ_WRITE REF REF_TO REPEAT
    RESOURCE RETAIN RETURN SINGLE STEP STRUCT SUPER TASK THEN THIS TO TRANSITION TRUE TYPE UNTIL USING VAR WHILE WITH
    ANY BOOL BYTE CHAR DATE DINT DT DWORD INT LDATE LDT LINT LREAL LTIME LTOD LWORD REAL SINT STRING TIME TOD UDINT UINT
    ULINT USINT WCHAR WORD WSTRING
    ANDN CAL CALC CALCN CD CLK CU IN JMP JMPC JMPCN LD LDN ORN PT PV R R1 RET RETC RETCN S S1 ST STN XORN D DS L N P SD
    SL
    ABS ACOS ADD AND ASIN ATAN ATAN2 CONCAT COS DELETE DIV EQ EXP EXPT FIND GE GT INSERT IS_VALID LE LEFT LEN LIMIT LN
    LOG LOWER_BOUND LT MAX MID MIN MOD MOVE MUL MUX NE NOT OR REPLACE RIGHT ROL ROR SEL SHL SHR SIN SQRT SUB TAN TRUNC
    UPPER_BOUND XOR CTD CTU CTUD F_TRIG R_TRIG RS RTC SEMA SR TOF TON TP
    AVERAGE DELAY DERIVATIVE DIFFEQ HYSTERESIS INTEGRAL LAG1 PID RAMP TRANSFER
"""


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
        assert not {name.upper() for name in self.variables} & set(RESERVED.split())
        assert len({name.upper() for name in self.variables}) == len(self.variables)
        self.variables |= FUNCTIONS
        exec("\n".join(lines), self.variables)

    def __call__(self, **inputs):
        assert inputs.keys() <= self.variables.keys()
        self.variables.update(inputs)
        self.variables["call"]()
        return self.variables
