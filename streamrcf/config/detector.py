"""The [detector] and [silence] settings, and [[rules]]."""

from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from streamrcf.config.base import Duration, Seconds, SettingsSection, TimeZone

if TYPE_CHECKING:
    from holidays import HolidayBase

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def load_holiday_calendar(region: str, years: range) -> "HolidayBase":
    """Return the holidays in `years` of `region`: an ISO 3166 country code, optionally with "-" and a subdivision."""
    # Imported on first use, since few configurations need it and it takes a tenth of a second.
    from holidays import country_holidays

    country, _, subdivision = region.partition("-")
    return country_holidays(country, subdiv=subdivision or None, years=years)


def _validate_holiday_region(region: str) -> str:
    try:
        load_holiday_calendar(region.upper(), range(0))
    except NotImplementedError:
        raise ValueError('not a country code such as "DE", or one with a subdivision such as "US-CA"') from None
    return region.upper()


HolidayRegion = Annotated[
    str, StringConstraints(pattern=r"^[A-Za-z]{2,3}(-\w+)?$"), AfterValidator(_validate_holiday_region)
]


class ModelSettings(SettingsSection):
    """Settings of the model. After a change, a series relearns from its history. The field order is stored."""

    trees: int = Field(30, ge=1, le=1000, description="Trees in each series' forest.")
    samples: int = Field(256, ge=16, le=256, description="Points in each tree.")
    window: int = Field(4096, ge=64, le=65536, description="How many of a series' newest points the trees sample.")
    shingle: int = Field(
        0, ge=0, le=64, description="Use the last N values as the shingle; 0 is the multi-scale shingle."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seed of all randomness.")
    time_zone: TimeZone = Field("UTC", description="The IANA time zone of seasons and maintenance windows.")
    holidays: HolidayRegion | None = Field(
        None, description='The country whose public holidays can look like a weekend, as in "DE" or "US-CA".'
    )


class PreprocessingSettings(SettingsSection):
    """Settings that derive the scored values from points. A change resets a series. The field order is stored."""

    kind: Literal["auto", "gauge", "counter"] = Field(
        "auto",
        description="A counter is scored as its rate per second; auto goes by the producer's type and its behavior.",
    )
    aggregate: Literal["none", "count", "sum", "mean", "min", "max"] = Field(
        "none", description="Score this aggregate of each closed interval in place of each point."
    )
    interval: Seconds = Field(60, ge=0.001, le=31 * 86400, description="Length of each aggregation interval.")


class DetectorSettings(PreprocessingSettings, ModelSettings):
    """The [detector] section. A change of `sensitivity` keeps all that a series has learned."""

    sensitivity: float = Field(0.5, ge=0, le=1, description="From 0 to 1; higher values alert on smaller changes.")


class Maintenance(SettingsSection):
    """A single or recurring window in which no alert fires."""

    start: datetime | time = Field(description="A date and time for one window, or a time of day for a recurring one.")
    end: datetime | time = Field(description="The end, in the same form; an earlier time of day is on the next day.")
    days: tuple[Weekday, ...] = Field((), description="The days on which a recurring window starts; by default, all.")

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        start = self.start
        end = self.end
        if isinstance(start, time) and isinstance(end, time):
            if start.tzinfo or end.tzinfo:
                raise ValueError("a time of day takes no offset; set time_zone")
        elif not isinstance(start, datetime) or not isinstance(end, datetime):
            raise ValueError("start and end must both be times of day, or both have a date")
        elif self.days:
            raise ValueError("days applies to times of day, not to dates")
        elif (start.tzinfo is None) != (end.tzinfo is None):
            raise ValueError("start and end must both have an offset, or neither")
        elif end <= start:
            raise ValueError("end must be after start")
        return self


class Rule(DetectorSettings):
    """Overrides the settings that it states. Of several rules that match, the later wins; maintenance adds up."""

    match: str = Field(min_length=1, description="A glob for the series' name, with or without its labels.")
    direction: Literal["both", "up", "down"] = Field("both", description="The direction of the deviations that alert.")
    min_change: float = Field(0, ge=0, description="The minimum distance from the expected value that alerts.")
    min_relative_change: float = Field(0, ge=0, description="The same as a fraction of the expected value; 0.2 is 20%.")
    consecutive: int = Field(
        1, ge=1, le=10_000, description="The number of consecutive anomalous points needed to alert."
    )
    maintenance: tuple[Maintenance, ...] = Field((), description="Windows of time in which nothing alerts.")
    silence: bool = Field(True, description="Whether to alert when the series stops.")
    page: Literal["auto", "always", "never"] = Field(
        "auto", description="Whether an incident always pages, never does, or pages if it is rare for the fleet."
    )


class SilenceSettings(SettingsSection):
    after: Duration = Field(
        timedelta(minutes=1),
        ge=timedelta(seconds=1),
        description="The shortest silence that alerts; a series or input must also have missed five intervals.",
    )
    expire_after: Duration = Field(
        timedelta(hours=6), gt=timedelta(0), description="Time after which the alert for a silent series resolves."
    )
