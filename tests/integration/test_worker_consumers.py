"""What a real worker publishes is what notify, the dashboard, the Grafana dashboard and the Prometheus rules read."""

import contextlib
import re
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import orjson
import pytest

from tests.support.alert_consumers import AlertConsumers
from tests.support.network import fetch_url, find_free_port
from tests.support.receivers import MockReceiver, RealAlertmanager
from tests.support.waiting import wait_until

CONFIGS_DIRECTORY = Path(__file__).parents[2] / "configs"
SERIES_NAME = 'latency{host="a"}'
HISTORY_POINT_COUNT = 1000
PAST_SPIKE_VALUE = 130
LIVE_SPIKE_VALUE = 200


def encode_events(values, last_time_s):
    times_s = range(last_time_s - 60 * (len(values) - 1), last_time_s + 1, 60)
    pairs = zip(times_s, values, strict=True)
    return [orjson.dumps({"series": SERIES_NAME, "timestamp": time_s, "value": value}) for time_s, value in pairs]


@pytest.fixture(scope="module")
def deployment(kafka, tmp_path_factory):
    """A worker, notify and the dashboard, after a spike from before their start and a live one."""
    directory = tmp_path_factory.mktemp("deployment")
    history = np.random.default_rng(0).normal(100, 1, HISTORY_POINT_COUNT)
    history[-50] = PAST_SPIKE_VALUE
    worker_port = find_free_port()
    dashboard_port = find_free_port()
    with (
        AlertConsumers(kafka, directory) as app,
        MockReceiver() as receiver,
        RealAlertmanager(directory, receiver) as alertmanager,
    ):
        topic = kafka.create_topic(f"{app.app_id}-input")
        kafka.produce(topic, encode_events(history.tolist(), int(time.time()) - 60))
        environment = {"STREAMRCF_WORKER": f'{{"http_port": {worker_port}, "partitions": 2}}'}
        app.start_command("run", "--topic", topic, "--data-dir", directory / "data", environment=environment)
        app.start_command("notify", "--alertmanager", alertmanager.url, "--min-severity", "0")
        app.start_command("dashboard", "--port", str(dashboard_port))
        wait_until(lambda: len(kafka.read_records(app.alerts_topic)) >= 2, 240, "the past spike to fire and resolve")
        kafka.produce(topic, encode_events([LIVE_SPIKE_VALUE], int(time.time()) + 1))
        yield SimpleNamespace(
            app_id=app.app_id,
            receiver=receiver,
            worker_url=f"http://127.0.0.1:{worker_port}",
            dashboard_url=f"http://127.0.0.1:{dashboard_port}",
        )


def test_notify_delivers_only_the_page_of_the_live_spike(deployment):
    (alert,) = wait_until(lambda: deployment.receiver.alerts)
    assert {"series": SERIES_NAME, "host": "a", "kind": "spike"}.items() <= alert["labels"].items()
    assert "page" in alert["labels"]
    assert str(LIVE_SPIKE_VALUE) in alert["annotations"]["description"]


def test_dashboard_charts_both_spikes(deployment):
    def fetch_complete_chart():
        with contextlib.suppress(OSError):
            response = fetch_url(f"{deployment.dashboard_url}/api/series?name={quote(SERIES_NAME)}")
            chart = response.status == 200 and orjson.loads(response.text)
            return chart and len(chart["time"]) == HISTORY_POINT_COUNT + 1 and len(chart["alerts"]) > 1 and chart

    chart = wait_until(fetch_complete_chart)
    assert [alert["value"] for alert in chart["alerts"]] == [LIVE_SPIKE_VALUE, PAST_SPIKE_VALUE]
    assert chart["lower"][-1] < chart["expected"][-1] < chart["upper"][-1] < LIVE_SPIKE_VALUE


def test_worker_exports_every_metric_of_the_prometheus_rules(deployment):
    used_metrics = set(re.findall(r"streamrcf_\w+", (CONFIGS_DIRECTORY / "prometheus-rules.yaml").read_text()))
    assert used_metrics <= set(re.findall(r"# TYPE (\w+)", fetch_url(f"{deployment.worker_url}/metrics").text))


def test_records_have_every_field_of_the_grafana_dashboard(kafka, deployment):
    for panel in orjson.loads((CONFIGS_DIRECTORY / "grafana-dashboard.json").read_bytes())["panels"]:
        topic = panel["targets"][0]["topicName"].replace("${app_id}", deployment.app_id)
        # Grafana's data source adds `time` itself.
        record_fields = {"time", *orjson.loads(wait_until(partial(kafka.read_records, topic))[0].value())}
        (options,) = [step["options"] for step in panel["transformations"] if step["id"] == "filterFieldsByName"]
        assert set(options["include"]["names"]) <= record_fields
