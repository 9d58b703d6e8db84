"""streamrcf dashboard as a command, on real Kafka and in Chromium."""

import http.client
import re
import socket
from urllib.parse import urlsplit

import orjson
import pytest
from playwright.sync_api import expect

from tests.support.alert_consumers import AlertConsumers
from tests.support.application import Application
from tests.support.output_records import build_alert, build_score, encode_keyed_records
from tests.support.page_records import build_page
from tests.support.waiting import wait_until

START_MS = 1_772_445_600_000


class DashboardApplication(AlertConsumers):
    def start_server(self, **environment):
        process = self.start_command("dashboard", "--port", "0", environment=environment)
        self.url = wait_until(lambda: re.search(r"http://\S+", self.log_path.read_text()))[0]
        return process

    def publish_scores(self, scores):
        topic = f"{self.app_id}-scores"
        if topic not in self.kafka.get_partition_counts():
            self.kafka.create_topic(topic, partitions=3)
        self.kafka.produce(topic, [b"no score", *encode_keyed_records(scores)])

    def fetch_path(self, path, **headers):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc)
        try:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@pytest.fixture
def dashboard(kafka, tmp_path):
    with DashboardApplication(kafka, tmp_path) as dashboard:
        yield dashboard


def test_command_shows_the_records_of_all_three_topics(dashboard, kafka, page):
    process = dashboard.start_server()
    page.goto(dashboard.url)
    expect(page.locator("#state")).to_have_text("Waiting for a worker")

    dashboard.publish_scores(build_score("api", START_MS + step * 60_000, 10.0) for step in range(100))
    dashboard.publish_alerts(build_alert("storage"))
    pages_topic = kafka.create_topic(f"{dashboard.app_id}-pages", partitions=3)
    kafka.produce(pages_topic, [b"no page", orjson.dumps(build_page("storage"))])
    expect(page.locator("#detail h2")).to_have_text("storage: errors 25% (usually 0.1%)")
    expect(page.locator("#tabs span")).to_have_text(["1", "1", "2"])

    process.terminate()
    assert process.wait() == 0
    expect(page.locator("#state")).to_have_text("No connection")


def test_mute_and_the_stop_of_a_real_worker_are_shown(dashboard, kafka, tmp_path, page):
    with Application(kafka, tmp_path) as application:
        dashboard.kafka.delete_topic(dashboard.alerts_topic)
        dashboard.app_id = application.app_id
        worker = application.start_worker()
        worker.wait_until_ready()
        assert dashboard.start_command("mute", "disk*", "--for", "2h").wait() == 0
        dashboard.start_server()
        page.goto(dashboard.url)
        expect(page.locator("#mutes")).to_contain_text("disk* until")
        expect(page.locator("#state")).to_have_text("Live")
        worker.stop()
        expect(page.get_by_role("alert")).to_contain_text("No worker is running")


def test_user_without_the_acls_for_pages_and_mutes_sees_the_rest(secured_cluster, tmp_path, page):
    listener, credentials = secured_cluster.get_authentication_methods()["plain"]
    security = credentials | {"username": "limited"}
    with DashboardApplication(secured_cluster, tmp_path) as dashboard:
        dashboard.brokers = secured_cluster.get_address(listener)
        dashboard.publish_scores([build_score("api", START_MS, 10.0)])
        secured_cluster.set_grants([("Topic", f"{dashboard.app_id}-{name}", "Read") for name in ("alerts", "scores")])
        dashboard.start_server(**{f"STREAMRCF_SECURITY__{key.upper()}": value for key, value in security.items()})
        page.goto(f"{dashboard.url}#list=pages&series=api")
        expect(page.locator("#no-rows")).to_contain_text(f"no ACL for topic {dashboard.app_id}-pages")
        expect(page.locator("#mutes")).to_contain_text("lacks an ACL")
        expect(page.locator(".readout strong")).to_have_text("10")
        expect(page.locator("#state")).to_have_text("Live")


def test_server_listens_on_loopback_and_checks_the_host_header(dashboard):
    dashboard.start_server(STREAMRCF_DASHBOARD__ALLOWED_HOSTS='["Charts.example"]')
    assert urlsplit(dashboard.url).hostname == "127.0.0.1"
    for host in ("localhost:8470", "127.0.0.1", "[::1]:80", "charts.EXAMPLE"):
        assert dashboard.fetch_path("/api/overview", Host=host)[0] == 200, host
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:8470"):
        assert dashboard.fetch_path("/api/overview", Host=host)[0] == 403, host
    assert dashboard.fetch_path("/api/overview?series=many")[0] == 400
    assert dashboard.fetch_path("/api/series?from=nan")[0] == 400
    assert orjson.loads(dashboard.fetch_path(f"/api/series?name={'%C3%BC' * 4000}")[1])["time"] == []


def test_port_in_use_is_a_one_line_error(dashboard):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert dashboard.start_command("dashboard", "--port", str(busy.getsockname()[1])).wait() == 1
    [line] = dashboard.log_path.read_text().splitlines()
    assert "address already in use" in line
