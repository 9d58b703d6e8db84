"""The `streamrcf demo` command."""

import logging
from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("demo")
@options.config
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this many seconds. [default: at Ctrl-C]"
)
@click.option("--brokers", help="Use this cluster, with temporary topics, in place of the embedded broker.")
@click.option(
    "--traffic-only", is_flag=True, help="Only write to the topic streamrcf-demo-metrics, for your own worker."
)
def start_demo(config: Path | None, seconds: float | None, brokers: str | None, traffic_only: bool) -> None:
    """Watch the worker page the outages of a simulated web shop."""
    check_operating_system("demo")
    if traffic_only and not brokers:
        raise click.UsageError("--traffic-only needs --brokers")
    import asyncio

    from streamrcf.cli.printing import print_alert, print_page
    from streamrcf.cli.signals import run_until_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.config.security import SecuritySettings
    from streamrcf.demo.environment import build_demo_settings, create_input_topic, start_embedded_broker
    from streamrcf.demo.runner import run_demo
    from streamrcf.demo.traffic import send_traffic

    user_settings = load_settings(config, brokers=brokers)

    async def send_traffic_only() -> None:
        settings = build_demo_settings(user_settings)
        await create_input_topic(settings)
        click.echo(f"Sending metrics to the topic {settings.topic[0]}", err=True)
        await send_traffic(settings)

    async def run_with_timeout() -> None:
        task = asyncio.create_task(
            send_traffic_only() if traffic_only else run_demo(user_settings, _print_welcome, print_alert, print_page)
        )
        if seconds:
            asyncio.get_running_loop().call_later(seconds, task.cancel)
        await task

    if not brokers:
        address = click.get_current_context().with_resource(start_embedded_broker())
        user_settings = user_settings.model_copy(update={"brokers": (address,), "security": SecuritySettings()})
    if not traffic_only:
        logging.getLogger("streamrcf").setLevel(logging.WARNING)
    run_until_signal(run_with_timeout())


def _print_welcome(url: str) -> None:
    click.echo(
        "The worker learns two weeks of a web shop's metrics, then follows them live. Ctrl-C stops it.\n"
        "The shop's database is about to slow down. Alerts show below as the fault spreads, then one page for all.\n"
        "A first run compiles for some seconds. The dashboard has past outages too.\n"
        f"Dashboard: {click.style(url, bold=True)}\n",
        err=True,
    )
