"""Avro in Confluent's wire format: rows, or Debezium's change events."""

import time
from functools import partial
from io import BytesIO
from typing import NamedTuple
from uuid import UUID

from fastavro import schemaless_reader
from fastavro.types import Schema

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError, TooManyElementsError
from streamrcf.formats.input_record import InputRecord, StandaloneRecord, TimestampedRecord
from streamrcf.formats.readers.avro_schema import (
    AvroType,
    build_fastavro_schema,
    compute_elements_per_read,
    resolve_schema,
)
from streamrcf.formats.readers.format_reader import FormatReader, ReaderContext
from streamrcf.formats.readers.logical_types import (
    TIME_TYPES_BY_NAME,
    VARIABLE_SCALE_DECIMAL_TYPE,
    DecimalConverters,
    RowHandler,
    convert_decimals,
    create_row_handler,
    decode_decimal,
    decode_variable_scale_decimal,
    get_changed_row,
)
from streamrcf.formats.record_limits import MAX_ELEMENTS_PER_RECORD
from streamrcf.formats.row_layout import Row
from streamrcf.formats.schema_registry import SchemaRegistryClient
from streamrcf.rejection_causes import RejectionCause

# A registry that was restored, or has a lagging replica, may have the schema a little later.
FAILED_LOOKUP_TTL_S = 10
_SCHEMA_ID_HEADER = "__value_schema_id"
# A schema key is a magic byte, then a 4-byte id or a 16-byte GUID.
_ID_MAGIC_BYTE = b"\0"
_ID_KEY_BYTES = 5
_GUID_MAGIC_BYTE = b"\1"
_GUID_KEY_BYTES = 17
# Estimates of the memory of a row handler, and of a parsed schema for each character of its repr.
_ROW_HANDLER_BYTES = 2000
_SCHEMA_BYTES_PER_CHARACTER = 5


class _CompiledSchema(NamedTuple):
    fastavro_schema: Schema
    elements_per_read: int
    add_row: RowHandler


class _FailedLookup(NamedTuple):
    expiry_time_s: float
    cause: RejectionCause
    detail: str


class _ReadLimitedStream(BytesIO):
    """Raises TooManyElementsError after `max_read_count` reads. fastavro reads at least once for each encoded value."""

    def __init__(self, content: bytes, max_read_count: int) -> None:
        super().__init__(content)
        self._remaining_read_count = max_read_count

    def read(self, size: int | None = -1) -> bytes:
        self._remaining_read_count -= 1
        if self._remaining_read_count < 0:
            raise TooManyElementsError
        return super().read(size)


