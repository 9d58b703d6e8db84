"""The `streamrcf run` command."""

from pathlib import Path

import click

from streamrcf.cli import options
from streamrcf.operating_system import check_operating_system


@click.command("run")
@options.config
@options.brokers
@options.topic
@options.input_format
@options.app_id
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Directory of the local state.")
@click.option("--processes", type=int, help="Worker processes, one for each core to use. [default: 1]")
def start_worker(config: Path | None, format: str | None, processes: int | None, **flags: object) -> None:
    """Run the worker, which publishes scores, alerts and pages."""
    check_operating_system("run")
    from streamrcf.config.loader import load_settings
    from streamrcf.worker.launcher import run_worker
    from streamrcf.worker.settings_source import SettingsSource

    flags |= {"input": {"format": format}, "worker": {"processes": processes}}
    run_worker(load_settings(config, **flags), SettingsSource(config, flags) if config else None)
