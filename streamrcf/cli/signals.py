"""Handling of SIGINT and SIGTERM."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Shells report a process that a signal ended with this status plus the signal's number.
_SIGNAL_EXIT_STATUS_BASE = 128


def run_until_signal(awaitable: Awaitable[None]) -> None:
    """Run `awaitable`. SIGINT and SIGTERM cancel it, so that it closes its connections."""
    # While a broker is unavailable, aiokafka logs a hundred connection attempts a second. Fatal errors are raised.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

    async def run_task() -> None:
        task = asyncio.ensure_future(awaitable)
        for signal_number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(run_task())


@contextmanager
def unwind_on_signal() -> Iterator[None]:
    """Make SIGINT and SIGTERM unwind the stack before the process exits, so that temporary files are removed."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, raise_interrupt) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
        # During a query, DuckDB replaces KeyboardInterrupt with its own errors.
        if received_signals:
            sys.exit(_SIGNAL_EXIT_STATUS_BASE + received_signals[0])