class AvroReader(FormatReader):
    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._registry = SchemaRegistryClient(context.registry_settings)
        self._schemas_by_key: dict[bytes, _CompiledSchema] = {}
        self._failed_lookups_by_key: dict[bytes, _FailedLookup] = {}

    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        stream = BytesIO(value)
        schema_key = (record.headers and dict(record.headers).get(_SCHEMA_ID_HEADER)) or stream.read(_ID_KEY_BYTES)
        schema, elements_per_read, add_row = self._schemas_by_key.get(schema_key) or self._load_schema(schema_key)
        if elements_per_read and elements_per_read * len(value) > MAX_ELEMENTS_PER_RECORD:
            # Counting is slow, so only a record that could exceed the limit is counted.
            stream = _ReadLimitedStream(stream.read(), MAX_ELEMENTS_PER_RECORD // elements_per_read)
        try:
            row = schemaless_reader(stream, schema)
        except (ArithmeticError, EOFError, LookupError, MemoryError, ValueError):
            detail = "the record is truncated or does not match its schema"
            raise InvalidDataError(RejectionCause.INVALID_AVRO, detail) from None
        if stream.read(1):
            raise InvalidDataError(RejectionCause.INVALID_AVRO, "the record is longer than its schema allows")
        if type(row) is not dict:
            raise InvalidDataError(RejectionCause.WRONG_SHAPE, "the record holds no row")
        add_row(row, record, batch)

    def _load_schema(self, schema_key: bytes) -> _CompiledSchema:
        """Fetch, compile and cache the schema for `schema_key`. A failure is cached for FAILED_LOOKUP_TTL_S."""
        failure = self._failed_lookups_by_key.get(schema_key)
        if failure and time.monotonic() < failure.expiry_time_s:
            raise InvalidDataError(failure.cause, failure.detail)
        try:
            schema = self._fetch_schema(schema_key)
        except InvalidDataError as error:
            failure = _FailedLookup(time.monotonic() + FAILED_LOOKUP_TTL_S, error.cause, error.detail)
            size_bytes = len(schema_key) + len(error.detail)
            self._catalog.add_to_cache(self._failed_lookups_by_key, schema_key, failure, size_bytes)
            raise
        add_row = _create_schema_handler(self._context, schema.non_null_type)
        compiled = _CompiledSchema(build_fastavro_schema(schema), compute_elements_per_read(schema), add_row)
        size_bytes = _ROW_HANDLER_BYTES + _SCHEMA_BYTES_PER_CHARACTER * len(repr(compiled.fastavro_schema))
        return self._catalog.add_to_cache(self._schemas_by_key, schema_key, compiled, size_bytes)

    def _fetch_schema(self, schema_key: bytes) -> AvroType:
        schema_id: int | str
        if len(schema_key) == _ID_KEY_BYTES and schema_key.startswith(_ID_MAGIC_BYTE):
            schema_id = int.from_bytes(schema_key[1:], signed=True)
            # The subject under Confluent's default TopicNameStrategy.
            response = self._registry.fetch_by_id(schema_id, f"{self._context.topic}-value")
        elif len(schema_key) == _GUID_KEY_BYTES and schema_key.startswith(_GUID_MAGIC_BYTE):
            schema_id = str(UUID(bytes=schema_key[1:]))
            response = self._registry.fetch_by_guid(schema_id)
        else:
            detail = "the record does not start with a zero byte and a schema id"
            raise InvalidDataError(RejectionCause.INVALID_AVRO, detail)
        if response is None:
            raise InvalidDataError(RejectionCause.UNKNOWN_SCHEMA_ID, f"the registry has no schema {schema_id}")
        return resolve_schema(self._registry, response)


def _create_schema_handler(context: ReaderContext, schema: AvroType) -> RowHandler:
    """Return the handler for records of `schema`, which describes a row or a Debezium change event."""
    columns = {name: field_type.non_null_type for name, field_type in schema.fields.items()}
    if columns.keys() >= {"op", "after", "source"} and columns["after"].kind == columns["source"].kind == "record":
        return partial(_add_change_event, _create_schema_handler(context, columns["after"]))
    time_types = {}
    for name, column in columns.items():
        type_name = column.attributes.get("logicalType") or column.attributes.get("connect.name")
        if isinstance(type_name, str) and type_name in TIME_TYPES_BY_NAME:
            time_types[name] = TIME_TYPES_BY_NAME[type_name]
    return create_row_handler(context, time_types, _build_decimal_converters(schema))


def _add_change_event(add_row: RowHandler, change: Row, _record: TimestampedRecord, batch: BatchBuilder) -> None:
    """Add the new row of `change`. The time of the change, not that of the record, is its default time."""
    row = get_changed_row(change.get("op"), change.get("after"))
    if row is None:
        batch.skip_point()
        return
    source = change.get("source")
    time_ms = source.get("ts_ms") if type(source) is dict else None
    add_row(row, StandaloneRecord(None, None, time_ms if type(time_ms) is int else None), batch)


def _build_decimal_converters(schema: AvroType) -> DecimalConverters:
    converters: DecimalConverters = {}
    for name, field_type in schema.fields.items():
        column = field_type.non_null_type
        if column.attributes.get("logicalType") == "decimal":
            converters[name] = partial(decode_decimal, scale=column.attributes.get("scale", 0))
        elif column.attributes.get("connect.name") == VARIABLE_SCALE_DECIMAL_TYPE:
            converters[name] = partial(decode_variable_scale_decimal, decode_decimal)
        elif nested_converters := _build_decimal_converters(column):
            converters[name] = partial(convert_decimals, nested_converters)
    return converters
