"""The base class of the readers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC
from zoneinfo import ZoneInfo

from streamrcf.config.input import RegistrySettings, TopicSettings
from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import TooManyElementsError
from streamrcf.formats.diagnostics import FormatDiagnostics
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.record_limits import MAX_ELEMENTS_PER_RECORD
from streamrcf.formats.series_catalog import SeriesCatalog
from streamrcf.formats.timestamps import TimeParser, create_local_time_parser, create_time_parser


@dataclass(frozen=True)
class ReaderContext:
    """The settings and shared state of one input topic."""

    topic: str
    settings: TopicSettings
    registry_settings: RegistrySettings
    catalog: SeriesCatalog
    diagnostics: FormatDiagnostics

    def create_time_parser(self, schema_unit: str = "auto", is_local: bool = False) -> TimeParser:
        """Return a parser of times in `schema_unit`, which `time_unit` overrides. See SchemaTimeType."""
        settings = self.settings
        unit = schema_unit if settings.time_unit == "auto" else settings.time_unit
        zone = ZoneInfo(settings.time_zone)
        if is_local and settings.time_zone != "UTC":
            return create_local_time_parser(create_time_parser(unit, UTC, settings.time_format), zone)
        return create_time_parser(unit, zone, settings.time_format)


class FormatReader(ABC):
    """Reads record values of one format into a BatchBuilder."""

    # True if the producer sends NaN to mean "no value", which is not an error.
    should_skip_non_finite = False
    # Bytes of which each element of a record has at least one. A byte that is listed twice counts twice.
    element_markers = b""

    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._catalog = context.catalog
        self._parse_time = context.create_time_parser()

    @abstractmethod
    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        """Add the points of `value` to `batch`, or raise a RejectionError to reject the whole record."""

    def check_element_limit(self, value: bytes) -> None:
        """Raise TooManyElementsError, without parsing `value`, if parsing could create too many objects."""
        if sum(map(value.count, self.element_markers)) > MAX_ELEMENTS_PER_RECORD:
            raise TooManyElementsError
