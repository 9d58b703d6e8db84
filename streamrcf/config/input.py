"""The [input] settings: how records become points."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamrcf.config.base import SettingsSection, TimeZone
from streamrcf.config.http import HttpSettings

InputFormat = Literal[
    "plain_json",
    "influx_line",
    "telegraf_json",
    "otlp_proto",
    "otlp_json",
    "vector",
    "prometheus_adapter",
    "confluent_avro",
    "connect_json",
    "debezium",
]
ROW_FORMATS = ("plain_json", "confluent_avro", "connect_json", "debezium")
_ROW_SETTINGS = ("metric", "time", "values", "labels", "multivariate")
# Any time serves to test that a format keeps the year.
_SAMPLE_TIME = datetime(2026, 3, 2, tzinfo=UTC)
_NonEmptyText = Annotated[str, Field(min_length=1)]


class RegistrySettings(HttpSettings):
    section_name = "input.registry"
    example_url = "https://registry:8081"

    url: str | None = Field(None, description="The Schema Registry's address, such as https://registry:8081.")


class TopicSettings(SettingsSection):
    """How to read one topic. A path is a field's name, or names joined by dots for a nested field."""

    format: InputFormat = Field("plain_json", description="The format of the records' values.")
    include: tuple[_NonEmptyText, ...] = Field(
        ("*",), min_length=1, description="Globs for the series to score, by name with or without labels."
    )
    exclude: tuple[_NonEmptyText, ...] = Field((), description="Globs for the series to skip, even if included.")
    drop_labels: tuple[_NonEmptyText, ...] = Field(
        (), description="Globs for labels that are not part of a series' identity. Counters that become one are summed."
    )
    metric: _NonEmptyText | None = Field(None, description="Path of the field that names the series.")
    time: _NonEmptyText | None = Field(
        None, description="Path of the time. Without one, a point has the Kafka record's."
    )
    values: tuple[_NonEmptyText, ...] | None = Field(None, min_length=1, description="Paths of the values.")
    labels: tuple[_NonEmptyText, ...] | None = Field(
        None, description="Paths of the labels, or of objects that hold labels."
    )
    multivariate: bool = Field(False, description="Score a record's values as one series, not as one series each.")
    time_unit: Literal["auto", "s", "ms", "us", "ns"] = Field(
        "auto", description="The unit of a time that is a number; auto infers it from the magnitude."
    )
    time_format: _NonEmptyText | None = Field(None, description="A strptime format for times that are not ISO 8601.")
    time_zone: TimeZone = Field("UTC", description="The IANA time zone of a time that has no offset of its own.")

    @field_validator("time_format")
    @classmethod
    def _validate_time_format(cls, time_format: str) -> str:
        try:
            is_valid = datetime.strptime(_SAMPLE_TIME.strftime(time_format), time_format).year == _SAMPLE_TIME.year
        except (re.error, ValueError):  # A repeated directive raises re.error.
            is_valid = False
        if not is_valid:
            raise ValueError("not a strptime format with a year, such as %d/%m/%Y %H:%M:%S")
        return time_format


class InputSettings(TopicSettings):
    registry: RegistrySettings = Field(RegistrySettings(), description="The Schema Registry, for confluent_avro.")
    topics: dict[str, TopicSettings] = Field({}, description="By topic, the settings that differ from those above.")

    def get_topic_settings(self, topic: str) -> TopicSettings:
        """Return the [input] settings with the overrides of `topic` applied."""
        overrides = self.topics.get(topic, TopicSettings())
        return self.model_copy(update={name: getattr(overrides, name) for name in overrides.model_fields_set})

    @model_validator(mode="after")
    def _validate_format_settings(self) -> Self:
        sections: dict[str, TopicSettings] = {"": self, **self.topics}
        for topic, section in sections.items():
            format_name = self.get_topic_settings(topic).format
            if format_name == "confluent_avro" and not self.registry.url:
                raise ValueError("confluent_avro needs input.registry.url")
            inapplicable_settings = [setting for setting in _ROW_SETTINGS if setting in section.model_fields_set]
            if inapplicable_settings and format_name not in ROW_FORMATS:
                raise ValueError(
                    f"{inapplicable_settings[0]} does not apply to {format_name}, whose records have a fixed layout"
                )
        return self
