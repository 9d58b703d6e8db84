"""Runs asynchronous code beside a synchronous test, such as one that drives a browser."""

import asyncio
import threading
from contextlib import contextmanager


@contextmanager
def run_in_background(async_context):
    """Enter `async_context` on an event loop in another thread, and yield that loop and the context's value."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        value = asyncio.run_coroutine_threadsafe(async_context.__aenter__(), loop).result()
        try:
            yield loop, value
        finally:
            asyncio.run_coroutine_threadsafe(async_context.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
