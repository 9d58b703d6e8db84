"""Parameter types for times and durations."""

import time
from datetime import UTC, datetime

import click
from pydantic import TypeAdapter, ValidationError

from streamrcf.config.base import Duration
from streamrcf.time_units import SECOND_MS, to_milliseconds

_DURATION_ADAPTER = TypeAdapter(Duration)
_DATETIME_ADAPTER = TypeAdapter(datetime)


class _DurationType(click.ParamType):
    """Converts a duration, in any notation of the settings, to milliseconds."""

    name = "duration"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            duration_ms = to_milliseconds(_DURATION_ADAPTER.validate_python(value))
        except ValidationError:
            duration_ms = 0
        if duration_ms <= 0:
            self.fail(f"{value!r} is not a positive duration such as 90s, 15m, 2h or 28d", param, ctx)
        return duration_ms


class _TimeType(click.ParamType):
    """Converts an ISO 8601 time, a Unix time, or a duration before now to a Unix time in milliseconds."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if value.endswith(("d", "h", "m", "s")):
            return int(time.time() * SECOND_MS) - DURATION.convert(value, param, ctx)
        try:
            date_time = _DATETIME_ADAPTER.validate_python(value)
        except ValidationError:
            self.fail(f"{value!r} is not a time such as 2026-03-03T09:00Z, or an age such as 2h or 28d", param, ctx)
        return round(date_time.replace(tzinfo=date_time.tzinfo or UTC).timestamp() * SECOND_MS)


DURATION = _DurationType()
TIME = _TimeType()
