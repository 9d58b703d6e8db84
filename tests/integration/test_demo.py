import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil

from tests.support.kafka_client import make_unique_name
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
FIRST_FAULTY_SERIES = 'latency_ms{service="database"}'


@contextlib.contextmanager
def run_demo(directory, *arguments, stdout=subprocess.PIPE, **env):
    demo = psutil.Popen(
        [sys.executable, "-m", "streamrcf", "demo", *arguments],
        cwd=directory,
        env=os.environ | {"TMPDIR": str(directory), "PYTHONPATH": str(ROOT)} | env,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        yield demo
    finally:
        if demo.poll() is None:
            demo.terminate()
            demo.wait()


def read_dashboard_url(demo):
    return next(url_match[0] for line in demo.stderr if (url_match := re.search(r"http://[\d.:]+", line)))


def read_first_incident(demo):
    return next(alert for alert in map(json.loads, demo.stdout) if alert.get("series") == FIRST_FAULTY_SERIES)


def stop_demo(demo, signal_number):
    started = demo.children(recursive=True)
    demo.send_signal(signal_number)
    assert demo.wait(60) == 0
    assert demo.stderr.read().strip() == ""
    assert started and not any(process.is_running() for process in started)


def test_concurrent_demos_page_the_cascade_and_remove_their_files(compiled_kernels, tmp_path):
    primary_fd, terminal = pty.openpty()
    with run_demo(tmp_path) as piped, run_demo(tmp_path, stdout=terminal) as interactive:
        os.close(terminal)
        urls = {read_dashboard_url(piped), read_dashboard_url(interactive)}
        assert [urllib.request.urlopen(url).status for url in urls] == [200, 200]
        alert = read_first_incident(piped)
        assert alert["status"] == "firing"
        assert alert["value"] > 2 * alert["expected"]
        page = next(record for record in map(json.loads, piped.stdout) if "page" in record)
        assert (page["status"], page["suspects"][0]["series"]) == ("firing", FIRST_FAULTY_SERIES)
        with os.fdopen(primary_fd) as lines:
            assert "FIRING" in next(line for line in lines if FIRST_FAULTY_SERIES in line)
            stop_demo(interactive, signal.SIGINT)
        stop_demo(piped, signal.SIGTERM)
    assert list(tmp_path.iterdir()) == []


def test_demo_on_a_real_cluster_touches_only_its_own_topics(kafka, tmp_path):
    topic, app_id = kafka.create_topic(), make_unique_name("app")
    before = set(kafka.get_partition_counts())
    with run_demo(tmp_path, "--brokers", kafka.brokers, STREAMRCF_TOPIC=topic, STREAMRCF_APP_ID=app_id) as demo:
        read_dashboard_url(demo)
        read_first_incident(demo)
        created_topics = {
            name
            for name in kafka.get_partition_counts().keys() - before
            if name.startswith(("streamrcf-demo-", app_id))
        }
        stop_demo(demo, signal.SIGINT)
    assert len(created_topics) == 7 and all(name.startswith("streamrcf-demo-") for name in created_topics)
    wait_until(lambda: not created_topics & kafka.get_partition_counts().keys())
    assert kafka.read_records(topic) == []


def test_traffic_only_sends_the_history_once(kafka, tmp_path):
    topic = "streamrcf-demo-metrics"

    def read_timestamps():
        return [json.loads(record.value())["timestamp"] for record in kafka.read_records(topic)]

    for _ in range(2):
        started = time.time()
        with run_demo(tmp_path, "--traffic-only", "--brokers", kafka.brokers):
            wait_until(lambda started=started: max(read_timestamps(), default=0) > started)
    sent = read_timestamps()
    kafka.delete_topic(topic)
    assert sent == sorted(sent)
    assert sent[-1] - sent[0] > 14 * 86400


def test_timeout_stops_the_demo_during_startup(tmp_path):
    with run_demo(tmp_path, "--seconds", "0.5") as demo:
        assert demo.wait(60) == 0
        assert "Traceback" not in demo.stderr.read()
    assert list(tmp_path.iterdir()) == []
