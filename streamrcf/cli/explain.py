"""The `streamrcf explain` command."""

import asyncio
import sys
import time
from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.cli.time_options import DURATION, TIME
from streamrcf.operating_system import check_operating_system
from streamrcf.time_units import SECOND_MS


@click.command("explain")
@click.argument("series")
@click.option("--at", "time_ms", type=TIME, help="A time in ISO 8601, or an age such as 20m. [default: the last point]")
@click.option("--window", "window_ms", type=DURATION, default="1h", show_default=True, help="The span of the chart.")
@options.config
@options.brokers
@options.app_id
def explain_series(series: str, time_ms: int | None, window_ms: int, config: Path | None, **flags: object) -> None:
    """Show why a point did or did not alert.

    SERIES is a name with its labels, or a glob that matches one series. The output is JSON in a pipe. Give the
    command the worker's settings.
    """
    check_operating_system("explain")
    import orjson

    from streamrcf.cli.printing import escape_control_characters
    from streamrcf.cli.progress import show_progress
    from streamrcf.cli.signals import unwind_on_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.inspection.explanation import explain_point
    from streamrcf.inspection.text_views import format_explanation

    settings = load_settings(config, **flags)
    with unwind_on_signal(), show_progress("Reading state", None):
        explanation = asyncio.run(explain_point(settings, series, time_ms, window_ms, int(time.time() * SECOND_MS)))
    if sys.stdout.isatty():
        click.echo("\n".join(map(escape_control_characters, format_explanation(explanation))))
    else:
        click.echo(orjson.dumps(explanation.build_record()))
