"""Runs a worker as a child process that cannot outlive its parent.

The settings go through the child's standard input, because other processes can read arguments and environment
variables. The pipe then stays open, and the child stops when it closes, however the parent ended.
"""

import asyncio
import logging
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from streamrcf.config.settings import Settings
from streamrcf.worker.settings_source import SettingsSource

# A string, so that the parent does not import numba and RocksDB.
_WORKER_MODULE = "streamrcf.worker"
# Above the worker's own shutdown deadline.
_DEFAULT_SHUTDOWN_TIMEOUT_S = 60


class ChildArguments(NamedTuple):
    """What the parent pickles to the child's standard input."""

    settings: Settings
    settings_source: SettingsSource | None
    shutdown_timeout_s: float
    log_level: int


async def start_python_module(
    module_name: str, *, stdin: int = asyncio.subprocess.DEVNULL
) -> asyncio.subprocess.Process:
    """Start `python -m module_name` with this interpreter and import path, in its own process group.

    Ctrl-C then reaches only the parent, which stops its children in order.
    """
    return await asyncio.create_subprocess_exec(
        # With -P, the working directory is not added to the import path.
        *(sys.executable, "-P", "-m", module_name),
        stdin=stdin,
        stdout=asyncio.subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )


@asynccontextmanager
async def start_worker_process(
    settings: Settings,
    settings_source: SettingsSource | None = None,
    *,
    shutdown_timeout_s: float = _DEFAULT_SHUTDOWN_TIMEOUT_S,
    log_level: int = logging.INFO,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Yield a running worker. On exit, it has `shutdown_timeout_s` to write its checkpoint before it is killed."""
    process = await start_python_module(_WORKER_MODULE, stdin=asyncio.subprocess.PIPE)
    assert process.stdin
    try:
        process.stdin.write(pickle.dumps(ChildArguments(settings, settings_source, shutdown_timeout_s, log_level)))
        yield process
    finally:
        try:
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), shutdown_timeout_s)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
