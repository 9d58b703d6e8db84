"""Kafka Connect's JSON, with or without a schema, and Debezium's change events in that encoding."""

from binascii import a2b_base64
from functools import partial
from typing import ClassVar, cast

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.json_reader import (
    JSON_ERRORS,
    RAW_NULL,
    DocumentT,
    JsonReader,
    decode_fragment,
    encode_standard_json,
)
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
from streamrcf.formats.row_layout import Row
from streamrcf.rejection_causes import RejectionCause

_DECIMAL_TYPE = "org.apache.kafka.connect.data.Decimal"
_CLOSING_BRACE = ord("}")
# An estimate of the memory of a row handler, without its schema.
_ROW_HANDLER_BYTES = 3000


class _ConnectSchema(msgspec.Struct):
    field: str = ""
    name: str | None = None
    parameters: dict[str, object] | None = None
    fields: "tuple[_ConnectSchema, ...]" = ()


class _ConnectEnvelope(msgspec.Struct, gc=False):
    schema: msgspec.Raw
    payload: msgspec.Raw


class _ChangeSource(msgspec.Struct, gc=False):
    ts_ms: int | None = None


_decode_envelope = msgspec.json.Decoder(_ConnectEnvelope).decode
_SCHEMA_DECODER = msgspec.json.Decoder(_ConnectSchema | None)
_CHANGE_SOURCE_DECODER = msgspec.json.Decoder(_ChangeSource | None)


class _ChangeEvent(msgspec.Struct, gc=False):
    """A Debezium change event. It is also the TimestampedRecord for a row that has no time of its own."""

    op: str
    after: Row | None = None
    source: msgspec.Raw = RAW_NULL
    key: ClassVar[None] = None

    @property
    def timestamp(self) -> int | None:
        return (decode_fragment(self.source, _CHANGE_SOURCE_DECODER) or _ChangeSource()).ts_ms


class _EnvelopeReader(JsonReader[DocumentT]):
    """Unwraps {"schema": ..., "payload": ...}, and sets `_add_row` to the row handler for that schema."""

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._schemaless_handler = create_row_handler(context, {}, {})
        self._add_row = self._schemaless_handler
        self._handlers_by_schema: dict[bytes, RowHandler] = {}
        self._last_prefix = b'{"schema":null,"payload":'
        self._last_handler = self._schemaless_handler
        self._is_in_listed_envelope = False

    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        # The schema is most of a record and rarely changes. Comparing its bytes is far faster than parsing them.
        if value.startswith(self._last_prefix) and value[-1] == _CLOSING_BRACE:
            try:
                document = self._decode_document(value[len(self._last_prefix) : -1])
            except JSON_ERRORS:
                pass
            else:
                self._add_row = self._last_handler
                self.add_document(document, record, batch)
                return
        self._add_row = self._schemaless_handler
        try:
            envelope = _decode_envelope(value) if value.find(b'"payload"') > 0 else None
        except JSON_ERRORS:
            envelope = None
        if envelope:
            self._select_schema(bytes(envelope.schema))
            value = bytes(envelope.payload)
        if value == b"null":
            batch.skip_point()
        else:
            super().read_record(value, record, batch)

    def _add_unvalidated_document(self, document: object, record: InputRecord, batch: BatchBuilder) -> None:
        if not (isinstance(document, dict) and document.keys() >= {"schema", "payload"}):
            super()._add_unvalidated_document(document, record, batch)
            return
        if self._is_in_listed_envelope:
            # Each level of nesting would hold a copy of the record.
            raise InvalidDataError(RejectionCause.WRONG_SHAPE, "the payload of an envelope contains another envelope")
        outer_handler = self._add_row
        self._is_in_listed_envelope = True
        try:
            self.read_record(encode_standard_json(document), record, batch)
        finally:
            self._add_row = outer_handler
            self._is_in_listed_envelope = False

    def _select_schema(self, schema_json: bytes) -> None:
        handler = self._handlers_by_schema.get(schema_json)
        if handler is None:
            schema = self._get_row_schema(decode_fragment(schema_json, _SCHEMA_DECODER) or _ConnectSchema())
            time_types = {
                column.field: TIME_TYPES_BY_NAME[column.name]
                for column in schema.fields
                if column.name in TIME_TYPES_BY_NAME
            }
            handler = create_row_handler(self._context, time_types, _build_decimal_converters(schema))
            size_bytes = _ROW_HANDLER_BYTES + 2 * len(schema_json)
            self._catalog.add_to_cache(self._handlers_by_schema, schema_json, handler, size_bytes)
        self._add_row = self._last_handler = handler
        self._last_prefix = b'{"schema":%b,"payload":' % schema_json

    def _get_row_schema(self, payload_schema: _ConnectSchema) -> _ConnectSchema:
        return payload_schema


class ConnectJsonReader(_EnvelopeReader[Row]):
    document_type = cast("type[Row]", dict)

    def add_document(self, document: Row, record: InputRecord, batch: BatchBuilder) -> None:
        if "op" in document and "after" in document:
            raise InvalidDataError(RejectionCause.WRONG_SHAPE, "the JSON is a change event, not a row")
        self._add_row(document, record, batch)


class DebeziumReader(_EnvelopeReader[_ChangeEvent]):
    document_type = _ChangeEvent

    def add_document(self, document: _ChangeEvent, record: InputRecord, batch: BatchBuilder) -> None:
        row = get_changed_row(document.op, document.after)
        if row is None:
            batch.skip_point()
        else:
            self._add_row(row, document, batch)

    def _get_row_schema(self, payload_schema: _ConnectSchema) -> _ConnectSchema:
        return next((column for column in payload_schema.fields if column.field == "after"), _ConnectSchema())


def _build_decimal_converters(schema: _ConnectSchema) -> DecimalConverters:
    converters: DecimalConverters = {}
    for column in schema.fields:
        if column.name == _DECIMAL_TYPE:
            converters[column.field] = partial(_decode_base64_decimal, scale=(column.parameters or {}).get("scale"))
        elif column.name == VARIABLE_SCALE_DECIMAL_TYPE:
            converters[column.field] = partial(decode_variable_scale_decimal, _decode_base64_decimal)
        elif nested_converters := _build_decimal_converters(column):
            converters[column.field] = partial(convert_decimals, nested_converters)
    return converters


def _decode_base64_decimal(value: object, scale: object) -> object:
    """Decode `value` if it is text. With decimal.format=NUMERIC, it is a number already."""
    if type(value) is not str:
        return value
    return decode_decimal(a2b_base64(value, strict_mode=True), int(scale) if isinstance(scale, str | float) else scale)
