"""The `streamrcf series` command."""

import asyncio
import sys
import time
from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system
from streamrcf.time_units import SECOND_MS


@click.command("series")
@click.argument("glob", default="*")
@options.config
@options.brokers
@options.app_id
def list_series(glob: str, config: Path | None, **flags: object) -> None:
    """List the series of a running app, and their state.

    GLOB matches series names, with or without their labels. The output is JSON Lines in a pipe. Give the command
    the worker's settings.
    """
    check_operating_system("series")
    import orjson

    from streamrcf.cli.printing import escape_control_characters
    from streamrcf.cli.progress import show_progress
    from streamrcf.cli.signals import unwind_on_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.control.replica import open_replica
    from streamrcf.inspection.series_status import SeriesStatus, fetch_series_statuses
    from streamrcf.inspection.text_views import format_status_table

    settings = load_settings(config, **flags)

    async def fetch_statuses() -> list[SeriesStatus]:
        async with open_replica(settings) as replica:
            with show_progress("Reading state", replica.partition_count) as advance_progress:
                return await fetch_series_statuses(replica, glob, int(time.time() * SECOND_MS), advance_progress)

    with unwind_on_signal():
        statuses = asyncio.run(fetch_statuses())
    if not statuses:
        click.echo(f"No series matches {glob!r}", err=True)
    elif sys.stdout.isatty():
        click.echo("\n".join(map(escape_control_characters, format_status_table(statuses))))
    else:
        click.echo(b"\n".join(map(orjson.dumps, statuses)))
