"""The `streamrcf notify` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("notify")
@options.config
@options.brokers
@options.app_id
@click.option("--alertmanager", metavar="URL", help="Alertmanager's base URL.")
@click.option(
    "--pagerduty-key",
    metavar="KEY",
    help="PagerDuty's integration key. Prefer STREAMRCF_NOTIFY__RECEIVERS__PAGERDUTY__ROUTING_KEY.",
)
@click.option("--slack", metavar="URL", help="A Slack webhook. Prefer STREAMRCF_NOTIFY__RECEIVERS__SLACK__URL.")
@click.option("--teams", metavar="URL", help="A Teams workflow. Prefer STREAMRCF_NOTIFY__RECEIVERS__TEAMS__URL.")
@click.option("--webhook", metavar="URL", help="A plain webhook. Prefer STREAMRCF_NOTIFY__RECEIVERS__WEBHOOK__URL.")
@click.option(
    "--deliver",
    type=click.Choice(["pages", "alerts"]),
    help="One page for each outage, or every alert. [default: pages]",
)
@click.option("--min-severity", type=float, help="Send from this severity, 0 to 1. [default: 0.3]")
def deliver_alerts(
    config: Path | None,
    brokers: str | None,
    app_id: str | None,
    pagerduty_key: str | None,
    deliver: str | None,
    min_severity: float | None,
    **urls: object,
) -> None:
    """Deliver pages to Alertmanager, PagerDuty, Slack, Teams and webhooks."""
    check_operating_system("notify")
    from streamrcf.cli.signals import run_until_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.notify.notifier import run_notifier

    receivers = {name: {"url": url} for name, url in urls.items() if url is not None}
    if pagerduty_key is not None:
        receivers["pagerduty"] = {"routing_key": pagerduty_key}
    flags = {"receivers": receivers, "deliver": deliver, "min_severity": min_severity}
    run_until_signal(run_notifier(load_settings(config, brokers=brokers, app_id=app_id, notify=flags)))
