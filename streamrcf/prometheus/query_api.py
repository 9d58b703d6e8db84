"""The endpoints of the Prometheus HTTP API that history is read from."""

import logging
import math
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import yaml
from numpy.typing import NDArray

from streamrcf.errors import StreamrcfError
from streamrcf.log_throttling import LogThrottle
from streamrcf.prometheus.http_client import HttpReply, PrometheusHttpClient, ResponseTooLargeError
from streamrcf.time_units import SECOND_MS

log = logging.getLogger(__name__)

# Bounds the memory of one query. It holds about two million samples.
MAX_RESPONSE_BYTES = 64 << 20
# A wrong address should fail quickly, whereas a server that has answered before gets the time for a restart.
_FIRST_RETRY_TIMEOUT_S = 3
_RETRY_TIMEOUT_S = 300


class StoredSeries(NamedTuple):
    """The samples of one series, in time order. `labels` includes `__name__`."""

    labels: dict[str, str]
    time_ms: NDArray[np.int64]
    values: NDArray[np.float64]


class _MatrixRow(msgspec.Struct):
    metric: dict[str, str]
    # Decoded row by row, since the Python objects take five times the memory of the text.
    values: msgspec.Raw = msgspec.Raw(b"[]")
    histograms: msgspec.Raw = msgspec.Raw()


class _Matrix(msgspec.Struct):
    result: list[_MatrixRow] | None


class _QueryResponse(msgspec.Struct):
    data: _Matrix
    warnings: list[str] | None = None


class _ErrorResponse(msgspec.Struct):
    error: str


class _ConfigText(msgspec.Struct):
    yaml: str


class _ConfigResponse(msgspec.Struct):
    data: _ConfigText


class _GlobalConfig(msgspec.Struct):
    external_labels: dict[str, str] = {}


class _ServerConfig(msgspec.Struct):
    global_config: _GlobalConfig = msgspec.field(default_factory=_GlobalConfig, name="global")


# A sample is the Unix time in seconds, and the value as text, which can be NaN or +Inf.
_SAMPLES_DECODER = msgspec.json.Decoder(list[tuple[float, str]])


class QueryApi:
    """Each query method raises ResponseTooLargeError if a shorter time range may succeed."""

    def __init__(self, client: PrometheusHttpClient) -> None:
        self._client = client
        self._retry_timeout_s = _FIRST_RETRY_TIMEOUT_S
        self._log_throttle = LogThrottle(math.inf)

    async def fetch_raw_samples(self, selector: str, start_ms: int, end_ms: int) -> list[StoredSeries]:
        """Return the samples as they were scraped, with times in (`start_ms`, `end_ms`]."""
        form = {"query": f"{selector}[{end_ms - start_ms}ms]", "time": _format_seconds(end_ms)}
        return await self._fetch_matrix("/api/v1/query", form, start_ms, end_ms)

    async def fetch_resampled(self, selector: str, start_ms: int, end_ms: int, step_ms: int) -> list[StoredSeries]:
        """Return the value at each step in (`start_ms`, `end_ms`]."""
        form = {
            "query": selector,
            "start": _format_seconds(start_ms + step_ms),
            "end": _format_seconds(end_ms),
            "step": _format_seconds(step_ms),
        }
        return await self._fetch_matrix("/api/v1/query_range", form, start_ms, end_ms)

    async def fetch_external_labels(self) -> dict[str, str]:
        """Return the labels that the server adds in remote write and omits from query results.

        A server that does not publish a Prometheus configuration, such as Thanos or Mimir, stores them with the series.
        """
        try:
            reply = await self._client.send_request("GET", "/api/v1/status/config", retry_timeout_s=0)
            config_text = msgspec.json.decode(reply.body, type=_ConfigResponse).data.yaml
            # BaseLoader reads every scalar as text.
            config = msgspec.convert(yaml.load(config_text, yaml.BaseLoader) or {}, _ServerConfig)
        except (StreamrcfError, ValueError, msgspec.DecodeError, yaml.YAMLError):
            log.info("%s does not report its external labels; prometheus.external_labels adds some", self._client.url)
            return {}
        return config.global_config.external_labels

    async def _fetch_matrix(self, path: str, form: Mapping[str, str], start_ms: int, end_ms: int) -> list[StoredSeries]:
        reply = await self._client.send_request(
            "POST", path, data=form, retry_timeout_s=self._retry_timeout_s, max_response_bytes=MAX_RESPONSE_BYTES
        )
        self._retry_timeout_s = _RETRY_TIMEOUT_S
        try:
            if reply.status != HTTPStatus.OK:
                raise self._create_query_error(reply, form["query"])
            response = msgspec.json.decode(reply.body, type=_QueryResponse)
            rows = response.data.result or []
            stored_series = [_decode_row(row, start_ms, end_ms) for row in rows]
        except (ValueError, msgspec.DecodeError):
            raise StreamrcfError(
                f"{self._client.url}{path} sent no Prometheus query result (HTTP {reply.status}): check prometheus.url"
            ) from None
        for warning in response.warnings or ():
            if self._log_throttle.should_log(warning):
                log.warning("%s warns: %s", self._client.url, self._client.quote_text(warning))
        if any(row.histograms for row in rows) and self._log_throttle.should_log():
            log.warning("Skipping the native histograms that %r matches", form["query"])
        return stored_series

    def _create_query_error(self, reply: HttpReply, query: str) -> StreamrcfError:
        reason = self._client.quote_text(msgspec.json.decode(reply.body, type=_ErrorResponse).error)
        # A valid selector fails to execute only if it exceeds a limit on samples, chunks or series.
        error_type = ResponseTooLargeError if reply.status == HTTPStatus.UNPROCESSABLE_ENTITY else StreamrcfError
        return error_type(f"{self._client.url} refuses the query {query!r}: {reason}")


def _decode_row(row: _MatrixRow, start_ms: int, end_ms: int) -> StoredSeries:
    fields: Iterator[float | str] = chain.from_iterable(_SAMPLES_DECODER.decode(row.values))
    samples = np.fromiter(map(float, fields), np.float64)
    time_ms = np.rint(samples[::2] * SECOND_MS)
    values = samples[1::2]
    # A range includes its start before Prometheus 3. NaN and infinity are skipped, as in the live stream.
    is_selected = (time_ms > start_ms) & (time_ms <= end_ms) & np.isfinite(values)
    return StoredSeries(row.metric, time_ms[is_selected].astype(np.int64), values[is_selected])


def _format_seconds(time_ms: int) -> str:
    return f"{time_ms / SECOND_MS:.3f}"
