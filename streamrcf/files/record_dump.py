"""A dump of a topic, with one record value on each line, which the worker's own decoder reads."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from streamrcf.config.files import FileSettings
from streamrcf.config.input import InputSettings, TopicSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.input_file import InputFile
from streamrcf.files.point_queries import STAGED_COLUMN_TYPES
from streamrcf.files.sql_literals import quote_literal
from streamrcf.files.text_table import TextTable
from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.input_record import StandaloneRecord
from streamrcf.formats.series_catalog import KindLookup
from streamrcf.points import is_in_future
from streamrcf.records import format_timestamp
from streamrcf.rejection_causes import RejectionCause

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20
_BINARY_FORMATS = ("otlp_proto", "confluent_avro")


def is_record_dump(table: TextTable, settings: FileSettings, topic_settings: TopicSettings) -> bool:
    """Return True if the JSON lines in `table` are events that the worker would name differently from table rows."""
    names = {column.name for column in table.columns}
    if settings.time or settings.series or settings.by or settings.values or settings.separate or settings.label:
        return False
    if topic_settings.metric or topic_settings.time or topic_settings.values or topic_settings.labels:
        return True
    return "series" not in names and (
        topic_settings.format != "plain_json" or {"metric", "value", "timestamp"} <= names
    )


def decode_record_dump(
    input_file: InputFile,
    settings: InputSettings,
    topic: str,
    get_configured_kind: KindLookup | None,
    wall_clock_ms: int,
    output_path: Path,
) -> str:
    """Decode `input_file` into the file `output_path`, and return a query of it with STAGED_COLUMN_TYPES."""
    if (format_name := settings.get_topic_settings(topic).format) in _BINARY_FORMATS:
        raise StreamrcfError(f"{format_name} records are binary, so they cannot be read from lines of text")
    decoder = TopicDecoder(settings, topic, get_configured_kind)
    return write_decoded_batches(_decode_lines(input_file, decoder), wall_clock_ms, output_path)


def write_decoded_batches(batches: Iterable[DecodedBatch], wall_clock_ms: int, output_path: Path) -> str:
    """Write `batches` to the file `output_path`, and return a query of it with STAGED_COLUMN_TYPES."""
    first_row_index = 0
    with output_path.open("wb") as output:
        for decoded in batches:
            output.writelines(orjson.dumps(row) + b"\n" for row in _iter_rows(decoded, first_row_index, wall_clock_ms))
            first_row_index += decoded.record_count
    column_types = STAGED_COLUMN_TYPES | {"keys": "JSON"}
    return f"FROM read_json({quote_literal(output_path)}, format = 'newline_delimited', columns = {column_types})"


def _decode_lines(input_file: InputFile, decoder: TopicDecoder) -> Iterator[DecodedBatch]:
    with input_file.copy_path.open("rb") as file:
        while lines := file.readlines(_CHUNK_BYTES):
            records = [StandaloneRecord(line.rstrip(b"\n")) for line in lines if line.strip()]
            while records:
                decoded = decoder.decode_prefix(records)
                del records[: decoded.record_count]
                while message := decoder.pop_diagnostic():
                    logger.warning("%s: %s", input_file, message)
                yield decoded


def _iter_rows(decoded: DecodedBatch, first_row_index: int, wall_clock_ms: int) -> Iterator[dict[str, object]]:
    """Yield each point and rejection of `decoded` with the keys of STAGED_COLUMN_TYPES."""
    points = decoded.points
    values = points.values.tolist()
    offsets = points.value_offsets.tolist()
    start_times_ms = None if points.start_ms is None else points.start_ms.tolist()
    rows = zip(decoded.record_indices.tolist(), points.index.tolist(), points.time_ms.tolist(), strict=True)
    for point_index, (record_index, series_index, time_ms) in enumerate(rows):
        name, kind, columns = points.series[series_index]
        is_future = is_in_future(time_ms, wall_clock_ms)
        yield {
            "row_index": first_row_index + record_index,
            "name": name,
            "kind": kind,
            "keys": columns,
            "time_ms": time_ms,
            "start_ms": start_times_ms[point_index] if start_times_ms else None,
            "numbers": values[offsets[point_index] : offsets[point_index + 1]],
            "error": {"cause": RejectionCause.TIME_IN_FUTURE, "cell": format_timestamp(time_ms)} if is_future else None,
        }
    for rejection in decoded.rejections:
        error = {"cause": rejection.cause, "detail": rejection.detail}
        yield {"row_index": first_row_index + rejection.record_index, "error": error}
