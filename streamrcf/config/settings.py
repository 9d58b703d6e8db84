"""The root of the settings tree."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from streamrcf.config.base import MAX_PORT
from streamrcf.config.dashboard import DashboardSettings
from streamrcf.config.derive import DeriveRules, RollupSettings
from streamrcf.config.detector import DetectorSettings, Rule, SilenceSettings
from streamrcf.config.files import FileSettings
from streamrcf.config.input import InputSettings
from streamrcf.config.notify import NotifySettings
from streamrcf.config.pages import PagesSettings
from streamrcf.config.prometheus import ExportSettings, PrometheusSettings
from streamrcf.config.security import SecuritySettings
from streamrcf.config.worker import WorkerSettings

ENVIRONMENT_PREFIX = "STREAMRCF_"
_BROKER_PATTERN = re.compile(r"(?:(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9A-Fa-f:]+\])(?::(?P<port>[0-9]{1,5}))?")
# Kafka allows 249 characters; the remainder is for suffixes such as -state-changelog.
_KAFKA_NAME_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,200}")


def _split_at_commas(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _validate_brokers(brokers: tuple[str, ...]) -> tuple[str, ...]:
    for match in map(_BROKER_PATTERN.fullmatch, brokers):
        if not match or int(match["port"] or 0) > MAX_PORT:
            raise ValueError("each must be HOST:PORT, as in kafka:9092, with nothing such as kafka:// before it")
    return brokers


def _validate_kafka_name(name: str) -> str:
    if not _KAFKA_NAME_PATTERN.fullmatch(name):
        raise ValueError("a name in Kafka has 1 to 200 letters, digits, dots, hyphens and underscores")
    return name


def _expand_home_directory(path: Path) -> Path:
    """Expand a leading ~ in `path`, since no shell does so for the settings file."""
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError("the path starts with ~, and that user's home directory is unknown") from None


_KafkaName = Annotated[str, AfterValidator(_validate_kafka_name)]


class Settings(BaseSettings):
    """All settings of an app. `load_settings` creates them."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX,
        env_nested_delimiter="__",
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    brokers: Annotated[
        tuple[str, ...], AfterValidator(_validate_brokers), NoDecode, BeforeValidator(_split_at_commas)
    ] = Field(("localhost:9092",), min_length=1, description="Kafka brokers, as a list or separated by commas.")
    topic: Annotated[tuple[_KafkaName, ...], NoDecode, BeforeValidator(_split_at_commas)] = Field(
        ("metrics",), min_length=1, description="Input topics, as a list or separated by commas."
    )
    app_id: _KafkaName = Field(
        "streamrcf", description="The consumer group, and `ID` in the names of the app's topics."
    )
    data_dir: Annotated[Path, AfterValidator(_expand_home_directory)] | None = Field(
        None, description="Directory of the worker's local state. Default: `streamrcf/ID` in the user's data directory."
    )
    security: SecuritySettings = SecuritySettings()
    input: InputSettings = InputSettings()
    files: FileSettings = FileSettings()
    rollup: RollupSettings = RollupSettings()
    derive: DeriveRules = ()
    detector: DetectorSettings = DetectorSettings()
    rules: tuple[Rule, ...] = ()
    silence: SilenceSettings = SilenceSettings()
    pages: PagesSettings = PagesSettings()
    worker: WorkerSettings = WorkerSettings()
    notify: NotifySettings = NotifySettings()
    dashboard: DashboardSettings = DashboardSettings()
    prometheus: PrometheusSettings = PrometheusSettings()
    export: ExportSettings = ExportSettings()
