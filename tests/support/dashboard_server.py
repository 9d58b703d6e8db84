"""The dashboard's server in a thread of the test process, fed with records directly instead of through Kafka."""

import threading
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import orjson

from streamrcf.config.settings import Settings
from streamrcf.dashboard.server import start_http_server
from streamrcf.dashboard.topic_feed import TopicFeed
from tests.support.background_loop import run_in_background


class DashboardServer:
    """`now_s` is the feed's clock."""

    def __init__(self):
        self.now_s = 0
        self.settings = Settings(dashboard={"port": 0})
        self.feed = TopicFeed(self.settings, clock=lambda: self.now_s)
        self.feed.state_by_topic = dict.fromkeys(self.feed.state_by_topic, "live")
        self.loop = None
        self.url = None

    def publish_records(self, *, scores=(), alerts=(), pages=(), delay_s=0):
        """Add all of the records between two requests. Their Kafka timestamps are `delay_s` before `now_s`."""
        completion = Future()
        scores, alerts, pages = (
            [SimpleNamespace(value=orjson.dumps(fields), timestamp=(self.now_s - delay_s) * 1000) for fields in records]
            for records in (scores, alerts, pages)
        )

        def add_records():
            try:
                self.feed.add_scores(scores)
                self.feed.add_alerts(alerts)
                self.feed.add_pages(pages)
                completion.set_result(None)
            except Exception as error:
                completion.set_exception(error)

        self.loop.call_soon_threadsafe(add_records)
        completion.result()

    @contextmanager
    def suspend_responses(self):
        """Keep the connections open and answer nothing, as a process does after SIGSTOP."""
        resume_event = threading.Event()
        self.loop.call_soon_threadsafe(resume_event.wait)
        try:
            yield
        finally:
            resume_event.set()


@contextmanager
def run_dashboard_server():
    server = DashboardServer()
    with run_in_background(start_http_server(server.settings, server.feed)) as (server.loop, server.url):
        yield server
