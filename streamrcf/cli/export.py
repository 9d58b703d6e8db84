"""The `streamrcf export` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("export")
@options.config
@options.brokers
@options.app_id
@click.option("--remote-write", metavar="URL", help="The receiver, as in http://prometheus:9090/api/v1/write.")
@click.option("--series", multiple=True, metavar="GLOB", help="Only series that match. May be repeated.")
def export_bands(config: Path | None, remote_write: str | None, series: tuple[str, ...], **flags: object) -> None:
    """Write normal ranges and severities to Prometheus.

    The series NAME{LABELS} gets streamrcf:NAME:expected{LABELS}, and likewise :lower, :upper and :severity.
    """
    check_operating_system("export")
    from streamrcf.cli.signals import run_until_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.export.exporter import run_exporter

    settings = load_settings(config, export={"url": remote_write, "include": series or None}, **flags)
    run_until_signal(run_exporter(settings))
