"""The `streamrcf tail` command."""

import sys
import time
from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system
from streamrcf.time_units import MINUTE_MS, SECOND_MS


@click.command("tail")
@options.config
@options.brokers
@options.app_id
@click.option("--pages", is_flag=True, help="Print pages. [default: on a terminal]")
@click.option("--alerts", is_flag=True, help="Print alerts. [default: unless --pages is given]")
@click.option(
    "--minutes", type=click.IntRange(0), default=15, show_default=True, help="Minutes of past records to print first."
)
@click.option("--series", metavar="PATTERN", default="*", help="Only series or suspects that match, as in 'cpu.*'.")
@click.option("--min-severity", type=click.FloatRange(0, 1), default=0.0, help="Only records from this severity.")
def tail_alerts(
    config: Path | None, pages: bool, alerts: bool, minutes: int, series: str, min_severity: float, **flags: object
) -> None:
    """Print pages and alerts as they happen."""
    check_operating_system("tail")
    from streamrcf.cli.printing import print_alert, print_page
    from streamrcf.cli.signals import run_until_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.kafka.alerts import stream_alerts
    from streamrcf.kafka.pages import stream_pages
    from streamrcf.kafka.task_group import open_task_group
    from streamrcf.series_names import compile_name_matcher

    settings = load_settings(config, **flags)
    matches_series = compile_name_matcher(series)
    since_ms = int(time.time()) * SECOND_MS - minutes * MINUTE_MS
    printed_keys: set[str] = set()

    def should_print(key: str, status: str, severity: float, series_names: list[str]) -> bool:
        """Once an incident or page `key` is printed, so are its later records, whatever their severity or suspects."""
        is_selected = key in printed_keys or (severity >= min_severity and any(map(matches_series, series_names)))
        if status == "resolved":
            printed_keys.discard(key)
        elif is_selected:
            printed_keys.add(key)
        return is_selected

    async def print_alerts() -> None:
        async for alert in stream_alerts(settings, since_ms):
            if should_print(alert["incident"], alert["status"], alert["severity"], [alert["series"]]):
                print_alert(alert)

    async def print_pages() -> None:
        async for page in stream_pages(settings, since_ms):
            suspect_names = [suspect["series"] for suspect in page["suspects"]]
            if should_print(page["page"], page["status"], page["severity"], suspect_names):
                print_page(page)

    async def print_records() -> None:
        async with open_task_group() as tasks:
            if alerts or not pages:
                tasks.create_task(print_alerts())
            # A program that reads a pipe gets one type of record unless it asks for both.
            if pages or (not alerts and sys.stdout.isatty()):
                tasks.create_task(print_pages())

    run_until_signal(print_records())
