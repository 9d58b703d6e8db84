"""The `streamrcf dashboard` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("dashboard")
@options.config
@options.brokers
@options.app_id
@click.option("--host", help="Address to listen on. [default: 127.0.0.1]")
@click.option("--port", type=int, help="Port to listen on. [default: 8470]")
def run_dashboard(config: Path | None, host: str | None, port: int | None, **flags: object) -> None:
    """Serve a page of incidents and live charts."""
    check_operating_system("dashboard")
    import asyncio

    from streamrcf.cli.signals import run_until_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.dashboard.server import serve_dashboard

    settings = load_settings(config, dashboard={"host": host, "port": port}, **flags)

    async def serve_forever() -> None:
        async with serve_dashboard(settings) as url:
            click.echo(f"The dashboard is at {url}", err=True)
            await asyncio.Event().wait()

    run_until_signal(serve_forever())
