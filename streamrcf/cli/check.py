"""The `streamrcf check` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamrcf.cli import options

if TYPE_CHECKING:
    from streamrcf.preflight import Finding

_COLOR_BY_STATUS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command("check")
@options.config
@options.brokers
@options.topic
@options.input_format
@options.app_id
@click.option(
    "--series", type=click.IntRange(1), help="Estimate memory for this number of series. [default: those seen]"
)
def check_settings(config: Path | None, format: str | None, series: int | None, **flags: object) -> None:
    """Check the settings against Kafka, without changing anything.

    Checks the connection, topics and ACLs, shows how the newest records would be read, and estimates memory.
    The exit status is 1 if a worker would not start, or would get no point from a topic's records.
    """
    import asyncio

    from streamrcf.config.loader import load_settings
    from streamrcf.preflight import run_preflight_checks

    settings = load_settings(config, input={"format": format}, **flags)

    async def print_findings() -> bool:
        has_failed = False
        async for finding in run_preflight_checks(settings, series):
            _print_finding(finding)
            has_failed |= finding.status == "failed"
        return has_failed

    if asyncio.run(print_findings()):
        raise SystemExit(1)


def _print_finding(finding: "Finding") -> None:
    import orjson

    from streamrcf.cli.printing import escape_control_characters

    if not sys.stdout.isatty():
        click.echo(orjson.dumps(finding._asdict()))
        return
    status = click.style(f"{finding.status:7}", fg=_COLOR_BY_STATUS[finding.status])
    click.echo(f"{status} {click.style(f'{finding.check:10}', bold=True)} {escape_control_characters(finding.message)}")
    for line in finding.details:
        click.echo(f"{'':21}{escape_control_characters(line)}")
