"""The `streamrcf unmute` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("unmute")
@click.argument("glob")
@options.config
@options.brokers
@options.app_id
def unmute_alerts(glob: str, config: Path | None, **flags: object) -> None:
    """End mutes before their time.

    GLOB is the glob of a mute, or matches several: '*' ends all. Incidents that are still open are then published.
    """
    check_operating_system("unmute")
    import asyncio

    from streamrcf.config.loader import load_settings
    from streamrcf.control.commands import unmute_series

    for mute in asyncio.run(unmute_series(load_settings(config, **flags), glob)):
        click.echo(f"{mute.glob!r} is no longer muted")
