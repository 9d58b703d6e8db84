"""Records for the rejected topic."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from streamrcf.points import Points
from streamrcf.processing.sourced_points import POSITION_BITS, Source
from streamrcf.records import compute_record_id, format_timestamp
from streamrcf.rejection_causes import RejectionCause

# The prefix of a value in the `bytes` field. In base64 it stays well within the size of a Kafka record.
MAX_KEPT_BYTES = 256 * 1024
# The prefix of a value in the `text` field, which is a preview for people.
MAX_TEXT_BYTES = 1000


class EncodedRejection(NamedTuple):
    """A record for the rejected topic.

    `cause` is the value of a RejectionCause. It is typed as text, since repartition records store it and a router of a
    later release may have further causes.
    """

    cause: str
    json: bytes


class OmittedRejections(NamedTuple):
    """The number of points that were rejected for `cause` after their input record had reached its rejection limit."""

    cause: RejectionCause
    rejection_count: int


def encode_rejection(
    source: Source,
    sequence_number: int,
    cause: RejectionCause,
    detail: str,
    fields: Mapping[str, object],
    record_type: str = "rejected",
) -> EncodedRejection:
    """Return the rejection of the record or point at `sequence_number` in `source`, with the further `fields`.

    `record_type` is part of the id. A point that can be rejected twice needs two types.
    """
    offset, position = divmod(sequence_number, 1 << POSITION_BITS)
    record = {
        "id": compute_record_id(
            f"{source.topic}/{source.source_generation}/{source.partition}", offset, position, record_type
        ),
        "cause": cause,
        "detail": detail,
        "topic": source.topic,
        "partition": source.partition,
        "offset": offset,
        "position": position,
        **fields,
    }
    return EncodedRejection(str(cause), orjson.dumps(record))


def build_record_fields(value: bytes) -> dict[str, object]:
    """Return the fields of a rejection that show the `value` of a Kafka record."""
    return {
        "size": len(value),
        "text": value[:MAX_TEXT_BYTES].decode(errors="replace"),
        "bytes": base64.b64encode(value[:MAX_KEPT_BYTES]).decode(),
    }


def build_point_fields(points: Points, row: int) -> dict[str, object]:
    """Return the fields of a rejection that show the point at `row`."""
    series = points.series[points.index[row]]
    values = points.values[points.value_offsets[row] : points.value_offsets[row + 1]].tolist()
    value = dict(zip(series.columns, values, strict=True)) if series.columns else values[0]
    return {"series": series.name, "timestamp": format_timestamp(points.time_ms[row]), "value": value}
