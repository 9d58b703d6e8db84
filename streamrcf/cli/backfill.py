"""The `streamrcf backfill` command."""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncGenerator, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamrcf.cli import options, table_options
from streamrcf.cli.progress import show_progress
from streamrcf.cli.prometheus_options import PrometheusFlags, add_prometheus_options
from streamrcf.operating_system import check_operating_system
from streamrcf.time_units import SECOND_MS

if TYPE_CHECKING:
    from streamrcf.backfill.runner import BackfillSummary
    from streamrcf.config.settings import Settings
    from streamrcf.points import Points
    from streamrcf.prometheus.history import HistoryQuery

log = logging.getLogger(__name__)


@click.command("backfill")
@click.argument("files", nargs=-1, type=table_options.FILE_PATH, metavar="[FILE]...")
@options.config
@options.brokers
@options.app_id
@click.option("--topic", help="The input topic whose settings apply to the history. [default: the first]")
@options.input_format
@add_prometheus_options
@table_options.add_point_options
@click.option("--time-zone", metavar="ZONE", help="Of times without an offset. [default: UTC]")
def backfill_history(
    files: tuple[Path, ...],
    config: Path | None,
    brokers: str | None,
    app_id: str | None,
    topic: str | None,
    format: str | None,
    prometheus: PrometheusFlags,
    time_zone: str | None,
    **flags: object,
) -> None:
    """Warm up a running app with stored history.

    The history comes from files, which are read as by `streamrcf score`, or from Prometheus. Nothing alerts for the
    past, and it is safe to run the command again. Give it the worker's settings, so that names match.
    """
    check_operating_system("backfill")
    from streamrcf.cli.signals import unwind_on_signal
    from streamrcf.config.loader import load_settings

    settings = load_settings(
        config,
        brokers=brokers,
        app_id=app_id,
        topic=topic,
        files=table_options.drop_omitted_flags(flags),
        input={"format": format, "time_zone": time_zone},
        prometheus={"url": prometheus.url},
    )
    query = prometheus.build_query(settings)
    if bool(files) == bool(query):
        raise click.UsageError("Give either FILE..., or --prometheus URL with --match SELECTOR.")
    with unwind_on_signal():
        summary = _backfill_prometheus(settings, query) if query else _backfill_files(settings, files)
    _print_summary(summary)


def _backfill_prometheus(settings: "Settings", query: "HistoryQuery") -> "BackfillSummary":
    from streamrcf.backfill.runner import run_backfill
    from streamrcf.prometheus.history import read_history

    with show_progress("Backfilling", query.duration_ms) as advance_progress:
        return asyncio.run(run_backfill(settings, partial(read_history, settings, query, advance_progress)))


def _backfill_files(settings: "Settings", files: tuple[Path, ...]) -> "BackfillSummary":
    from streamrcf.backfill.file_history import iter_points_by_time
    from streamrcf.backfill.runner import run_backfill
    from streamrcf.files.point_store import PointStore
    from streamrcf.files.workspace import open_workspace

    with open_workspace() as workspace:
        now_ms = int(time.time() * SECOND_MS)
        store = PointStore(workspace, settings.files, settings.input, settings.topic[0], now_ms=now_ms)
        with show_progress("Reading", None):
            for path in dict.fromkeys(files):
                store.add_file(path)
            point_count = store.sort_points()
        with show_progress("Backfilling", point_count) as advance_progress:

            async def read_batches(_live_names: Collection[str]) -> AsyncGenerator["Points", None]:
                for points in iter_points_by_time(store):
                    yield points
                    advance_progress(len(points))

            summary = asyncio.run(run_backfill(settings, read_batches))
        store.rejected_rows.log_summary()
    return summary


def _print_summary(summary: "BackfillSummary") -> None:
    import orjson

    sentence = (
        f"Backfilled {summary.point_count:,} points into {summary.series_count:,} series; "
        f"{summary.matched_count:,} of their names match live series, of which there are {summary.live_count:,}"
    )
    click.echo(sentence, err=not sys.stdout.isatty())
    if not sys.stdout.isatty():
        click.echo(orjson.dumps(summary._asdict()))
    if summary.similar_live_name:
        log.warning(
            "The history of %r matches no live series. The most similar one without history is %r; "
            "docs/commands.md says how to adjust names",
            summary.unmatched_example,
            summary.similar_live_name,
        )
