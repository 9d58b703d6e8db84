"""Runs commands in the test's process."""

import json

from click.testing import CliRunner

from streamrcf.cli.main import main


def invoke_command(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def collect_output_records(*arguments, stdin=None):
    """Return the JSON lines that a command prints. The command must succeed."""
    result = invoke_command(*arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]
