"""Tell the format of a file from its extension, or else from its first bytes."""

import re
from contextlib import closing
from pathlib import Path

from certidyn.data.errors import InputError
from certidyn.io.formats.compressed import blocks, inner_name, is_compressed
from certidyn.io.formats.lines import is_utf8

_EXTENSIONS = {
    "workbook": ".xlsx .xlsm .xls .xlsb .ods",
    "parquet": ".parquet .pq",
    "json": ".json .jsonl .ndjson",
    "mat": ".mat",
    "numpy": ".npy .npz",
    "hdf5": ".h5 .hdf5 .hdf .he5",
    "ulog": ".ulg",
    "ros": ".bag .mcap .db3",
    "mdf": ".mf4 .mdf",
    "tdms": ".tdms",
    "lvm": ".lvm",
    "uff": ".uff .unv .uf .uff58",
}
_SIGNATURES = {
    rb"PAR1\x15": "parquet",
    rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*\"": "json",
    rb"MATLAB \d\.\d MAT-file": "mat",
    rb"\x93NUMPY": "numpy",
    rb"\x89HDF": "hdf5",
    rb"ULog\x01": "ulog",
    rb"(MDF     |UnFinMF )\d\.": "mdf",
    rb"LabVIEW Measurement": "lvm",
    rb"    -1 *\r?\n +(58b?|151|164)\b.*\n *[A-Za-z]": "uff",
}
_OTHERS = {
    rb"PK\x03\x04": "a zip archive or a workbook. Give it its extension: .zip, .xlsx or .npz",
    rb"\x1f\x8b": "compressed with gzip. Give it the extension .gz, once",
    rb"\x89MCAP|#ROSBAG": "a ROS bag. Give it its extension: .mcap or .bag",
    rb"TDSm": "a TDMS file. Give it the extension .tdms",
    rb"\xd0\xcf\x11\xe0": "an old Office file. If it is a workbook, give it the extension .xls",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar": "an archive that must be unpacked first",
    rb"SQLite format 3": "an SQLite database. Export its table as CSV",
    rb"ARROW1": "an Arrow or Feather file. Load it as a data frame, or save it as Parquet",
    rb"\x80[\x02-\x05]": "a Python pickle, which could run code. Save the table as Parquet or CSV",
    rb"\xa3\x95\x80": "an ArduPilot DataFlash log. Export its messages as CSV, such as with mavlogdump",
    rb"H Product:Blackbox": "a Betaflight blackbox log. Turn it into CSV with blackbox_decode",
    rb"LOGG\x90\0": "a Vector BLF log of bus frames. Decode its signals to MDF or CSV",
    rb"(\x0f\x0f|\xf0\xf0):WFM#|:WFMP(RE)?:": "a Tektronix waveform. Save it as CSV",
    rb".{0,20}WAVEDESC\0": "a LeCroy waveform. Save it as CSV",
    rb"MULTI_STREAM_FILE": "a Dewesoft recording. Export it as MDF, MAT or CSV",
    rb"\|CF,2,": "an imc FAMOS file. Export it as MDF, MAT or CSV",
    rb"CDF[\x01\x02\x05]": "a classic netCDF file. Save it as netCDF-4, which is HDF5",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype|html|table))": "an XML or HTML document. Export its table as CSV",
    rb"%PDF-": "a PDF document. Export the log as CSV",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image. Export the log as CSV",
    rb"RIFF....WAVE": "a WAV recording. Load it with scipy.io.wavfile, and give the arrays to Trajectory",
    rb"(?!\xff\xfe|\xfe\xff)([^\x01-\x08\x0e-\x19]*[\x01-\x08\x0e-\x19]){4}": (
        "a binary file of a format that cannot be read. Export the log as CSV or Parquet"
    ),
}


def format_of(path: Path, label: str, encoding: str) -> str:
    """One of the kinds above, or "text". A format that cannot be read is refused under its name."""
    if path.is_dir():
        return "ros"
    suffix = Path(inner_name(path, label) if is_compressed(path) else path.name).suffix.lower()
    for kind, suffixes in _EXTENSIONS.items():
        if suffix in suffixes.split():
            return kind
    if not is_utf8(encoding):
        return "text"
    with closing(blocks(path, label, 2048)) as content:
        start = next(content, b"")
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start):
            return kind
    for signature, name in _OTHERS.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{label} is {name}.")
    return "text"
