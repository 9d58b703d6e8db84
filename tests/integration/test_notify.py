"""streamrcf notify and streamrcf tail as commands, on real Kafka and a real Alertmanager."""

import asyncio
import time

import orjson
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from streamrcf.series_names import format_series_name
from tests.support.alert_consumers import AlertConsumers
from tests.support.output_records import build_alert, encode_keyed_records
from tests.support.page_records import build_page
from tests.support.receivers import ROUTING_KEY, SECRET, MockReceiver, RealAlertmanager
from tests.support.waiting import wait_until

FAST_SETTINGS = {"STREAMRCF_NOTIFY__GROUP_WAIT": "PT0.2S", "STREAMRCF_NOTIFY__RESEND_EVERY": "PT1S"}


class NotifyApplication(AlertConsumers):
    """The tests of the mechanism that pages and alerts share deliver alerts."""

    def create_pages_topic(self):
        self.pages_topic = self.kafka.create_topic(f"{self.app_id}-pages", partitions=3)

    def publish_pages(self, *pages):
        records = [{"key": page["page"].encode(), "value": orjson.dumps(page)} for page in pages]
        self.kafka.produce(self.pages_topic, records)

    def count_committed_pages(self, receiver):
        """Return the number of processed page records, or None before the receiver's first commit."""
        offsets = self.kafka.get_committed_offsets(f"{self.app_id}-notify-{receiver}", self.pages_topic).values()
        return sum(offsets) if offsets and min(offsets) >= 0 else None

    def start_notify(self, environment=FAST_SETTINGS, **urls):
        """Start notify, and wait for the offset commit with which each receiver starts."""
        flags = [f"--{kind}={url}" for kind, url in urls.items()]
        process = self.start_command("notify", "--deliver=alerts", *flags, environment=environment)
        wait_until(lambda: all(len(self.get_committed_offsets(receiver)) == 3 for receiver in urls))
        return process

    def get_committed_offsets(self, receiver):
        offsets = self.kafka.get_committed_offsets(f"{self.app_id}-notify-{receiver}", self.alerts_topic)
        return [offset for offset in offsets.values() if offset >= 0]

    def count_committed_records(self, receiver):
        return sum(self.get_committed_offsets(receiver))

    def commit_first_partition(self, receiver, offset, metadata):
        """Use aiokafka, since librdkafka's Python binding appends a NUL byte to `metadata`."""
        partition = TopicPartition(self.alerts_topic, 0)

        async def commit_offset():
            group_id = f"{self.app_id}-notify-{receiver}"
            async with AIOKafkaConsumer(
                bootstrap_servers=self.kafka.brokers, group_id=group_id, enable_auto_commit=False
            ) as consumer:
                consumer.assign([partition])
                await consumer.commit({partition: (offset, metadata)})

        asyncio.run(commit_offset())


@pytest.fixture
def app(kafka, tmp_path):
    with NotifyApplication(kafka, tmp_path) as app:
        yield app
    assert SECRET not in app.log_path.read_text()


@pytest.fixture
def webhook():
    with MockReceiver() as server:
        yield server


@pytest.fixture
def pager():
    with MockReceiver() as server:
        yield server


@pytest.fixture
def alertmanager(tmp_path, pager):
    with RealAlertmanager(tmp_path, pager) as server:
        yield server


def list_statuses(alerts):
    return sorted((alert["series"], alert["status"]) for alert in alerts)


def test_alertmanager_incident_survives_restarts_of_either_side(app, alertmanager, pager):
    def get_severities():
        return [active["labels"]["severity"] for active in alertmanager.get_active_alerts()]

    name = format_series_name("cpu", {"host": 'a"\n<b>', "k8s.pod": "ü", "": "x", "empty": ""})
    notify = app.start_notify(alertmanager=alertmanager.url)
    app.publish_alerts(build_alert(name, severity=0.5, age=-600))
    [paged] = wait_until(lambda: pager.alerts)
    assert (paged["status"], paged["labels"]["series"], paged["labels"]["host"]) == ("firing", name, 'a"\n<b>')
    assert paged["annotations"]["summary"] == "3.1x the usual"

    app.publish_alerts(build_alert(name, severity=0.9))
    wait_until(lambda: get_severities() == ["critical"])

    notify.kill()
    alertmanager.stop()
    app.start_notify(alertmanager=alertmanager.url)
    app.wait_for_log("Connection refused")
    alertmanager.start()
    wait_until(lambda: get_severities() == ["critical"])
    [first] = alertmanager.get_active_alerts()
    wait_until(lambda: alertmanager.get_active_alerts()[0]["endsAt"] > first["endsAt"], description="a resend")

    app.publish_alerts(build_alert(name, "resolved"))
    wait_until(lambda: pager.alerts[-1]["annotations"].get("resolution") == "back to normal")
    assert (pager.alerts[-1]["status"], alertmanager.get_active_alerts()) == ("resolved", [])


