"""Options of the commands that read tables."""

from collections.abc import Callable, Mapping
from pathlib import Path

import click

FILE_PATH = click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path)

ignore = click.option("--ignore", multiple=True, metavar="COLUMN", help="Ignore this column. May be repeated.")
decimal = click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if it is ambiguous.")
encoding = click.option("--encoding", metavar="NAME", help="The text encoding, such as cp1252. [default: UTF-8]")
sheet = click.option("--sheet", metavar="NAME", help="The sheet of a workbook. [default: the only one with cells]")
rejected = click.option("--rejected", type=FILE_PATH, metavar="OUT", help="Write every bad row's line and cause here.")

_POINT_OPTIONS = (
    click.option("--time", metavar="COLUMN", help="The column of times. [default: timestamp]"),
    click.option("--series", metavar="COLUMN", help="The column that names the series. [default: series]"),
    click.option(
        "--by", multiple=True, metavar="COLUMN", help="Tell series apart by this column too. May be repeated."
    ),
    click.option("--value", "values", multiple=True, metavar="COLUMN", help="Score this column. May be repeated."),
    click.option("--separate", is_flag=True, help="Score each column as a series of its own, not all as one."),
    ignore,
    click.option("--records", is_flag=True, help="Read each line as the worker reads a Kafka record's value."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 01/02/2024."),
    decimal,
    encoding,
    sheet,
)


def add_point_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how the rows of a table become points. Each is a setting of [files]."""
    for option in reversed(_POINT_OPTIONS):
        command = option(command)
    return command


def drop_omitted_flags(flags: Mapping[str, object]) -> dict[str, object]:
    """Remove the () or False that click passes for an omitted option, which must not override a setting."""
    return {name: value for name, value in flags.items() if value}
