"""How a log was read. Runs hand it on to their models, so that later logs can be read alike."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `read` that describe a rig's logs. Those that choose a part of one log are not among them."""

    time: tuple[str, ...] | None = None
    setpoints: tuple[str, ...] = ()
    mode: str | None = None
    tags: tuple[str, ...] = ()
    dt: float | None = None
    where: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    unwrap: tuple[str, ...] = ()
    resample: bool = False
    max_gap: float | None = None
    decimate: int = 1
    antialias: bool = False
    join: bool = False
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    sheet: str | None = None
    variable: str | None = None