def test_alert_storm_is_grouped_into_few_messages(app, alertmanager, pager, webhook):
    with MockReceiver() as slack:
        app.start_notify(environment={}, alertmanager=alertmanager.url, slack=slack.url, webhook=webhook.url)
        storm = [build_alert(format_series_name("cpu", {"host": f"h{number}"})) for number in range(5000)]
        app.publish_alerts(*storm)
        wait_until(lambda: app.count_committed_records("slack") == app.count_committed_records("webhook") == 5000)
        wait_until(lambda: any(len(body["alerts"]) == 5000 for body in pager.accepted))
    assert list_statuses(webhook.alerts) == list_statuses(storm)
    assert sum(int(body["text"].split()[1].replace(",", "")) for body in slack.accepted) == 5000
    assert max(len(slack.requests), len(webhook.requests), len(pager.requests)) < 10


def test_restart_repeats_nothing_and_loses_nothing(app, webhook):
    app.commit_first_partition("webhook", 0, "set with another tool")
    notify = app.start_notify(webhook=webhook.url)
    first = build_alert("a")
    app.publish_alerts(first, first)
    wait_until(lambda: app.count_committed_records("webhook") == 2)

    webhook.get_response = lambda body: (503, {})
    app.publish_alerts(build_alert("b"))
    wait_until(lambda: webhook.requests[-1].status == 503)
    notify.kill()
    notify.wait()
    app.publish_alerts(first, build_alert("a", "resolved"), build_alert("c"), build_alert("c", "resolved"))

    webhook.get_response = lambda body: (200, {})
    notify = app.start_notify(webhook=webhook.url)
    wait_until(lambda: app.count_committed_records("webhook") == 7)
    assert list_statuses(webhook.alerts) == [
        ("a", "firing"),
        ("a", "resolved"),
        ("b", "firing"),
        ("c", "firing"),
        ("c", "resolved"),
    ]
    notify.terminate()
    assert notify.wait() == 0


def test_history_is_skipped_and_a_failing_receiver_delays_no_other(app, webhook, pager):
    pager.get_response = lambda body: (500, {})
    app.publish_alerts(build_alert("over"), build_alert("over", "resolved"), build_alert("last week", age=7 * 86400))
    app.kafka.produce(app.alerts_topic, [b"not JSON", b"{}", {"value": None}, b"\xff", b"[" * 100_000])
    app.start_notify(webhook=webhook.url, slack=pager.url)
    app.publish_alerts(
        build_alert("replayed", historical=True),
        build_alert("backfilled", age=86400),
        build_alert("mild", severity=0.2),
    )
    app.publish_alerts(
        build_alert("replayed", "resolved"), build_alert("backfilled", "resolved", age=86000), build_alert("live")
    )
    wait_until(lambda: pager.requests and app.count_committed_records("webhook") == 14)
    assert list_statuses(webhook.alerts) == [("live", "firing")]


def test_alerts_are_not_committed_while_the_receiver_refuses_all(app, webhook):
    webhook.get_response = lambda body: (400, {})
    notify = app.start_notify(webhook=webhook.url)
    app.publish_alerts(build_alert("a"), build_alert("b"))
    wait_until(lambda: len(webhook.requests) > 6)
    notify.kill()
    notify.wait()
    assert app.count_committed_records("webhook") == 0
    webhook.get_response = lambda body: (200, {})
    app.start_notify(webhook=webhook.url)
    wait_until(lambda: app.count_committed_records("webhook") == 2)
    assert list_statuses(webhook.alerts) == [("a", "firing"), ("b", "firing")]


def test_refused_alert_does_not_block_later_alerts(app, webhook):
    webhook.get_response = lambda body: (400 if body["alerts"][0]["series"] == "refused" else 200, {})
    app.start_notify(webhook=webhook.url)
    app.publish_alerts(build_alert("refused"))
    wait_until(lambda: webhook.requests)
    app.publish_alerts(build_alert("accepted"))
    wait_until(lambda: app.count_committed_records("webhook") == 2)
    assert list_statuses(webhook.alerts) == [("accepted", "firing")]


