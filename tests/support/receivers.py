"""Receivers on loopback for the tests of notify."""

import asyncio
import contextlib
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import aiohttp
import msgspec
import orjson

from streamrcf.config.loader import load_settings
from streamrcf.kafka.alerts import Alert
from streamrcf.kafka.pages import Page
from streamrcf.notify.endpoint import Endpoint
from streamrcf.notify.incident_tracker import IncidentTracker, PublishedEvent
from streamrcf.notify.notifier import RECEIVER_CLASSES
from tests.support.network import find_free_port
from tests.support.programs import find_program
from tests.support.waiting import wait_until

SECRET = "s3cr3t-t0k3n"
ROUTING_KEY = "R0UT1NGK3Y0123456789ABCDEFGHIJKL"
MAX_AGE_S = 3 * 3600


def create_tracker(min_severity=0.0, first_start_s=0.0, is_selected_at=lambda time_s: True):
    return IncidentTracker(min_severity, MAX_AGE_S, first_start_s, is_selected_at)


def add_records(tracker, *records, published_age_s=0, is_delivered=False):
    """Pass alert or page `records` to `tracker` as those of partition 0, from offset 0."""
    for offset, record in enumerate(records):
        value = orjson.dumps(record)
        event = msgspec.json.decode(value, type=Page if "page" in record else Alert)
        published = PublishedEvent(event, value, time.time() - published_age_s, 0, offset)
        tracker.add_event(published, is_delivered=is_delivered)


def deliver_groups(receiver_type, url, *groups, timeout_s=30, headers=None, **notify):
    """Deliver each of the `groups` of records in turn, and return the series of the notifications that stay pending."""
    routing_key = ROUTING_KEY if receiver_type == "pagerduty" else None
    receivers = {receiver_type: {"url": url, "headers": headers, "routing_key": routing_key}}
    settings = load_settings(notify={"receivers": receivers, **notify})
    tracker = create_tracker()

    async def send_groups():
        async with aiohttp.ClientSession() as session, asyncio.timeout(timeout_s):
            endpoint = Endpoint(receiver_type, settings.notify.receivers[receiver_type], session)
            receiver = RECEIVER_CLASSES[receiver_type](endpoint, settings)
            for group in groups:
                add_records(tracker, *group)
                tracker.mark_delivered(await receiver.deliver_notifications(tracker.get_pending_notifications()))

    asyncio.run(send_groups())
    return [notification.event.series for notification in tracker.get_pending_notifications()]


def script_responses(*responses):
    """Return a `get_response` function that gives `responses` in turn, and then status 200."""
    queue = list(responses)
    return lambda body: queue.pop(0) if queue else (200, {})


class ReceivedRequest(NamedTuple):
    path: str
    headers: dict
    body: object
    status: int
    time: float


class MockReceiver(ThreadingHTTPServer):
    """`get_response(body)` returns the status and headers of each response, and `reply` is its body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.requests = []
        self.reply = b""
        self.get_response = lambda body: (200, {})
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def accepted(self):
        return [request.body for request in self.requests if request.status in (200, 202)]

    @property
    def alerts(self):
        return [alert for body in self.accepted for alert in body.get("alerts", ())]

    @property
    def pages(self):
        return [page for body in self.accepted for page in body.get("pages", ())]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers = self.server.get_response(body)
        self.server.requests.append(ReceivedRequest(self.path, dict(self.headers), body, status, time.monotonic()))
        self.send_response(status)
        for header in {"Content-Length": str(len(self.server.reply)), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(self.server.reply)

    def log_message(self, *_):
        pass


class RealAlertmanager:
    """Alertmanager, which forwards its notifications to `pager` and loses its alerts when it stops."""

    def __init__(self, directory, pager):
        self._address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{self._address}"
        self._directory = directory
        route = {"receiver": "pager", "group_by": ["alertname"], "group_wait": "1s", "group_interval": "1s"}
        receivers = [{"name": "pager", "webhook_configs": [{"url": pager.url}]}]
        (directory / "alertmanager.json").write_bytes(orjson.dumps({"route": route, "receivers": receivers}))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = ["--config.file=alertmanager.json", "--storage.path=.", "--cluster.listen-address="]
        self._process = subprocess.Popen(
            [find_program("alertmanager"), *options, f"--web.listen-address={self._address}"], cwd=self._directory
        )
        wait_until(self._is_ready, description="Alertmanager to start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def get_active_alerts(self):
        with urllib.request.urlopen(f"{self.url}/api/v2/alerts") as response:
            return orjson.loads(response.read())

    def _is_ready(self):
        with contextlib.suppress(OSError):
            return self.get_active_alerts() == []
