import asyncio
import contextlib
import json
import os
import re
import ssl
import subprocess
import sys
import time
import urllib.request
from decimal import Decimal
from pathlib import Path

import faust
import numpy as np
import psutil
import pytest
from aiokafka.abc import AbstractTokenProvider

import streamrcf
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient
from tests.support.kafka_client import make_unique_name
from tests.support.network import find_free_port
from tests.support.secured_cluster import PASSWORD, create_token
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def run_example(kafka, app_id, port, directory):
    env = {
        "APP_ID": app_id,
        "BROKER": f"kafka://{kafka.brokers}",
        "STREAMRCF_WORKER__PARTITIONS": "2",
        "STREAMRCF_WORKER__SESSION_TIMEOUT": "PT3S",
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
    }
    command = [sys.executable, ROOT / "docs/examples/shop.py", "worker", "--web-bind=127.0.0.1", f"--web-port={port}"]
    with (directory / "log").open("a") as log:
        app = psutil.Popen(command, cwd=directory, env=os.environ | env, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield app
    finally:
        print((directory / "log").read_text())
        if app.poll() is None:
            app.kill()


def test_example_reports_alerts_and_pages_across_a_worker_crash(kafka, tmp_path):
    app_id = make_unique_name("shop")
    port = find_free_port()
    orders = kafka.create_topic(f"{app_id}-orders")
    amounts = np.random.default_rng(0).normal(100, 1, 1000)
    amounts[[600, 950]] = 150, 20
    start = time.time() - 60 * len(amounts)
    records = [json.dumps({"country": "de", "amount": x, "time": start + 60 * i}) for i, x in enumerate(amounts)]

    def has_reported(count):
        assert app.poll() is None
        return len(set(re.findall('firing order_amount{country="de"}.*', (tmp_path / "log").read_text()))) >= count

    with run_example(kafka, app_id, port, tmp_path) as app:
        kafka.produce(orders, records[:800])
        wait_until(lambda: has_reported(1))
        (first,) = app.children()
        first.kill()
        kafka.produce(orders, records[800:])
        wait_until(lambda: has_reported(2))
        wait_until(lambda: json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/counts")) == {"de": 1000})
        scores = f"{app_id}-streamrcf-scores"
        wait_until(lambda: len({json.loads(record.value())["id"] for record in kafka.read_records(scores)}) == 1000)
        wait_until(lambda: "page firing: " in (tmp_path / "log").read_text())
        (second,) = app.children()
        app.terminate()
        assert app.wait(60) == 0
        assert has_exited(second)


def test_worker_exits_when_the_app_is_killed(kafka, tmp_path):
    app_id = make_unique_name("shop")
    with run_example(kafka, app_id, find_free_port(), tmp_path) as app:
        (worker,) = wait_until(app.children)
        wait_until(lambda: list(tmp_path.glob("*-data/*/streamrcf/*")))
        app.kill()
        wait_until(lambda: has_exited(worker))


class TokenProvider(AbstractTokenProvider):
    async def token(self):
        return create_token()


@pytest.mark.parametrize("authentication", ["tls", "mutual", "scram", "oauth"])
def test_worker_authenticates_with_the_app_credentials(secured_cluster, authentication):
    context = ssl.create_default_context(cafile=secured_cluster.ca_file)
    certificate = {
        "cert_file": secured_cluster.cert_file,
        "key_file": secured_cluster.key_file,
        "key_password": PASSWORD,
    }
    scram = faust.SASLCredentials(username="admin", password=PASSWORD, mechanism="SCRAM-SHA-512", ssl_context=context)
    listener, credentials, extra_security = {
        "tls": ("TLS", faust.SSLCredentials(context), {}),
        "mutual": ("MUTUAL", faust.SSLCredentials(context), certificate),
        "scram": ("SASL", scram, {}),
        "oauth": ("SASL", faust.auth.OAuthCredentials(oauth_cb=TokenProvider(), ssl_context=context), {}),
    }[authentication]

    async def connect():
        app = faust.App(
            "shop", broker=f"kafka://{secured_cluster.get_address(listener)}", broker_credentials=credentials
        )
        async with AdminClient(streamrcf.attach(app, security=extra_security).settings) as admin:
            return admin.broker_count

    assert asyncio.run(connect()) == 1


def test_producer_only_app_creates_the_input_topic_and_starts_no_worker(kafka, tmp_path):
    app_id = make_unique_name("shop")
    topic = f"{app_id}-streamrcf-input"

    async def send():
        app = faust.App(app_id, broker=f"kafka://{kafka.brokers}", web_enabled=False, datadir=tmp_path)
        app.producer_only = True
        anomalies = streamrcf.attach(app)
        async with app:
            await anomalies.send("a", Decimal("1.5"), 60, labels={"host": "x", "shop": 17, "zone": None})
            await anomalies.send("b", {"cpu": np.float32(2)}, 120)

    asyncio.run(send())
    assert sorted((json.loads(record.value()) for record in kafka.read_records(topic)), key=str) == [
        {"series": 'a{host="x",shop="17"}', "timestamp": 60, "value": 1.5},
        {"series": "b", "timestamp": 120, "value": {"cpu": 2}},
    ]
    assert {name: count for name, count in kafka.get_partition_counts().items() if name.startswith(app_id)} == {
        topic: 3
    }


def test_input_format_applies_only_to_user_topics(tmp_path):
    config = tmp_path / "streamrcf.toml"
    config.write_text('topic = "metrics"\n[input]\nformat = "influx_line"')
    settings = streamrcf.attach(faust.App("shop"), config).settings
    formats = {topic: settings.input.get_topic_settings(topic).format for topic in settings.topic}
    assert formats == {"shop-streamrcf-input": "plain_json", "metrics": "influx_line"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"app_id": "shop"}, "must differ"), ({"brokers": "a:1"}, "no brokers"), ({"topik": "a"}, "unknown setting")],
)
def test_invalid_settings_raise_in_attach(keywords, message):
    with pytest.raises(StreamrcfError, match=message):
        streamrcf.attach(faust.App("shop"), **keywords)
