"""The functions of a universal file (data sets 58 and 58b), and its time histories as channels."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from certidyn.data.errors import InputError, import_extra
from certidyn.io.formats.channel import CUT_SHORT, Channel, channels_of
from certidyn.io.formats.compressed import check_loadable
from certidyn.io.formats.failures import reading
from certidyn.io.formats.workspace import Workspace

Function = dict[str, Any]  # the fields of a data set, under pyuff's names

GENERAL, TIME_RESPONSE, FREQUENCY_RESPONSE = 0, 1, 4  # values of "func_type"
TIME_AXIS = 17  # a value of "abscissa_spec_data_type"
_DIRECTIONS = dict(enumerate(["X", "Y", "Z", "RX", "RY", "RZ"], 1))


def read_functions(path: Path, label: str) -> list[Function]:
    """Every whole function of the file, with its abscissa in "x" and its values in "data"."""
    check_loadable(label, path.stat().st_size)
    with reading(label, is_library=True), Workspace() as workspace:
        if _ending(path).endswith(b" "):  # pyuff would miss a padded last line that has no line end
            content, path = path.read_bytes(), workspace.new_file()
            path.write_bytes(content + b"\n")
        file = import_extra("pyuff", "uff").UFF(str(path))
        functions = [file.read_sets(number) for number, kind in enumerate(file.get_set_types()) if kind == 58]
    if not functions:
        raise InputError(
            f"{label} holds no whole function (data set 58 of a universal file). It was cut short, or has only "
            "geometry or mode shapes. Export the measured functions."
        )
    for function in functions:  # some writers pad the last line with zeros
        function.update({key: function[key][: function["num_pts"]] for key in ("x", "data")})
    return functions


def stated(function: Function, field: str) -> str:
    """A field of text, which is empty where the file says NONE."""
    text = str(function.get(field) or "").strip()
    return "" if text.upper() == "NONE" else text


def point_name(function: Function, side: str) -> str:
    """Where the response ("rsp") or the reference ("ref") was measured, such as `frame 12+Z`. It may be empty."""
    node, direction = function.get(f"{side}_node"), function.get(f"{side}_dir") or 0
    axis = ("+" if direction > 0 else "-") + _DIRECTIONS[abs(direction)] if abs(direction) in _DIRECTIONS else ""
    return f"{stated(function, f'{side}_ent_name')} {f'{node}{axis}' if node else ''}".strip()


def open_uff(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """The time histories. Those with the same times share them."""
    functions = read_functions(path, label)
    histories = list(filter(_is_history, functions))
    if not histories:
        raise InputError(
            f"{label} holds spectra or other functions that do not run over time, such as "
            f"{stated(functions[0], 'id1')!r}, so it is not a log. Export the time histories of the test."
        )
    note = "" if _ending(path).rstrip().endswith(b"    -1") else CUT_SHORT  # pyuff drops an open set in silence
    clocks: dict[tuple[bytes, str], Channel] = {}
    for name, history in zip(_names(histories), histories, strict=True):
        unit = stated(history, "abscissa_axis_units_lab") or "s"
        for own in channels_of("time", history["x"], unit=unit):
            times = clocks.setdefault((history["x"].tobytes(), unit), own)
            unit = stated(history, "ordinate_axis_units_lab")
            yield from channels_of(name, history["data"], unit=unit, times=times, note=note)


def _is_history(function: Function) -> bool:
    kind = function["func_type"]
    return bool(kind == TIME_RESPONSE or (kind == GENERAL and function["abscissa_spec_data_type"] == TIME_AXIS))


def _names(histories: Sequence[Function]) -> list[str]:
    """The first of the descriptions that tells all of them apart. A force and a motion may share their point."""
    points = [point_name(history, "rsp") for history in histories]
    quantities = [stated(history, "ordinate_axis_lab") for history in histories]
    both = [f"{point} {quantity}".strip() for point, quantity in zip(points, quantities, strict=True)]
    for names in (points, both, [stated(history, "id1") for history in histories]):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{name or 'function'} #{number}" for number, name in enumerate(both, 1)]


def _ending(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 200, 0))
        return file.read()
