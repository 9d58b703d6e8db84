"""The [prometheus] settings, for reading history, and the [export] settings, for remote write."""

from typing import Annotated

from pydantic import Field

from streamrcf.config.http import HttpSettings

# Every exported metric starts with this, so that one which Prometheus forwards to Kafka is not scored in turn.
EXPORTED_METRIC_PREFIX = "streamrcf:"

_NonEmptyText = Annotated[str, Field(min_length=1)]


class PrometheusServerSettings(HttpSettings):
    """What the query API and remote write have in common."""

    tenant: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = Field(
        None, description="The X-Scope-OrgID header, for Mimir and Cortex."
    )


class PrometheusSettings(PrometheusServerSettings):
    section_name = "prometheus"
    example_url = "http://prometheus:9090"

    url: str | None = Field(None, description="The address of the query API, without /api/v1.")
    external_labels: dict[_NonEmptyText, str] | None = Field(
        None, description="Labels to add to history. Default: the server's own if the format is prometheus_adapter."
    )
    drop_labels: tuple[_NonEmptyText, ...] = Field(
        (), description="Globs for labels that history has and the live stream lacks, such as job."
    )


class ExportSettings(PrometheusServerSettings):
    section_name = "export"
    example_url = "http://prometheus:9090/api/v1/write"

    url: str | None = Field(None, description="The remote-write address. Without a path, /api/v1/write is added.")
    include: tuple[_NonEmptyText, ...] = Field(
        ("*",), min_length=1, description="Globs for the series to export, by name with or without labels."
    )
