"""Recognizes the format of a record value, for diagnostics only: decoding always uses the configured format."""

import re

_SEARCHED_BYTES = 8192
_JSON_OBJECT_START = rb'\A(?:\xef\xbb\xbf)?[\s\[]*+\{\s*+"'
_PATTERNS_BY_JSON_FORMAT = {
    "otlp_json": [rb'"resourceMetrics"'],
    "debezium": [rb'"after"', rb'"op"', rb'"source"'],
    "connect_json": [rb'"schema"', rb'"payload"'],
    "telegraf_json": [rb'"fields"\s*:\s*\{', rb'"name"'],
    "vector": [rb'"kind"\s*:\s*"(?:absolute|incremental)"', rb'"name"'],
    "prometheus_adapter": [rb'"__name__"', rb'"labels"'],
    "plain_json": [],
}
# The first format whose patterns all match is the result.
_PATTERNS_BY_FORMAT = {
    # The tag and length of the request's first field, and the first tag inside that field.
    "otlp_proto": [rb"(?s)\A\n[\x80-\xff]{0,3}[\x00-\x7f][\n\x12]", rb"[\x00-\x08\x12]"],
    **{name: [_JSON_OBJECT_START, *patterns] for name, patterns in _PATTERNS_BY_JSON_FORMAT.items()},
    "confluent_avro": [rb"(?s)\A\x00.{5}"],
    "influx_line": [rb'\A\s*+(?:\\.|[^\s\\])++ (?:\\.|[^\s\\=])++=(?:"|[-+.\w]+(?:,| \d|\s*$))'],
}
_COMPILED_PATTERNS = {name: list(map(re.compile, patterns)) for name, patterns in _PATTERNS_BY_FORMAT.items()}


def detect_format(value: bytes | None) -> str | None:
    """Return the name of the format that the start of `value` resembles, if any."""
    prefix = (value or b"")[:_SEARCHED_BYTES]
    for name, patterns in _COMPILED_PATTERNS.items():
        if all(pattern.search(prefix) for pattern in patterns):
            return name
    return None
