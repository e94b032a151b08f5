"""Read a log in the way that a model's own log was read."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from certidyn.data.errors import InputError
from certidyn.data.read_options import ReadOptions
from certidyn.data.trajectory import Channels, Trajectory, unchecked
from certidyn.io.formats.failures import reading
from certidyn.io.formats.table import Log
from certidyn.io.logs.request import Request
from certidyn.io.logs.series import read_logs
from certidyn.io.logs.timing.model_rate import ModelRate, WrongRateError
from certidyn.io.parsing.kinds import likely_time
from certidyn.io.parsing.selection import Key, has_column, select
from certidyn.io.parsing.timeline import unit_factor


class Like:
    """The `request` for the options of `read`, with those that were left out `taken` from the model in `like`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        model = given["like"]
        channels = getattr(model, "channels", model)
        if not isinstance(channels, Channels):
            raise InputError(f"like is a {type(model).__name__}; it must be a fit or a run, which names its channels.")
        usual = asdict(ReadOptions())
        known = {
            name: one for name, one in asdict(channels.read_options or ReadOptions()).items() if one != usual[name]
        }
        known |= {"inputs": channels.manipulated, "disturbances": channels.disturbances}
        if given["states"] is None and given["outputs"] is None:
            known["states" if channels.are_states else "outputs"] = channels.measured
        else:
            known.pop("unwrap", None)  # it names the model's own columns
        self.taken = {name: value for name, value in known.items() if given[name] is None}
        rate = ModelRate(channels.dt, channels.time_unit, getattr(model, "decimation", 1))
        self.request = replace(
            Request.of({**given, **self.taken}),
            model_rate=rate if _has_rate(channels) else None,
            needs_readings=getattr(model, "needs_readings", True),
        )

    def fitted_to(self, log: Log) -> Request:
        """The request without the remembered columns that a log lacks, and with its time column if none is named."""
        request, scope = self.request, Log(log.label, log.tables, has_hidden=True)

        def lacks(option: str, *keys: Key | None) -> bool:
            return option in self.taken and not all(has_column(scope, str(key)) for key in keys)

        request = replace(
            request,
            time=None if lacks("time", *request.time or ()) else request.time,
            setpoints=[] if lacks("setpoints", *request.setpoints) else request.setpoints,
            mode=None if lacks("mode", request.mode) else request.mode,
            where=[condition for condition in request.where if not lacks("where", condition.name)],
        )
        if request.time is not None or request.model_rate is None or any(table.clock for table in log.tables):
            return request
        chosen = select(log, [*request.measured, *request.inputs, *request.disturbances])
        with reading(log.label):
            times = likely_time([column for column in log.columns if column not in chosen])
        if times:
            return replace(request, time=[column.name for column in times])
        return replace(request, resample=False, max_gap=None) if "resample" in self.taken else request

    def read(self, logs: list[Log]) -> list[Trajectory]:
        """The runs of some logs, in the model's unit of time. Logs that have its rate are not decimated again."""
        request = self.fitted_to(logs[0])
        try:
            runs = read_logs(logs, request)
        except WrongRateError as error:
            if "decimate" not in self.taken or not error.suits_undecimated:
                raise
            runs = read_logs(logs, replace(request, decimate=1))
        unit = request.model_rate.unit if request.model_rate else ""
        if (factor := unit_factor(runs[0].time_unit, unit)) == 1:
            return runs
        return [unchecked(run, dt=run.dt * factor, start=run.start * factor, time_unit=unit) for run in runs]

    def explained(self, error: InputError) -> InputError:
        """An error that says which remembered options may have caused it."""
        names = [name for name in ("encoding", "separator", "decimal", "skip_rows", "sheet") if name in self.taken]
        listed = ", ".join(f"{name}={self.taken[name]!r}" for name in names)
        return InputError(f"{error} It was read as the model's log was, with {listed}.") if names else error


def _has_rate(channels: Channels) -> bool:
    """Whether a model's sample time is a real one, and not that of rows that were only counted."""
    options = channels.read_options
    return bool(channels.time_unit or (channels.dt != 1 if options is None else options.time or options.dt))
