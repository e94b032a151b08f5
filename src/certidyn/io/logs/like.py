"""Read a log in the way that a model's own log was read, and refuse one at another rate."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from certidyn.data.errors import InputError
from certidyn.data.read_options import ReadOptions
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Channels, Trajectory
from certidyn.io.formats.options import option
from certidyn.io.formats.sources import reading
from certidyn.io.formats.table import Log
from certidyn.io.logs.request import Request
from certidyn.io.logs.whole import read_logs
from certidyn.io.parsing.kinds import likely_time
from certidyn.io.parsing.selection import has_column, select
from certidyn.io.parsing.timeline import unit_factor


class Like:
    """The options of `read`, with those that still have their `defaults` taken from a model."""

    def __init__(self, model: Any, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        channels = getattr(model, "channels", model)
        if not isinstance(channels, Channels):
            raise InputError(f"like is a {type(model).__name__}; it must be a fit or a run, which names its channels.")
        self.channels, self.decimation = channels, getattr(model, "decimation", 1)
        known = asdict(channels.read_options or ReadOptions())
        known |= {"inputs": channels.manipulated, "disturbances": channels.disturbances}
        if given["states"] is None and given["outputs"] is None:
            known["states" if channels.are_states else "outputs"] = channels.measured
        else:
            known.pop("unwrap", None)  # it names the model's own columns
        self.taken = {
            name: value
            for name, value in known.items()
            if value not in (None, ()) or (name == "time" and value is not None)
            if given[name] is None or (isinstance(given[name], type(defaults[name])) and given[name] == defaults[name])
        }
        self.request = Request.of({**given, **self.taken})

    def fitted_to(self, log: Log) -> Request:
        """The request without the remembered columns that a log lacks, and with its time column if none is named."""
        request, own = self.request, self.channels
        with reading(log.label):
            scope = Log(log.label, log.tables, has_hidden=True)
            lacks = {
                name
                for name, keys in (("time", request.time), ("setpoints", request.setpoints), ("mode", [request.mode]))
                if name in self.taken and not all(has_column(scope, str(key)) for key in keys or ())
            }
            where = [one for one in request.where if "where" not in self.taken or has_column(scope, one.name)]
            request = replace(
                request,
                time=None if "time" in lacks else request.time,
                setpoints=[] if "setpoints" in lacks else request.setpoints,
                mode=None if "mode" in lacks else request.mode,
                where=where,
            )
            if request.time is None and self._has_rate(own) and not any(table.clock for table in log.tables):
                chosen = select(log, [*request.measured, *request.inputs, *request.disturbances])
                times = likely_time([column for column in log.columns if column not in chosen])
                request = replace(request, time=[log.columns.index(column) for column in times] or None)
                if not times and "resample" in self.taken:
                    request = replace(request, resample=False, max_gap=None)
        return request

    def read(self, logs: list[Log], *, keeps_unmeasured: bool = False) -> list[Trajectory]:
        """The runs of some logs. One that already has the model's rate is not decimated again."""
        request = replace(self.fitted_to(logs[0]), keeps_unmeasured=keeps_unmeasured)
        runs = read_logs(logs, request)
        is_timed = request.time or runs[0].time_unit or request.dt
        if not is_timed or not self._has_rate(self.channels):
            return runs
        dt, unit = runs[0].dt, runs[0].time_unit
        if "decimate" in self.taken and not self.fits_rate(dt, unit) and self.fits_rate(dt / request.decimate, unit):
            runs = read_logs(logs, replace(request, decimate=1))
        self.check_rate(logs[0].label, runs[0].dt, runs[0].time_unit)
        own = self.channels.time_unit
        scale = unit_factor(runs[0].time_unit, own)
        return (
            runs
            if scale == 1
            else [replace(run, dt=run.dt * scale, start=run.start * scale, time_unit=own) for run in runs]
        )

    def fits_rate(self, dt: float, unit: str) -> bool:
        step = dt * unit_factor(unit, self.channels.time_unit)
        rates = self.channels.dt, self.channels.dt / self.decimation
        return any(abs(step / rate - 1) <= SAMPLE_TIME_TOLERANCE for rate in rates)

    def check_rate(self, label: str, dt: float, unit: str) -> None:
        if not self.fits_rate(dt, unit):
            factor = self.request.decimate
            found = f"{dt / factor:g} {unit}".rstrip()
            needed = f"{self.channels.dt / self.decimation / factor:g}"
            raise InputError(
                f"{label} is sampled every {found} and the model's log every "
                f"{f'{needed} {self.channels.time_unit}'.rstrip()}. Give a log at the model's rate, or bring this one "
                f"to it with {option('resample')} and {option('dt')}."
            )

    @staticmethod
    def _has_rate(channels: Channels) -> bool:
        """Whether the model's sample time is a real one, and not the 1 of rows that were only counted."""
        options = channels.read_options
        if options is not None and (options.time or options.dt):
            return True
        return bool(channels.time_unit) or (options is None and channels.dt != 1)
