"""The `streamrcf mute` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.cli.time_options import DURATION
from streamrcf.operating_system import check_operating_system
from streamrcf.time_units import DAY_MS

# A longer mute is a rule, which belongs in the settings file.
_MAX_DURATION_DAYS = 366


@click.command("mute")
@click.argument("glob", required=False)
@click.option("--for", "duration_ms", type=DURATION, help="How long, as in 30m, 2h or 1d.")
@options.config
@options.brokers
@options.app_id
def mute_alerts(glob: str | None, duration_ms: int | None, config: Path | None, **flags: object) -> None:
    """Hold back the alerts and pages of some series.

    GLOB matches series names, with or without their labels. The series go on learning, and incidents that were
    announced still resolve. Without arguments, the command lists the active mutes.
    """
    check_operating_system("mute")
    import asyncio

    from streamrcf.config.loader import load_settings
    from streamrcf.control.commands import list_mutes, mute_series
    from streamrcf.records import format_timestamp

    if (glob is None) != (duration_ms is None):
        raise click.UsageError("give both GLOB and --for, as in: streamrcf mute 'cpu.*' --for 2h")
    if duration_ms and duration_ms > _MAX_DURATION_DAYS * DAY_MS:
        raise click.BadParameter(f"a mute lasts at most {_MAX_DURATION_DAYS} days", param_hint="--for")
    settings = load_settings(config, **flags)
    if glob is None or duration_ms is None:
        mutes = asyncio.run(list_mutes(settings))
    else:
        mutes = [asyncio.run(mute_series(settings, glob, duration_ms))]
    for mute in mutes:
        click.echo(f"{mute.glob!r} is muted until {format_timestamp(mute.end_ms)}")
    if not mutes:
        click.echo("No mute is active")
