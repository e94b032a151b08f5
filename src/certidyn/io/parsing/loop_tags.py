"""The endings by which control systems name the tags of a loop, as in TIC101.PV."""

import re

# In the order of preference, since some systems call the measurement MV and others the controller's output.
ENDINGS: dict[str, tuple[str, ...]] = {
    "SP": ("sp", "wsp", "sv", "spt", "setpoint", "set point", "set_point", "setp"),
    "PV": ("pv", "meas", "measurement", "process value", "process_value", "processvalue"),
    "OP": ("op", "out", "co", "mv", "cv", "output", "lmn"),
    "MODE": ("mode", "md", "auto", "am", "ma"),
}
ROLES = {ending: role for role, endings in ENDINGS.items() for ending in endings}
_ENDING = "|".join(ROLES)
# A field may follow the ending, as in FIC200/PID1/OUT.CV, and then a unit.
_TAG = re.compile(
    rf"(?P<loop>.*?)(?:^|[-\s._:/\\|!$]+|(?<=[\d\W]))(?P<ending>{_ENDING})"
    r"(?:\.(?:cv|f_cv|value))?\s*(?:\(.*\)|\[.*\])?",
    re.IGNORECASE | re.DOTALL,
)


def split_tag(name: str) -> tuple[str, str] | None:
    """The loop's name, which may be empty, and the ending in lower case; None for a tag that has no such ending."""
    match = _TAG.fullmatch(name.strip())
    return match and (match["loop"], match["ending"].lower())
