"""Reads a long time range from the query API as points, in pages of bounded size."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.points import Points, Series
from streamrcf.prometheus.http_client import PrometheusHttpClient, ResponseTooLargeError
from streamrcf.prometheus.query_api import QueryApi, StoredSeries
from streamrcf.prometheus.series_naming import SeriesNamer
from streamrcf.records import format_timestamp
from streamrcf.time_units import DAY_MS, SECOND_MS

# Prometheus refuses a range query of more steps.
MAX_STEPS_PER_QUERY = 11_000
# The sample count that the length of a page is adjusted to: about 15 MB of JSON.
TARGET_PAGE_SAMPLE_COUNT = 500_000
# Raw samples have no step. Their pages are multiples of the first length, up to the second.
_MIN_RAW_PAGE_MS = 15 * SECOND_MS
_MAX_RAW_PAGE_MS = DAY_MS
# A page is at most this many times longer than the one before, and a refused one is shortened by this factor.
_PAGE_RESIZE_FACTOR = 4


class HistoryQuery(NamedTuple):
    """The series that match any of `selectors`, in (`start_ms`, `end_ms`]. Without `step_ms`, their raw samples."""

    selectors: Sequence[str]
    start_ms: int
    end_ms: int
    step_ms: int | None = None

    @property
    def duration_ms(self) -> int:
        return self.end_ms - self.start_ms


async def read_history(
    settings: Settings,
    query: HistoryQuery,
    report_progress: Callable[[int], None],
    live_names: Collection[str] | None = None,
) -> AsyncGenerator[Points, None]:
    """Yield the points of `query` in time order, named as the worker names those of its first input topic.

    `report_progress` gets the milliseconds that each page covers. `live_names` are passed to SeriesNamer.
    Raises StreamrcfError if there is no point.
    """
    async with PrometheusHttpClient(settings.prometheus) as client:
        api = QueryApi(client)
        namer = None
        has_points = False
        async for page, page_ms in _fetch_pages(api, query):
            if page:
                namer = namer or await _create_namer(api, settings, live_names)
                if points := _build_points(page, namer):
                    has_points = True
                    yield points
            report_progress(page_ms)
    if namer is None:
        time_range = f"{format_timestamp(query.start_ms)} and {format_timestamp(query.end_ms)}"
        raise StreamrcfError(f"{client.url} has no samples of {' or '.join(query.selectors)} between {time_range}")
    if not has_points:
        raise StreamrcfError(f"input.include and input.exclude leave no series of {' or '.join(query.selectors)}")


def iter_history(settings: Settings, query: HistoryQuery, report_progress: Callable[[int], None]) -> Iterator[Points]:
    """Yield the result of `read_history` to a caller that has no event loop."""
    batches = read_history(settings, query, report_progress)

    async def read_next_batch() -> Points | None:
        return await anext(batches, None)

    # Closing the runner closes `batches` too.
    with asyncio.Runner() as runner:
        while (points := runner.run(read_next_batch())) is not None:
            yield points


async def _create_namer(api: QueryApi, settings: Settings, live_names: Collection[str] | None) -> SeriesNamer:
    topic_settings = settings.input.get_topic_settings(settings.topic[0])
    external_labels = settings.prometheus.external_labels
    if external_labels is None:
        external_labels = await api.fetch_external_labels() if topic_settings.format == "prometheus_adapter" else {}
    return SeriesNamer(topic_settings, external_labels, settings.prometheus.drop_labels, live_names)


async def _fetch_pages(api: QueryApi, query: HistoryQuery) -> AsyncGenerator[tuple[list[StoredSeries], int], None]:
    """Yield the series of each consecutive time range of `query`, with the length of the range in milliseconds."""
    start_ms = query.start_ms
    end_ms = query.end_ms
    unit_ms = query.step_ms or _MIN_RAW_PAGE_MS
    max_unit_count = _MAX_RAW_PAGE_MS // _MIN_RAW_PAGE_MS
    if query.step_ms:
        # Steps are multiples of their length since 1970, so that a second run reads the same points.
        start_ms -= start_ms % unit_ms
        end_ms -= end_ms % unit_ms
        max_unit_count = MAX_STEPS_PER_QUERY
    unit_count = 1
    while start_ms < end_ms:
        page_end_ms = min(start_ms + unit_count * unit_ms, end_ms)
        try:
            page = await _fetch_page(api, query._replace(start_ms=start_ms, end_ms=page_end_ms))
        except ResponseTooLargeError as error:
            if unit_count == 1:
                raise StreamrcfError(f"{error}; select fewer series with --match") from None
            # The limit is lowered too, so that later pages are not refused in turn.
            unit_count = max_unit_count = max(unit_count // _PAGE_RESIZE_FACTOR, 1)
            continue
        yield page, page_end_ms - start_ms
        start_ms = page_end_ms
        sample_count = sum(len(series.values) for series in page)
        growth = min(TARGET_PAGE_SAMPLE_COUNT / max(sample_count, 1), _PAGE_RESIZE_FACTOR)
        unit_count = min(max(int(unit_count * growth), 1), max_unit_count)


async def _fetch_page(api: QueryApi, query: HistoryQuery) -> list[StoredSeries]:
    """Return the series that have samples in `query`. One that matches several selectors is returned once."""
    series_by_labels: dict[frozenset[tuple[str, str]], StoredSeries] = {}
    for selector in query.selectors:
        if query.step_ms:
            matches = await api.fetch_resampled(selector, query.start_ms, query.end_ms, query.step_ms)
        else:
            matches = await api.fetch_raw_samples(selector, query.start_ms, query.end_ms)
        series_by_labels |= {frozenset(series.labels.items()): series for series in matches if len(series.values)}
    return list(series_by_labels.values())


def _build_points(page: list[StoredSeries], namer: SeriesNamer) -> Points | None:
    """Return the samples of `page` sorted by time, or None if the settings exclude all of its series."""
    index_by_series: dict[Series, int] = {}
    series_indices = []
    selected = []
    for stored in page:
        if series := namer.resolve_series(stored.labels):
            series_indices.append(index_by_series.setdefault(series, len(index_by_series)))
            selected.append(stored)
    if not selected:
        return None
    point_indices = np.repeat(np.array(series_indices, np.int32), [len(stored.values) for stored in selected])
    time_ms = np.concatenate([stored.time_ms for stored in selected])
    values = np.concatenate([stored.values for stored in selected])
    order = time_ms.argsort(kind="stable")
    return Points(list(index_by_series), point_indices[order], time_ms[order], values[order])
