"""The worker's source of time. Tests inject a fake."""

import asyncio
import time
from typing import Protocol

_NANOSECONDS_PER_MS = 1_000_000


class Clock(Protocol):
    """Reads the time and waits."""

    def get_monotonic_s(self) -> float:
        """Return seconds since an arbitrary start, for measuring durations."""

    def get_wall_time_ms(self) -> int:
        """Return the Unix time in milliseconds."""

    async def sleep(self, duration_s: float) -> None:
        """Yield to the event loop for `duration_s`."""


class SystemClock:
    """The `Clock` of the operating system."""

    def get_monotonic_s(self) -> float:
        return time.monotonic()

    def get_wall_time_ms(self) -> int:
        return time.time_ns() // _NANOSECONDS_PER_MS

    async def sleep(self, duration_s: float) -> None:
        await asyncio.sleep(duration_s)
