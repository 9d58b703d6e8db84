"""A task group for concurrent readers of one cluster."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


@asynccontextmanager
async def open_task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Yield a TaskGroup that raises its first error unwrapped, since readers of one cluster usually fail alike."""
    try:
        async with asyncio.TaskGroup() as task_group:
            yield task_group
    except ExceptionGroup as error_group:
        raise error_group.exceptions[0] from None
