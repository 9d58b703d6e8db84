"""The HTTP endpoints /healthz, /readyz and /metrics."""

import contextlib
import errno
import logging
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from streamrcf.config.worker import WorkerSettings
from streamrcf.errors import StreamrcfError

log = logging.getLogger(__name__)

# Without worker.http_port the first free one is used, so that several workers on one machine need no settings.
# Port 0 lets the operating system choose.
_DEFAULT_PORTS = [*range(8460, 8470), 0]
# Every request is answered from memory.
_SHUTDOWN_TIMEOUT_S = 1


@contextlib.asynccontextmanager
async def serve_http_endpoints(settings: WorkerSettings, is_ready: Callable[[], bool]) -> AsyncIterator[None]:
    """Serve the endpoints during the block. /readyz has status 200 while `is_ready` returns True, and 503 otherwise."""

    async def handle_health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def handle_readiness(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ready\n")
        return web.Response(text="not ready\n", status=HTTPStatus.SERVICE_UNAVAILABLE)

    app = web.Application()
    app.router.add_get("/healthz", handle_health)
    app.router.add_get("/readyz", handle_readiness)
    app.router.add_get("/metrics", make_aiohttp_handler())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_TIMEOUT_S)
    await runner.setup()
    try:
        await _bind_port(runner, settings)
        host, port, *_ = runner.addresses[0]
        log.info("Health and metrics are at http://%s:%d/metrics", host, port)
        yield
    finally:
        await runner.cleanup()


async def _bind_port(runner: web.AppRunner, settings: WorkerSettings) -> None:
    ports = _DEFAULT_PORTS if settings.http_port is None else [settings.http_port]
    for port in ports:
        try:
            await web.TCPSite(runner, settings.http_host, port).start()
            return
        except OSError as error:
            if error.errno != errno.EADDRINUSE or port == ports[-1]:
                raise StreamrcfError(f"cannot serve health and metrics on port {port}: {error.strerror}") from None
