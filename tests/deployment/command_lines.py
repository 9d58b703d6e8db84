"""Checks the command lines in deployment files against the CLI."""

import click

from streamrcf.cli.main import main


def parse_arguments(arguments):
    """Return the parameters of a streamrcf command line. Raises if the command or an option does not exist."""
    command_name, *options = arguments
    context = click.Context(main)
    return main.get_command(context, command_name).make_context(command_name, options, context).params
