"""Sends history to the workers, and compares its names with those of the live stream."""

from collections.abc import AsyncGenerator, Callable, Collection, Iterable
from contextlib import aclosing
from difflib import get_close_matches
from typing import NamedTuple

from streamrcf.config.settings import Settings
from streamrcf.control.backfill_writer import open_backfill_writer
from streamrcf.control.replica import open_replica
from streamrcf.points import Points
from streamrcf.series_names import parse_series_name

# Comparing one name with this many others takes about a second.
_MAX_COMPARED_NAME_COUNT = 2000


class BackfillSummary(NamedTuple):
    """The result of a backfill. The series counts include derived series."""

    point_count: int
    series_count: int
    # The backfilled series that have had a live point, and all series that have.
    matched_count: int
    live_count: int
    # A backfilled name whose metric and label keys no match has, and the most similar live name without history.
    unmatched_example: str | None
    similar_live_name: str | None


async def fetch_live_names(settings: Settings) -> set[str]:
    """Return the series of the app that have had a point from an input topic."""
    live_names: set[str] = set()
    async with open_replica(settings) as replica:
        for partition in range(replica.partition_count):
            async with replica.restore_partition(partition) as processor:
                live_names.update(filter(processor.is_live, processor.list_series()))
    return live_names


async def run_backfill(
    settings: Settings, read_batches: Callable[[Collection[str]], AsyncGenerator[Points, None]]
) -> BackfillSummary:
    """Write the batches that `read_batches` yields in time order, given the live names, and wait for the workers."""
    live_names = await fetch_live_names(settings)
    point_count = 0
    async with open_backfill_writer(settings) as writer, aclosing(read_batches(live_names)) as batches:
        async for points in batches:
            await writer.write_points(points)
            point_count += len(points)
        await writer.finish()
        return summarize_backfill(point_count, writer.series_names, live_names)


def summarize_backfill(point_count: int, series_names: set[str], live_names: set[str]) -> BackfillSummary:
    """Return the summary of a backfill of `series_names` into an app that has `live_names`."""
    matched_names = series_names & live_names
    # A series that differs from a matched one only in label values has ended, as the pods of earlier deploys have.
    matched_schemas = set(map(_get_name_schema, matched_names))
    unmatched_example = min(
        (name for name in series_names if _get_name_schema(name) not in matched_schemas), default=None
    )
    return BackfillSummary(
        point_count,
        len(series_names),
        len(matched_names),
        len(live_names),
        unmatched_example,
        unmatched_example and _find_similar_name(unmatched_example, live_names - series_names),
    )


def _get_name_schema(name: str) -> tuple[str, ...]:
    metric, labels = parse_series_name(name)
    return (metric, *labels)


def _find_similar_name(name: str, candidates: Iterable[str]) -> str | None:
    metric = name.partition("{")[0]
    same_metric_first = sorted(candidates, key=lambda candidate: (not candidate.startswith(metric), candidate))
    return next(iter(get_close_matches(name, same_metric_first[:_MAX_COMPARED_NAME_COUNT], n=1, cutoff=0)), None)
