"""The `streamrcf reset` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("reset")
@click.argument("glob")
@options.config
@options.brokers
@options.app_id
def reset_models(glob: str, config: Path | None, **flags: object) -> None:
    """Delete all that some series have learned.

    GLOB matches series names, with or without their labels; `streamrcf series GLOB` lists them. Their open incidents
    resolve as expired, and they warm up again from their next point.
    """
    check_operating_system("reset")
    import asyncio

    from streamrcf.config.loader import load_settings
    from streamrcf.control.commands import reset_series

    asyncio.run(reset_series(load_settings(config, **flags), glob))
    click.echo(f"Any series that matches {glob!r} starts again from its next point")
