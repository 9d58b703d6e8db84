"""The streamrcf command."""

import logging
import sys
from importlib import import_module

import click

from streamrcf.errors import StreamrcfError

# In the order of --help. Each function is in the module named after its command.
_FUNCTION_BY_COMMAND = {
    "demo": "start_demo",
    "run": "start_worker",
    "check": "check_settings",
    "score": "score_files",
    "outliers": "rank_outliers",
    "decode": "decode_record",
    "tail": "tail_alerts",
    "dashboard": "run_dashboard",
    "notify": "deliver_alerts",
    "backfill": "backfill_history",
    "series": "list_series",
    "explain": "explain_series",
    "export": "export_bands",
    "mute": "mute_alerts",
    "unmute": "unmute_alerts",
    "reset": "reset_models",
}


class _LazyCommandGroup(click.Group):
    """Imports a command when it is used, and prints a StreamrcfError as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_FUNCTION_BY_COMMAND)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _FUNCTION_BY_COMMAND:
            return None
        return getattr(import_module(f"streamrcf.cli.{name}"), _FUNCTION_BY_COMMAND[name])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except StreamrcfError as error:
            raise click.ClickException(str(error)) from None


@click.group("streamrcf", cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamrcf")
def main() -> None:
    """Anomaly detection for metrics in Kafka."""
    logging.basicConfig(stream=sys.stderr, level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("streamrcf").setLevel(logging.INFO)
