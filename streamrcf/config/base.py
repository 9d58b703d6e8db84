"""The base class of every settings section, and the value types that sections share."""

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from streamrcf.time_units import SECONDS_BY_UNIT

MAX_PORT = 65535
_DURATION_PATTERN = re.compile(r"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>[dhms])?")


class SettingsSection(BaseModel):
    """An immutable section that refuses unknown keys. Its errors omit the value, which may be a secret."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("not an IANA time zone such as Europe/Berlin") from None
    return name


def _parse_duration_text(value: object) -> object:
    """Convert text such as "5m" to seconds. Any other `value` is left to pydantic."""
    match = _DURATION_PATTERN.fullmatch(value) if isinstance(value, str) else None
    return float(match["amount"]) * SECONDS_BY_UNIT[match["unit"] or "s"] if match else value


TimeZone = Annotated[str, AfterValidator(_validate_time_zone)]
# Seconds, a number with a unit as in "5m", or ISO 8601.
Duration = Annotated[timedelta, BeforeValidator(_parse_duration_text)]
# Seconds, or a number with a unit as in "5m".
Seconds = Annotated[float, BeforeValidator(_parse_duration_text)]
