"""Runs the parts of the demo together: traffic, the worker, the dashboard and the printing of alerts and pages."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

from streamrcf.config.settings import Settings
from streamrcf.dashboard.server import serve_dashboard
from streamrcf.demo.environment import create_temporary_app
from streamrcf.demo.precompile import precompile_kernels
from streamrcf.demo.traffic import send_traffic
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.alerts import stream_alerts
from streamrcf.kafka.pages import stream_pages
from streamrcf.kafka.task_group import open_task_group
from streamrcf.page_records import PageRecord
from streamrcf.records import AlertRecord
from streamrcf.worker.runtime.child_process import start_worker_process


async def run_demo(
    user_settings: Settings,
    on_ready: Callable[[str], None],
    on_alert: Callable[[AlertRecord], None],
    on_page: Callable[[PageRecord], None],
) -> None:
    """Run until cancelled. `on_ready` gets the dashboard's URL, and the other two the records of live points."""
    start_time = datetime.now(UTC)
    async with (
        precompile_kernels(),
        create_temporary_app(user_settings) as settings,
        # The state is deleted at the end, so the worker need not write a last checkpoint.
        start_worker_process(settings, shutdown_timeout_s=0, log_level=logging.WARNING) as worker,
        serve_dashboard(settings) as url,
        open_task_group() as tasks,
    ):

        async def forward_alerts() -> None:
            async for alert in stream_alerts(settings):
                if datetime.fromisoformat(alert["timestamp"]) >= start_time:
                    on_alert(alert)

        async def forward_pages() -> None:
            async for page in stream_pages(settings):
                if datetime.fromisoformat(page["timestamp"]) >= start_time:
                    on_page(page)

        async def monitor_worker() -> None:
            raise StreamrcfError(f"the worker exited with status {await worker.wait()}")

        on_ready(url)
        for coroutine in (send_traffic(settings), forward_alerts(), forward_pages(), monitor_worker()):
            tasks.create_task(coroutine)
