"""A new user's first day, on real Kafka, Prometheus and Alertmanager: backfill, a page, explain, bands and a mute.

Each service is quiet at night and busy by day. In an outage its morning does not begin, so its traffic stays as flat as
it has been for hours, and only the daily season can reveal it. Times are minutes from the start of the test.
"""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import orjson
import pytest

from streamrcf.records import format_timestamp
from streamrcf.time_units import MINUTE_MS
from tests.support.application import Application
from tests.support.cli_runner import collect_output_records, invoke_command
from tests.support.prometheus_server import RealPrometheus
from tests.support.receivers import MockReceiver, RealAlertmanager
from tests.support.waiting import wait_until

DAY = 1440
RAMP_LENGTH = 120
HISTORY_START = -14 * DAY
# `cart` alone has a pod label. Its pod was deployed then, so only its derived series has two weeks of history.
DEPLOY_TIME = -5 * 60
LIVE_START = -4 * 60
BACKFILL_TIME = -2
# The outages lie in the hour ahead that the worker accepts, since `notify` delivers none from before its first start.
OUTAGE_TIME = 3
MUTE_TIME = 22
END_TIME = 50
# `reference` has the live points of `checkout` and no history.
MORNING_BY_SERVICE = {"checkout": OUTAGE_TIME, "search": MUTE_TIME + 4, "reference": OUTAGE_TIME, "cart": DAY // 4}


def get_series_name(service, metric="orders_total"):
    return f'{metric}{{cluster="eu",service="{service}"}}'


class Shop:
    """The order counters of the services, with one reading a minute."""

    def __init__(self):
        self._start_ms = int(time.time()) // 60 * MINUTE_MS
        minutes = np.arange(HISTORY_START, END_TIME)
        self._totals_by_service = {}
        for service, morning in MORNING_BY_SERVICE.items():
            since_morning = (minutes - morning) % DAY
            daylight = np.clip(np.minimum(since_morning, DAY // 2 - since_morning) / RAMP_LENGTH, 0, 1)
            orders = np.random.default_rng(morning).poisson(1200 + 4800 * daylight * (minutes < morning))
            self._totals_by_service[service] = dict(zip(minutes.tolist(), orders.cumsum().tolist(), strict=True))

    def get_time_ms(self, minute):
        return self._start_ms + minute * MINUTE_MS

    def list_readings(self, service, start, end):
        """Return the (time, value) pairs from minute `start` to `end`, which must not span the deploy of `cart`."""
        totals = self._totals_by_service[service]
        initial_total = totals[DEPLOY_TIME - 1] if service == "cart" and start >= DEPLOY_TIME else 0
        return [(self.get_time_ms(minute), float(totals[minute] - initial_total)) for minute in range(start, end)]

    def store_history(self, prometheus):
        for service in "checkout", "search", "cart":
            for pod, start, end in ("old", HISTORY_START, DEPLOY_TIME), ("new", DEPLOY_TIME, BACKFILL_TIME):
                prometheus.write_samples(get_labels(service, pod), self.list_readings(service, start, end))

    def send_live(self, app, start, end):
        """Produce the readings as prometheus-kafka-adapter does, and wait for their scores."""
        samples = [
            {
                "name": "orders_total",
                "labels": get_labels(service) | {"cluster": "eu"},
                "timestamp": format_timestamp(time_ms),
                "value": str(value),
            }
            for service in MORNING_BY_SERVICE
            for time_ms, value in self.list_readings(service, start, end)
        ]
        app.send_records([orjson.dumps(sample) for sample in sorted(samples, key=lambda sample: sample["timestamp"])])

        def is_scored():
            metrics = [score["metric"] for score in app.read_output("scores").values()]
            return metrics.count("orders_total") == app.expected_output_count and "orders:rate" in metrics

        app.workers[0].wait_until(is_scored, description=f"the scores up to minute {end}")


@contextmanager
def run_in_background(app, *arguments):
    process = subprocess.Popen([sys.executable, "-m", "streamrcf", *arguments, "--config", app.config_path])
    try:
        yield
        assert process.poll() is None
    finally:
        process.kill()
        process.wait()


def get_labels(service, pod="new"):
    return {"__name__": "orders_total", "service": service} | ({"pod": pod} if service == "cart" else {})


def run_command(app, *arguments):
    return collect_output_records(*arguments, "--config", app.config_path)


def list_alerted_services(app):
    return {alert["labels"]["service"] for alert in app.read_output("alerts").values()}


def test_backfilled_season_reveals_an_outage_that_pages_once_and_can_be_muted(kafka, compiled_kernels, tmp_path):
    checkout = get_series_name("checkout")
    with ExitStack() as stack:
        config = {"global": {"external_labels": {"cluster": "eu"}}}
        prometheus = stack.enter_context(RealPrometheus(tmp_path, config=config))
        alertmanager = stack.enter_context(RealAlertmanager(tmp_path, stack.enter_context(MockReceiver())))
        # The test pauses the input between its steps, which must not count as a silence.
        settings = {"input": {"format": "prometheus_adapter"}, "silence": {"after": "1h"}}
        app = stack.enter_context(Application(kafka, tmp_path, input_partitions=1, **settings))
        worker = app.start_worker()
        stack.enter_context(run_in_background(app, "notify", "--alertmanager", alertmanager.url))
        stack.enter_context(run_in_background(app, "export", "--remote-write", prometheus.url))
        worker.wait_until_ready()
        shop = Shop()
        shop.store_history(prometheus)
        shop.send_live(app, LIVE_START, BACKFILL_TIME)

        # Backfill publishes nothing, and a second run changes nothing.
        backfill_arguments = ("backfill", "--prometheus", prometheus.url, "--match", "orders_total", "--since", "15d")
        (summary,) = run_command(app, *backfill_arguments)
        assert summary["point_count"] == 3 * (BACKFILL_TIME - HISTORY_START)
        assert (summary["series_count"], summary["matched_count"], summary["live_count"]) == (5, 4, 5)
        statuses = {status["series"]: status for status in run_command(app, "series", "orders*")}
        seasonal_names = {name for name, status in statuses.items() if status["live"] and "daily" in status["seasons"]}
        assert seasonal_names == {checkout, get_series_name("search"), get_series_name("cart", "orders:rate")}
        assert {(status["warm_up"], status["kind"]) for status in statuses.values()} == {(1, "counter"), (1, "gauge")}
        assert run_command(app, *backfill_arguments) == [summary]
        assert run_command(app, "series", checkout) == [statuses[checkout]]
        first_timestamp = min(score["timestamp"] for score in app.read_output("scores").values())
        assert first_timestamp >= format_timestamp(shop.get_time_ms(LIVE_START - 1))
        assert not list_alerted_services(app)

        # The outage pages, and the same points without history do not even alert.
        shop.send_live(app, BACKFILL_TIME, MUTE_TIME)
        (page_alert,) = wait_until(alertmanager.get_active_alerts, description="the page")
        assert (page_alert["labels"]["service"], page_alert["annotations"]["incident_count"]) == ("checkout", "1")
        assert list_alerted_services(app) == {"checkout"}

        outage_ms = shop.get_time_ms(MUTE_TIME - 2)
        (outage,) = run_command(app, "explain", checkout, "--at", format_timestamp(outage_ms))
        assert outage["outcome"] == "alerted"
        assert outage["value"] < 22 < outage["lower"] < outage["reference"] < outage["upper"]
        assert max(outage["components"].values()) >= outage["threshold"]
        assert outage["status"]["incident"]["id"] == outage["alert"]["incident"]
        assert outage["paging"]["outcome"] == "paged"

        (explanation,) = run_command(app, "explain", get_series_name("reference"))
        assert explanation["outcome"] == "normal"
        assert explanation["reference"] == pytest.approx(20, abs=1)
        assert 0 < max(explanation["components"].values()) < explanation["threshold"]

        # `export` omits what is over 10 minutes ahead.
        band_ms = shop.get_time_ms(OUTAGE_TIME + 6)
        (score,) = run_command(app, "explain", checkout, "--at", format_timestamp(band_ms))
        query = 'streamrcf:orders_total:lower{service="checkout"}[1s]'
        (band,) = wait_until(lambda: prometheus.query(query, time=band_ms / 1000), description="the band")
        assert band["values"] == [[band_ms / 1000, repr(score["lower"])]]

        # The next outage is held back for as long as the mute lasts.
        assert invoke_command("mute", "*search*", "--for", "2h", "--config", app.config_path).exit_code == 0
        shop.send_live(app, MUTE_TIME, END_TIME)
        (explanation,) = run_command(app, "explain", "*search*")
        assert explanation["outcome"] == "muted"
        assert "'*search*'" in explanation["reason"]
        assert list_alerted_services(app) == {"checkout"}
        pages = app.read_output("pages").values()
        assert {page["page"] for page in pages} == {next(iter(pages))["page"]}
        assert {suspect["labels"]["service"] for page in pages for suspect in page["suspects"]} == {"checkout"}
        assert [alert["labels"]["service"] for alert in alertmanager.get_active_alerts()] == ["checkout"]
        assert invoke_command("unmute", "*", "--config", app.config_path).exit_code == 0
        wait_until(lambda: list_alerted_services(app) == {"checkout", "search"}, description="the held alert")

        # History also comes from files, and gives `reference` the season that it lacked.
        history_path = tmp_path / "history.jsonl"
        reference = get_series_name("reference")
        readings = shop.list_readings("reference", -4 * DAY, LIVE_START)
        rows = [{"series": reference, "timestamp": time_ms, "value": value} for time_ms, value in readings]
        history_path.write_bytes(b"\n".join(map(orjson.dumps, rows)))
        (summary,) = run_command(app, "backfill", history_path)
        assert (summary["point_count"], summary["matched_count"]) == (len(rows), 1)
        (explanation,) = run_command(app, "explain", reference, "--at", "2d")
        assert explanation["outcome"] == "no_score"
        assert "daily" in explanation["status"]["seasons"]

        for pattern, message in ("orders_total", "5 series match"), ("absent", "no series matches"):
            assert message in invoke_command("explain", pattern, "--config", app.config_path).stderr