def test_open_incident_of_a_daily_series_is_delivered(app, webhook):
    app.start_notify(webhook=webhook.url)
    app.publish_alerts(build_alert("orders", age=86400))
    wait_until(lambda: app.count_committed_records("webhook") == 1)
    assert list_statuses(webhook.alerts) == [("orders", "firing")]


def test_recreated_topic_is_read_from_its_start(app, webhook):
    app.start_notify(webhook=webhook.url)
    app.publish_alerts(*(build_alert(f"old{number}") for number in range(20)))
    wait_until(lambda: app.count_committed_records("webhook") == 20)
    app.kafka.delete_topic(app.alerts_topic)
    app.kafka.create_topic(app.alerts_topic, partitions=3)
    app.publish_alerts(build_alert("new"))
    wait_until(lambda: webhook.alerts[-1]["series"] == "new")
    assert len(webhook.alerts) == 21


def test_offset_metadata_of_version_1_is_read_and_a_newer_version_refused(app, webhook):
    app.kafka.produce(
        app.alerts_topic,
        [record | {"partition": 0} for record in encode_keyed_records([build_alert(), build_alert(status="resolved")])],
    )
    app.commit_first_partition("webhook", 1, '{"version":3,"added":1}')
    assert app.start_command("notify", "--deliver=alerts", "--webhook", webhook.url).wait(60) == 1
    assert "has format version 3" in app.log_path.read_text()
    app.commit_first_partition("webhook", 1, '{"version":1,"first_start":1767225600.0,"topic_id":""}')
    app.start_notify(webhook=webhook.url)
    assert list_statuses(wait_until(lambda: webhook.alerts)) == [("api.latency", "resolved")]


def test_page_interrupts_once_for_each_level_in_every_receiver(app, alertmanager, pager, webhook):
    def get_active_alerts():
        return [
            (alert["labels"]["severity"], alert["labels"]["series"], alert["annotations"]["incident_count"])
            for alert in alertmanager.get_active_alerts()
        ]

    app.create_pages_topic()
    with MockReceiver() as slack, MockReceiver() as teams, MockReceiver() as pagerduty:
        flags = ["--alertmanager", alertmanager.url, "--slack", slack.url, "--teams", teams.url]
        flags += ["--pagerduty-key", ROUTING_KEY, "--webhook", webhook.url]
        environment = FAST_SETTINGS | {
            "STREAMRCF_NOTIFY__RECEIVERS__PAGERDUTY__URL": pagerduty.url,
            "STREAMRCF_NOTIFY__RECEIVERS__WEBHOOK__DELIVER": "alerts",
        }
        app.start_command("notify", *flags, environment=environment)
        app.publish_alerts(build_alert("a"))
        app.publish_pages(build_page(severity=0.5, suspects=["a"]))
        wait_until(lambda: pager.alerts and slack.accepted and teams.accepted and pagerduty.accepted)

        app.publish_pages(build_page(status="updated", severity=0.6, suspects=["b", "a"]))
        wait_until(lambda: get_active_alerts() == [("warning", "a", "2")])
        wait_until(lambda: all(app.count_committed_pages(name) == 2 for name in ("slack", "teams", "pagerduty")))
        assert [len(receiver.requests) for receiver in (pager, slack, teams, pagerduty)] == [1, 1, 1, 1]

        app.publish_pages(build_page(severity=0.9, suspects=["b", "a"]))
        wait_until(lambda: get_active_alerts() == [("critical", "b", "2")])
        wait_until(lambda: [len(receiver.requests) for receiver in (slack, teams, pagerduty)] == [2, 2, 3])

        app.publish_pages(build_page(status="resolved", severity=0.9, suspects=["b", "a"]))
        wait_until(lambda: [len(receiver.requests) for receiver in (slack, teams, pagerduty)] == [3, 3, 4])
        wait_until(lambda: pager.alerts[-1]["annotations"].get("resolution") == "storage: back to normal")
    assert get_active_alerts() == []
    assert (list_statuses(webhook.alerts), webhook.pages) == ([("a", "firing")], [])
    assert ROUTING_KEY not in app.log_path.read_text()


