"""Sample records of the input formats, and functions that decode records and summarize the result."""

import io
import json
from pathlib import Path

import fastavro

from streamrcf.config.input import InputSettings
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.input_record import StandaloneRecord
from streamrcf.formats.point_views import build_point_views

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "formats" / "samples"
CAPTURED_DIRECTORY = Path(__file__).parents[1] / "formats" / "captured"
# The format, settings and expected result of each sample, by file name.
SAMPLE_CASES = json.loads((SAMPLES_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
NOW_MS = 1_772_445_600_000


def read_sample(name):
    return (SAMPLES_DIRECTORY / name).read_bytes()


def create_decoder(format="plain_json", **settings):
    return TopicDecoder(InputSettings(format=format, **settings), "metrics")


def build_record(value, **fields):
    """Return a record whose value is `value`: bytes, text, or any other object, which is encoded as JSON."""
    if isinstance(value, StandaloneRecord):
        return value
    if not isinstance(value, bytes | None):
        value = (value if isinstance(value, str) else json.dumps(value)).encode()
    return StandaloneRecord(value, **{"timestamp": NOW_MS} | fields)


def decode_values(*values, **settings):
    return create_decoder(**settings).decode([build_record(value) for value in values])


def get_named_values(decoded):
    """Return (series name, value) for each point."""
    names = [decoded.points.series[index].name for index in decoded.points.index]
    return list(zip(names, [view["value"] for view in build_point_views(decoded.points)], strict=True))


def get_causes(decoded):
    return [rejection.cause for rejection in decoded.rejections]


def sort_views(views):
    return sorted(views, key=lambda view: (view["metric"], sorted(view["labels"].items()), view["time_ms"]))


def build_avro_schema(name="Row", **field_types):
    fields = [{"name": field_name, "type": field_type} for field_name, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_avro(schema_id, schema, row):
    """Return `row` in Confluent's wire format."""
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, row)
    return b"\0" + schema_id.to_bytes(4) + stream.getvalue()
