"""Options that several commands share. Each is passed to load_settings under its own name."""

from pathlib import Path

import click

config = click.option(
    "--config", type=click.Path(dir_okay=False, path_type=Path), envvar="STREAMRCF_CONFIG", help="TOML settings file."
)
brokers = click.option("--brokers", help="Kafka brokers, as HOST:PORT,... [default: localhost:9092]")
topic = click.option("--topic", help="Input topics, separated by commas. [default: metrics]")
app_id = click.option("--app-id", help="Consumer group, and prefix of the output topics. [default: streamrcf]")
input_format = click.option(
    "--format",
    metavar="NAME",
    help="plain_json (the default), influx_line, telegraf_json, otlp_proto, otlp_json, vector, prometheus_adapter, "
    "confluent_avro, connect_json or debezium.",
)
