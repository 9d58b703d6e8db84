"""The dashboard's HTTP server. It is read-only and has no authentication."""

import asyncio
import ipaddress
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.resources import files
from pathlib import PurePosixPath
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from streamrcf.config.settings import Settings
from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.dashboard.views.overview import RowLimits, build_overview
from streamrcf.dashboard.views.rows import View
from streamrcf.dashboard.views.selection import build_page_selection, build_series_selection
from streamrcf.dashboard.views.series_chart import build_series_chart
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient
from streamrcf.kafka.task_group import open_task_group
from streamrcf.records import encode_json

# Rows of a list in one response. A browser redraws the maximum within the refresh interval.
_DEFAULT_ROW_COUNT = 50
_MAX_ROW_COUNT = 1000
# A request line holds a percent-encoded series name and column name.
_MAX_REQUEST_LINE_BYTES = 1 << 16
# The package path of each URL path.
_STATIC_FILES = {
    "/": "dashboard/static/index.html",
    **{f"/{name}": f"dashboard/static/{name}" for name in ("app.css", "app.js", "lists.js", "detail.js", "icon.svg")},
    **{f"/{name}": f"charts/{name}" for name in ("base.css", "text.js", "chart.js", "chart_group.js")},
    **{f"/uplot/{name}": f"charts/uplot/{name}" for name in ("uPlot.iife.min.js", "uPlot.min.css", "LICENSE")},
}
_CONTENT_TYPE_BY_SUFFIX = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

_Default = TypeVar("_Default")


@asynccontextmanager
async def serve_dashboard(settings: Settings) -> AsyncIterator[str]:
    """Read the output topics and serve the dashboard while the context is open. Yield its URL."""
    feed = TopicFeed(settings)
    async with AsyncExitStack() as stack:
        # Connecting first reports a wrong broker address before any URL is shown.
        async with AdminClient(settings):
            url = await stack.enter_async_context(start_http_server(settings, feed))
        tasks = await stack.enter_async_context(open_task_group())
        for update_feed in (feed.consume_pages, feed.consume_alerts, feed.consume_scores, feed.worker_group.poll_group):
            stack.callback(tasks.create_task(update_feed()).cancel)
        yield url


@asynccontextmanager
async def start_http_server(settings: Settings, feed: TopicFeed) -> AsyncIterator[str]:
    """Serve the data of `feed` while the context is open. Yield the URL."""
    host = settings.dashboard.host
    port = settings.dashboard.port
    application = _create_application(settings, feed)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1, max_line_size=_MAX_REQUEST_LINE_BYTES)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise StreamrcfError(f"the dashboard cannot listen on {host}:{port}: {error.strerror}") from None
        url_host = "localhost" if host in ("0.0.0.0", "::") else host
        _, bound_port, *_ = runner.addresses[0]
        yield str(URL.build(scheme="http", host=url_host, port=bound_port, path="/"))
    finally:
        await runner.cleanup()


def _create_application(settings: Settings, feed: TopicFeed) -> web.Application:
    async def get_overview(request: web.Request) -> web.Response:
        limits = RowLimits(*(_parse_row_count(request, parameter) for parameter in RowLimits._fields))
        view = build_overview(feed, request.query.get("search", ""), limits)
        return _build_json_response(view | {"app": settings.app_id})

    async def get_selection(request: web.Request) -> web.Response:
        query = request.query
        span_ms = _parse_milliseconds(request, "span", None)
        if page := feed.page_log.pages.get(query.get("page", "")):
            return _build_json_response(build_page_selection(feed, page, span_ms))
        if "series" not in query:
            return _build_json_response({"charts": []})
        return _build_json_response(
            build_series_selection(feed, query["series"], query.get("column", ""), query.get("incident", ""), span_ms)
        )

    async def get_series(request: web.Request) -> web.Response:
        from_ms = _parse_milliseconds(request, "from", -math.inf)
        to_ms = _parse_milliseconds(request, "to", math.inf)
        query = request.query
        return _build_json_response(
            build_series_chart(feed, query.get("name", ""), query.get("column", ""), from_ms, to_ms)
        )

    async def get_static_file(request: web.Request) -> web.Response:
        path = _STATIC_FILES[request.path]
        body = await asyncio.to_thread(files("streamrcf").joinpath(path).read_bytes)
        content_type = _CONTENT_TYPE_BY_SUFFIX.get(PurePosixPath(path).suffix, "text/plain")
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    application = web.Application(middlewares=[_create_security_middleware(settings)])
    application.router.add_get("/api/overview", get_overview)
    application.router.add_get("/api/selection", get_selection)
    application.router.add_get("/api/series", get_series)
    application.add_routes(web.get(path, get_static_file) for path in _STATIC_FILES)
    return application


def _create_security_middleware(settings: Settings) -> Middleware:
    """Return a middleware that adds the security headers and checks the Host header, which prevents DNS rebinding."""
    allowed_hosts = {name.lower() for name in ("localhost", settings.dashboard.host, *settings.dashboard.allowed_hosts)}

    def is_host_allowed(request: web.Request) -> bool:
        with suppress(ValueError):
            host = request.url.host or ""
            return host in allowed_hosts or bool(ipaddress.ip_address(host))
        return False

    @web.middleware
    async def secure_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not is_host_allowed(request):
            raise web.HTTPForbidden(text="This host name is not in the setting dashboard.allowed_hosts.")
        response = await handler(request)
        response.headers.update(_RESPONSE_HEADERS)
        return response

    return secure_request


def _parse_row_count(request: web.Request, parameter: str) -> int:
    with suppress(ValueError):
        if 0 <= (row_count := int(request.query.get(parameter, _DEFAULT_ROW_COUNT))) <= _MAX_ROW_COUNT:
            return row_count
    raise web.HTTPBadRequest(text=f"{parameter} must be a number from 0 to {_MAX_ROW_COUNT}")


def _parse_milliseconds(request: web.Request, parameter: str, default: _Default) -> float | _Default:
    if parameter not in request.query:
        return default
    with suppress(ValueError):
        if not math.isnan(milliseconds := float(request.query[parameter])):
            return milliseconds
    raise web.HTTPBadRequest(text=f"{parameter} must be a number of milliseconds")


def _build_json_response(view: View) -> web.Response:
    return web.Response(body=encode_json(view), content_type="application/json")
