"""The `streamrcf decode` command."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from streamrcf.cli import options
from streamrcf.errors import StreamrcfError
from streamrcf.rejection_causes import RejectionCause
from streamrcf.time_units import SECOND_MS

if TYPE_CHECKING:
    from streamrcf.config.settings import Settings
    from streamrcf.formats.decoded_batch import DecodedBatch


@click.command("decode", short_help="Show the points that one record yields.")
@click.argument("file", type=click.File("rb"))
@options.input_format
@options.config
@click.option("--topic", help="Use this topic's settings. [default: the first input topic]")
@click.option("--metric", metavar="PATH", help="The field that names the series.")
@click.option("--time", metavar="PATH", help="The field that holds the time.")
@click.option("--value", "values", metavar="PATH", multiple=True, help="A field that holds a value; may be repeated.")
@click.option("--label", "labels", metavar="PATH", multiple=True, help="A field that is a label; may be repeated.")
@click.option("--time-unit", metavar="UNIT", help="s, ms, us or ns. [default: by the number's size]")
@click.option("--registry", metavar="URL", help="The Schema Registry, for confluent_avro.")
@click.option("--key", help="The record's key.")
@click.option("--record-time", type=click.IntRange(0, 2**62), metavar="MS", help="The record's time. [default: now]")
def decode_record(
    file: BinaryIO,
    config: Path | None,
    topic: str | None,
    registry: str | None,
    key: str | None,
    record_time: int | None,
    **flags: object,
) -> None:
    """Show the points that a Kafka record yields, given its value in FILE (- for standard input).

    Rejections go to standard error, each with its cause, and make the exit status 1.
    """
    from streamrcf.formats.decode_errors import RegistryUnavailableError
    from streamrcf.formats.decoder import TopicDecoder
    from streamrcf.formats.input_record import StandaloneRecord
    from streamrcf.formats.record_limits import MAX_RECORD_BYTES

    settings = _load_input_settings(config, topic, registry, {name: value for name, value in flags.items() if value})
    topic = topic or settings.topic[0]
    now_ms = int(time.time() * SECOND_MS)
    value: bytes | None = file.read(MAX_RECORD_BYTES + 1)
    if not value and settings.input.get_topic_settings(topic).format == "debezium":
        value = None  # An empty file represents a tombstone.
    record = StandaloneRecord(value, key.encode(errors="surrogateescape") if key else None, record_time or now_ms)
    decoder = TopicDecoder(settings.input, topic)
    try:
        batch = decoder.decode([record])
    except RegistryUnavailableError as error:
        raise StreamrcfError(str(error)) from None
    rejection_count = _print_batch(batch, now_ms)
    while len(batch.points) and (diagnostic := decoder.pop_diagnostic()):
        click.echo(diagnostic, err=True)
    if rejection_count:
        raise SystemExit(1)


def _load_input_settings(
    config: Path | None, topic: str | None, registry_url: str | None, format_flags: dict[str, object]
) -> "Settings":
    """Load the settings so that `format_flags` also override the section of `topic`, if it has one."""
    from streamrcf.config.loader import load_settings

    flags: dict[str, object] = {"registry": {"url": registry_url}} if registry_url else {}
    settings = load_settings(config, input=flags)
    topic = topic or settings.topic[0]
    flags |= {"topics": {topic: format_flags}} if topic in settings.input.topics else format_flags
    return load_settings(config, input=flags)


def _print_batch(batch: "DecodedBatch", now_ms: int) -> int:
    """Print the points to standard output and the rejections to standard error. Return the number of rejections."""
    import orjson

    from streamrcf.cli.printing import escape_control_characters
    from streamrcf.formats.point_views import build_point_views, format_point_view
    from streamrcf.points import is_in_future

    rejections = [(rejection.cause, rejection.detail) for rejection in batch.rejections]
    for view in build_point_views(batch.points):
        line = escape_control_characters(format_point_view(view))
        if is_in_future(view["time_ms"], now_ms):
            rejections.append((RejectionCause.TIME_IN_FUTURE, f"{line} is over an hour ahead of the clock"))
        else:
            click.echo(line if sys.stdout.isatty() else orjson.dumps(view))
    if batch.skipped_count:
        click.echo(f"skipped: {batch.skipped_count} (no single number, or excluded)", err=True)
    for cause, detail in rejections:
        click.echo(f"rejected: {cause}: {detail}", err=True)
    return len(rejections)
