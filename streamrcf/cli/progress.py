"""Progress bars on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. The bar appears only on a terminal, with log lines above it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    terminal = sys.stderr
    handlers = [
        handler
        for handler in logging.getLogger().handlers
        if isinstance(handler, logging.StreamHandler) and handler.stream is terminal
    ]
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total)
        try:
            for handler in handlers:
                # Rich has replaced sys.stderr with a stream that prints above the bar.
                handler.setStream(sys.stderr)
            yield lambda amount: progress.advance(task, amount)
        finally:
            for handler in handlers:
                handler.setStream(terminal)
