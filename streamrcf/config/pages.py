"""The [pages] settings."""

from pydantic import Field

from streamrcf.config.base import SettingsSection


class PagesSettings(SettingsSection):
    per_day: float = Field(
        1,
        gt=0,
        le=100,
        description="Pages a day that the team will take. Grave events and rules page regardless of it.",
    )
    group_by: tuple[str, ...] = Field(
        (), description="Labels that name a service or host, in order of preference; they precede the built-in ones."
    )
