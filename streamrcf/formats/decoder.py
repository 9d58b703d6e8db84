"""Decodes the records of one topic into points and rejections."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from streamrcf.config.input import InputSettings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.batch_builder import MAX_FIELDS_PER_RECORD, BatchBuilder
from streamrcf.formats.decode_errors import (
    InvalidDataError,
    RegistryUnavailableError,
    RejectionError,
    TooManyPointsError,
)
from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.formats.diagnostics import FormatDiagnostics
from streamrcf.formats.input_record import InputRecord, RejectedInputRecord
from streamrcf.formats.readers.format_reader import FormatReader, ReaderContext
from streamrcf.formats.record_limits import MAX_ELEMENTS_PER_RECORD, MAX_RECORD_BYTES
from streamrcf.formats.series_catalog import KindLookup, SeriesCatalog
from streamrcf.formats.text_values import format_excerpt
from streamrcf.rejection_causes import RejectionCause

# `FormatReader.check_element_limit` counts at most two elements for a byte, so it cannot reject a shorter record.
_MAX_UNCHECKED_BYTES = MAX_ELEMENTS_PER_RECORD // 2


class _ReaderLocation(NamedTuple):
    module_name: str
    factory_name: str
    # The optional dependency group of streamrcf that the module needs.
    extra: str | None = None


# A reader's module is imported only when a topic uses its format.
_READERS_BY_FORMAT = {
    "plain_json": _ReaderLocation("plain_json", "create_plain_json_reader"),
    "influx_line": _ReaderLocation("line_protocol", "LineProtocolReader"),
    "telegraf_json": _ReaderLocation("telegraf", "TelegrafJsonReader"),
    "otlp_proto": _ReaderLocation("otlp_proto", "OtlpProtoReader", extra="otlp"),
    "otlp_json": _ReaderLocation("otlp_json", "OtlpJsonReader"),
    "vector": _ReaderLocation("vector", "VectorReader"),
    "prometheus_adapter": _ReaderLocation("prometheus_adapter", "PrometheusAdapterReader"),
    "confluent_avro": _ReaderLocation("avro", "AvroReader", extra="avro"),
    "connect_json": _ReaderLocation("connect", "ConnectJsonReader"),
    "debezium": _ReaderLocation("connect", "DebeziumReader"),
}


class TopicDecoder:
    """Decodes the records of one topic. The points of a record do not depend on any other record."""

    def __init__(self, settings: InputSettings, topic: str, get_configured_kind: KindLookup | None = None) -> None:
        self._get_configured_kind = get_configured_kind
        self._topic = topic
        self._settings = settings.get_topic_settings(topic)
        self._registry_settings = settings.registry
        self._diagnostics = FormatDiagnostics(topic, self._settings)
        self._reset_reader()

    def decode(self, records: Sequence[InputRecord]) -> DecodedBatch:
        """Decode all `records`. Memory grows with their number, so use `decode_prefix` for a stream.

        Raises RegistryUnavailableError if a schema is needed and the registry does not respond.
        """
        return self._decode_records(records, should_stop_when_full=False)

    def decode_prefix(self, records: Sequence[InputRecord]) -> DecodedBatch:
        """Decode `records` until the batch has over MAX_POINTS_PER_RECORD points or the series cache is full.

        `record_count` of the result is at least 1, unless `records` is empty. Raises what `decode` raises.
        """
        return self._decode_records(records, should_stop_when_full=True)

    def pop_diagnostic(self) -> str | None:
        """Return the next message about settings that do not fit the topic. Each message is returned once."""
        return self._diagnostics.pop_message()

    def _decode_records(self, records: Sequence[InputRecord], should_stop_when_full: bool) -> DecodedBatch:
        if self._catalog.is_full:
            self._reset_reader()
        catalog = self._catalog
        batch = BatchBuilder(catalog)
        # Local names save attribute lookups for each record.
        read_record = self._reader.read_record
        fields = batch.fields
        record_ends = batch.record_ends
        record_start = 0
        for record in records:
            value = record.value
            try:
                if value and len(value) <= _MAX_UNCHECKED_BYTES:
                    read_record(value, record, batch)
                else:
                    self._read_empty_or_large_record(record, batch)
                record_end = len(fields)
                if record_end - record_start > MAX_FIELDS_PER_RECORD:
                    raise TooManyPointsError
            except (RegistryUnavailableError, MemoryError):
                # Both are transient, so a rejection would lose a valid record.
                raise
            except Exception as error:
                batch.reject_record(_convert_error(error))
                record_end = len(fields)
            record_ends.append(record_end)
            record_start = record_end
            if (record_end > batch.field_capacity or catalog.is_full) and should_stop_when_full:
                break
        decoded = batch.build_batch(self._reader.should_skip_non_finite)
        self._diagnostics.inspect_batch(records, decoded)
        return decoded

    def _read_empty_or_large_record(self, record: InputRecord, batch: BatchBuilder) -> None:
        value = record.value
        if value is None:
            batch.skip_point()
        elif isinstance(record, RejectedInputRecord):
            raise InvalidDataError(record.cause, record.detail)
        elif not value:
            raise InvalidDataError(RejectionCause.EMPTY, "the record has no bytes")
        elif len(value) > MAX_RECORD_BYTES:
            detail = f"the record has {len(value)} bytes, over {MAX_RECORD_BYTES}"
            raise InvalidDataError(RejectionCause.TOO_LARGE, detail)
        else:
            self._reader.check_element_limit(value)
            self._reader.read_record(value, record, batch)

    def _reset_reader(self) -> None:
        """Create a catalog and a reader with empty caches."""
        format_name = self._settings.format
        location = _READERS_BY_FORMAT[format_name]
        try:
            module = import_module(f"streamrcf.formats.readers.{location.module_name}")
        except ModuleNotFoundError as error:
            if location.extra is None:
                raise
            raise StreamrcfError(
                f"the format {format_name} needs the module {error.name}: install streamrcf with its "
                f'{location.extra} extra, as in pip install ".[{location.extra}]"'
            ) from None
        self._catalog = SeriesCatalog(self._settings, self._get_configured_kind)
        context = ReaderContext(self._topic, self._settings, self._registry_settings, self._catalog, self._diagnostics)
        self._reader: FormatReader = getattr(module, location.factory_name)(context)


def _convert_error(error: Exception) -> RejectionError:
    """Return the rejection for any `error` of a reader. If it propagated, the worker would fail at every start."""
    if isinstance(error, RejectionError):
        return error
    if isinstance(error, RecursionError):
        return RejectionError(RejectionCause.TOO_DEEP, "the record is nested too deeply")
    detail = f"unexpected {type(error).__name__} in the reader: {format_excerpt(str(error))}"
    return RejectionError(RejectionCause.WRONG_SHAPE, detail)
