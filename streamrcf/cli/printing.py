"""Alerts and pages on standard output: readable lines on a terminal, JSON Lines in a pipe."""

import sys

import click
import orjson

from streamrcf.page_records import PageRecord
from streamrcf.records import AlertRecord

_COLOR_BY_STATUS = {"firing": "red", "updated": "yellow", "resolved": "green"}
_MAX_PRINTED_SUSPECTS = 3


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, so that a series name cannot control the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def print_alert(alert: AlertRecord) -> None:
    """Write `alert` to standard output as one line."""
    if not sys.stdout.isatty():
        click.echo(orjson.dumps(alert))
        return
    name = click.style(escape_control_characters(alert["series"]), bold=True)
    click.echo(f"{_format_prefix(alert)}  {name}  {escape_control_characters(alert['summary'])}")


def print_page(page: PageRecord) -> None:
    """Write `page` to standard output. On a terminal, a firing page has a further line for each leading suspect."""
    if not sys.stdout.isatty():
        click.echo(orjson.dumps(page))
        return
    badge = click.style("PAGE", fg=_COLOR_BY_STATUS[page["status"]], reverse=True, bold=True)
    lines = [f"{_format_prefix(page)}  {badge}  {click.style(escape_control_characters(page['summary']), bold=True)}"]
    if page["status"] == "firing":
        lines += [
            escape_control_characters(f"    {rank}. {suspect['series']}  {suspect['summary']}")
            for rank, suspect in enumerate(page["suspects"][:_MAX_PRINTED_SUSPECTS], start=1)
        ]
    click.echo("\n".join(lines))


def _format_prefix(record: AlertRecord | PageRecord) -> str:
    """Return the time, status and severity of `record` in columns."""
    time_text = click.style(record["timestamp"][: len("YYYY-MM-DDThh:mm:ss")].replace("T", " "), dim=True)
    status = record["status"]
    status_text = click.style(f"{status.upper():8}", fg=_COLOR_BY_STATUS[status], bold=status == "firing")
    return f"{time_text}  {status_text}  {record['severity']:.2f}"
