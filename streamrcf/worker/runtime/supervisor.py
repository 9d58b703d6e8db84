"""Runs several worker processes on one machine, as members of the same consumer group."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.worker.runtime.child_process import start_worker_process
from streamrcf.worker.runtime.memory_limit import get_memory_budget_bytes
from streamrcf.worker.settings_source import SettingsSource


async def supervise_workers(
    settings: Settings, settings_source: SettingsSource | None, data_directory: Path, stop_event: asyncio.Event
) -> None:
    """Run `worker.processes` children until `stop_event` is set.

    If one exits, the others are stopped and StreamrcfError is raised, so that a service manager sees the failure.
    """
    async with AsyncExitStack() as stack:
        children = [
            await stack.enter_async_context(
                start_worker_process(build_child_settings(settings, data_directory, index), settings_source)
            )
            for index in range(settings.worker.processes)
        ]
        exit_tasks = [asyncio.create_task(child.wait()) for child in children]
        await asyncio.wait([*exit_tasks, asyncio.create_task(stop_event.wait())], return_when=asyncio.FIRST_COMPLETED)
        exit_codes = {index: child.returncode for index, child in enumerate(children) if child.returncode is not None}
        # All are stopped together, or each would take over the partitions of those that stop before it.
        for child in children:
            if child.returncode is None:
                child.terminate()
    if not stop_event.is_set():
        index = min(exit_codes)
        raise StreamrcfError(
            f"worker process {index} exited with status {exit_codes[index]}, so the others were stopped"
        )


def build_child_settings(settings: Settings, data_directory: Path, index: int) -> Settings:
    """Return the settings of child `index`: an equal share of the memory, and its own port and directory."""
    worker = settings.worker
    child_worker = worker.model_copy(
        update={
            "processes": 1,
            "memory": get_memory_budget_bytes(worker) // worker.processes,
            "http_port": worker.http_port and worker.http_port + index,
        }
    )
    return settings.model_copy(update={"data_dir": data_directory / f"process-{index}", "worker": child_worker})
