"""The times and decimals that the schemas of Kafka Connect, Debezium and Avro declare, and Debezium's change events."""

import math
from collections.abc import Callable, Mapping

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import TimestampedRecord
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.row_reader import RowReader
from streamrcf.formats.row_layout import Row
from streamrcf.formats.text_values import format_excerpt
from streamrcf.formats.timestamps import SchemaTimeType
from streamrcf.rejection_causes import RejectionCause

RowHandler = Callable[[Row, TimestampedRecord, BatchBuilder], None]
# For each field that holds an encoded decimal, or a nested row with one, the function that decodes it.
DecimalConverters = dict[str, Callable[[object], object]]

# Debezium's types other than ZonedTimestamp are those of SQL columns without a time zone.
TIME_TYPES_BY_NAME = {
    "org.apache.kafka.connect.data.Date": SchemaTimeType("days", is_local=True),
    "org.apache.kafka.connect.data.Timestamp": SchemaTimeType("ms"),
    "io.debezium.time.Date": SchemaTimeType("days", is_local=True),
    "io.debezium.time.Timestamp": SchemaTimeType("ms", is_local=True),
    "io.debezium.time.MicroTimestamp": SchemaTimeType("us", is_local=True),
    "io.debezium.time.NanoTimestamp": SchemaTimeType("ns", is_local=True),
    "io.debezium.time.IsoTimestamp": SchemaTimeType("auto", is_local=True),
    "io.debezium.time.ZonedTimestamp": SchemaTimeType("auto"),
    "date": SchemaTimeType("days", is_local=True),
    "timestamp-millis": SchemaTimeType("ms"),
    "timestamp-micros": SchemaTimeType("us"),
    "timestamp-nanos": SchemaTimeType("ns"),
    "local-timestamp-millis": SchemaTimeType("ms", is_local=True),
    "local-timestamp-micros": SchemaTimeType("us", is_local=True),
    "local-timestamp-nanos": SchemaTimeType("ns", is_local=True),
}
VARIABLE_SCALE_DECIMAL_TYPE = "io.debezium.data.VariableScaleDecimal"
# Create, update, and read by a snapshot.
_OPERATIONS_WITH_ROW = ("c", "u", "r")
# PostgreSQL allows a declared precision and scale of 1,000 digits. Larger decimals are slow to convert.
_MAX_DECIMAL_BYTES = 512
_MAX_DECIMAL_SCALE = 1000


def create_row_handler(
    context: ReaderContext, time_types: Mapping[str, SchemaTimeType], converters: DecimalConverters
) -> RowHandler:
    """Return a function that adds the rows of one schema, which declares `time_types` and `converters` by field."""
    add_row = RowReader(context, time_types).add_row
    if not converters:
        return add_row

    def convert_and_add_row(row: Row, record: TimestampedRecord, batch: BatchBuilder) -> None:
        convert_decimals(converters, row)
        add_row(row, record, batch)

    return convert_and_add_row


def convert_decimals(converters: DecimalConverters, row: object) -> object:
    """Replace the encoded decimals of `row` with numbers, and return `row`."""
    if type(row) is dict:
        for name, convert_value in converters.items():
            if (value := row.get(name)) is not None:
                try:
                    row[name] = convert_value(value)
                except (ArithmeticError, LookupError, TypeError, ValueError):
                    # NaN is rejected if the field is one of the values, and has no effect if the field is unused.
                    row[name] = math.nan
    return row


def decode_decimal(unscaled_bytes: object, scale: object) -> float:
    """Return a big-endian two's-complement integer divided by 10**`scale`.

    Without a fractional part the result is an int, since it may be a key with more digits than a float holds.
    """
    if type(unscaled_bytes) is not bytes or type(scale) is not int:
        raise TypeError("a decimal needs bytes and an integer scale")
    if not 0 < len(unscaled_bytes) <= _MAX_DECIMAL_BYTES or abs(scale) > _MAX_DECIMAL_SCALE:
        raise ValueError(f"a decimal of {len(unscaled_bytes)} bytes and scale {scale} is out of range")
    unscaled = int.from_bytes(unscaled_bytes, signed=True)
    return unscaled / 10**scale if scale > 0 else unscaled * 10**-scale


def decode_variable_scale_decimal(decode_parts: Callable[[object, object], object], value: object) -> object:
    """Return Debezium's {"value": ..., "scale": ...} as a number, using `decode_parts` for the two parts."""
    if type(value) is not dict:
        raise TypeError("a variable-scale decimal must be an object")
    return decode_parts(value["value"], value["scale"])


def get_changed_row(operation: object, after: object) -> Row | None:
    """Return the new row of a Debezium change event, or None for a delete, a truncation or a message."""
    if operation not in _OPERATIONS_WITH_ROW:
        return None
    if type(after) is not dict:
        detail = f"the change has op {format_excerpt(operation)} but no row in after"
        raise InvalidDataError(RejectionCause.WRONG_SHAPE, detail)
    return after
