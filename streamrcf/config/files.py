"""The [files] settings: how tables are read."""

from typing import Literal

from pydantic import Field, field_validator

from streamrcf.config.base import SettingsSection

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


class FileSettings(SettingsSection):
    time: str | None = Field(None, description="The column of times; default: `timestamp` or another common name.")
    series: str | None = Field(None, description="The column that names the series; by default `series`.")
    by: tuple[str, ...] = Field((), description="Columns such as `host` that become labels and distinguish series.")
    values: tuple[str, ...] = Field((), description="The columns to score; by default `value`, or all numeric ones.")
    separate: bool = Field(False, description="Score each column as a separate series, not as one multivariate series.")
    ignore: tuple[str, ...] = Field((), description="Columns to ignore.")
    label: str | None = Field(None, description="The column that marks known incidents with 1; by default `label`.")
    records: bool = Field(False, description="Read each line as a Kafka record's value, with the [input] settings.")
    sheet: str | None = Field(None, description="The sheet of a workbook to read; by default the only one with cells.")
    date_order: DateOrder | None = Field(None, description="How to read 01/02/2024 if the file is ambiguous.")
    decimal: DecimalMark | None = Field(None, description="The decimal mark, if the file is ambiguous.")
    encoding: str | None = Field(None, description="The text encoding; by default UTF-8, or that of a byte-order mark.")

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("not a text encoding such as cp1252") from None
        return name