def test_receiver_with_version_1_offsets_switches_to_pages_and_ends_its_open_incidents(app, alertmanager, webhook):
    def list_active_series():
        return sorted(alert["labels"]["series"] for alert in alertmanager.get_active_alerts())

    def start_notify():
        flags = ["--alertmanager", alertmanager.url, "--webhook", webhook.url]
        return app.start_command("notify", *flags, environment=FAST_SETTINGS)

    def publish_in_first_partition(*alerts):
        app.kafka.produce(app.alerts_topic, [record | {"partition": 0} for record in encode_keyed_records(alerts)])

    publish_in_first_partition(build_alert("delivered"), build_alert("unread"))
    for receiver in ("alertmanager", "webhook"):
        app.commit_first_partition(receiver, 1, '{"version":1,"first_start":1767225600.0,"topic_id":""}')
    notify = start_notify()
    publish_in_first_partition(build_alert("old worker"))
    wait_until(lambda: list_active_series() == ["delivered", "old worker", "unread"])

    app.create_pages_topic()
    wait_until(lambda: app.count_committed_pages("webhook") == app.count_committed_pages("alertmanager") == 0)
    publish_in_first_partition(build_alert("member"))
    app.publish_pages(build_page())
    wait_until(lambda: app.count_committed_pages("webhook") == 1 and app.count_committed_records("webhook") == 4)
    wait_until(lambda: app.count_committed_records("alertmanager") == 4)

    notify.kill()
    notify.wait()
    start_notify()
    publish_in_first_partition(*(build_alert(name, "resolved") for name in ("delivered", "old worker", "member")))
    wait_until(lambda: app.count_committed_records("webhook") == 7)
    wait_until(lambda: list_active_series() == ["storage", "unread"])
    assert len(webhook.pages) == 1
    assert list_statuses(webhook.alerts) == [
        ("delivered", "resolved"),
        ("old worker", "firing"),
        ("old worker", "resolved"),
        ("unread", "firing"),
    ]


def test_tail_prints_pages_in_a_pipe_only_on_request(app):
    def read_printed():
        return [orjson.loads(line) for line in app.output_path.read_text().splitlines()]

    app.create_pages_topic()
    alert = build_alert("cpu")
    pages = [build_page(suspects=["disk", "cpu"]), build_page(status="resolved", suspects=["disk"])]
    app.publish_pages(build_page("other"), *pages)
    app.publish_alerts(alert)
    for flags, expected in ((["--pages"], pages), ([], [alert])):
        tail = app.start_command("tail", "--series", "cpu", *flags)
        wait_until(lambda expected=expected: expected[-1] in read_printed())
        tail.terminate()
        assert (tail.wait(), read_printed()) == (0, expected)


def test_tail_prints_recent_and_live_alerts_once(app):
    def read_printed():
        return [orjson.loads(line) for line in app.output_path.read_text().splitlines()]

    [old] = encode_keyed_records([build_alert("cpu.old")])
    app.kafka.produce(app.alerts_topic, [old | {"timestamp": int(time.time() - 3600) * 1000}])
    recent, resolved = build_alert('cpu.a{host="b"}'), build_alert('cpu.a{host="b"}', "resolved", 0.0)
    app.publish_alerts(recent, build_alert("disk"), build_alert("cpu.mild", severity=0.1))
    tail = app.start_command("tail", "--series", "cpu.*[a-z]", "--min-severity", "0.5")
    wait_until(read_printed)
    app.publish_alerts(recent, build_alert("cpu.mild", "resolved", 0.1), resolved)
    wait_until(lambda: resolved in read_printed())
    tail.terminate()
    assert (tail.wait(), read_printed()) == (0, [recent, resolved])


def test_documented_acls_suffice_and_a_missing_one_is_named(secured_cluster, tmp_path, webhook):
    listener, credentials = secured_cluster.get_authentication_methods()["plain"]
    security = {
        f"STREAMRCF_SECURITY__{key.upper()}": value for key, value in (credentials | {"username": "limited"}).items()
    }
    with NotifyApplication(secured_cluster, tmp_path) as app:
        app.brokers = secured_cluster.get_address(listener)
        grants = {("Topic", app.alerts_topic, "Read"), ("Group", f"{app.app_id}-notify-webhook", "Read")}
        for missing in grants:
            secured_cluster.set_grants(grants - {missing})
            notify = app.start_command("notify", "--deliver=alerts", "--webhook", webhook.url, environment=security)
            assert notify.wait(60) == 1
            assert missing[1] in app.log_path.read_text().splitlines()[-1]
        secured_cluster.set_grants(grants)
        app.publish_alerts(build_alert())
        app.start_notify(FAST_SETTINGS | security, webhook=webhook.url)
        assert list_statuses(wait_until(lambda: webhook.alerts)) == [("api.latency", "firing")]
