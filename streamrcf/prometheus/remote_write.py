"""A sender of the Prometheus Remote-Write 1.0 protocol."""

import logging
import struct
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import cramjam

from streamrcf.errors import StreamrcfError
from streamrcf.log_throttling import LogThrottle
from streamrcf.prometheus.http_client import PrometheusHttpClient

log = logging.getLogger(__name__)

_DEFAULT_PATH = "/api/v1/write"
_HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
_CONTENT_ERROR_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,  # Thanos, for samples that are out of order.
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)

# The protobuf tag of each field in prompb: the field number times 8, plus the wire type.
_REQUEST_SERIES_TAG = b"\x0a"
_SERIES_LABEL_TAG = b"\x0a"
_SERIES_SAMPLE_TAG = b"\x12"
_LABEL_NAME_TAG = b"\x0a"
_LABEL_VALUE_TAG = b"\x12"
_SAMPLE_VALUE_TAG = b"\x09"
_SAMPLE_TIME_TAG = b"\x10"
_DOUBLE_FORMAT = struct.Struct("<d")
_VARINT_BITS = 7
_VARINT_CONTINUATION = 1 << _VARINT_BITS
_UINT64_MODULUS = 1 << 64


class RemoteSeries(NamedTuple):
    """A result of `encode_labels`, and samples as (Unix time in milliseconds, value) in time order."""

    encoded_labels: bytes
    samples: Sequence[tuple[int, float]]


def encode_labels(labels: Mapping[str, str]) -> bytes:
    """Return the label fields of a TimeSeries message, sorted by name. `labels` must include `__name__`."""
    return b"".join(
        _encode_field(
            _SERIES_LABEL_TAG,
            _encode_field(_LABEL_NAME_TAG, name.encode()) + _encode_field(_LABEL_VALUE_TAG, value.encode()),
        )
        for name, value in sorted(labels.items())
    )


def encode_write_request(all_series: Sequence[RemoteSeries]) -> bytes:
    """Return a WriteRequest message, compressed in Snappy's block format."""
    message = b"".join([_encode_series(series) for series in all_series])
    return bytes(cramjam.snappy.compress_raw(message))


class RemoteWriter:
    """Writes to the URL of `client`. It retries for as long as the receiver is unavailable."""

    def __init__(self, client: PrometheusHttpClient) -> None:
        self._client = client
        self._path = "" if urlsplit(client.url).path else _DEFAULT_PATH
        self._log_throttle = LogThrottle()

    async def write_series(self, all_series: Sequence[RemoteSeries]) -> bool:
        """Send one request, and return False if the receiver refuses its content. It may then have stored nothing.

        Raises StreamrcfError if the receiver refuses the request for another reason, such as a wrong path.
        """
        body = encode_write_request(all_series)
        status, reply_body = await self._client.send_request("POST", self._path, data=body, headers=_HEADERS)
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return True
        message = f"{self._client.url}{self._path} answers with HTTP {status}: {self._client.quote_text(reply_body)}"
        if status not in _CONTENT_ERROR_STATUSES:
            raise StreamrcfError(f"{message}; check export.url, and that the server has remote write enabled")
        if self._log_throttle.should_log():
            log.warning("%s; the refused samples are dropped", message)
        return False


def _encode_series(series: RemoteSeries) -> bytes:
    sample_fields = [
        _encode_field(
            _SERIES_SAMPLE_TAG,
            _SAMPLE_VALUE_TAG + _DOUBLE_FORMAT.pack(value) + _SAMPLE_TIME_TAG + _encode_varint(time_ms),
        )
        for time_ms, value in series.samples
    ]
    return _encode_field(_REQUEST_SERIES_TAG, series.encoded_labels + b"".join(sample_fields))


def _encode_field(tag: bytes, content: bytes) -> bytes:
    return tag + _encode_varint(len(content)) + content


def _encode_varint(number: int) -> bytes:
    """Return `number` as a protobuf int64, which is in two's complement if it is negative."""
    remainder = number % _UINT64_MODULUS
    encoded = bytearray()
    while remainder >= _VARINT_CONTINUATION:
        encoded.append(remainder % _VARINT_CONTINUATION | _VARINT_CONTINUATION)
        remainder >>= _VARINT_BITS
    encoded.append(remainder)
    return bytes(encoded)
