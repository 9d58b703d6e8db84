import asyncio
import time
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock

import aiohttp
import orjson
import pytest
from aiokafka import OffsetAndMetadata, TopicPartition

from streamrcf.config.loader import load_settings
from streamrcf.notify.delivery import TopicDelivery
from streamrcf.notify.endpoint import Endpoint
from streamrcf.notify.incident_tracker import INCIDENT_EXPIRY_S
from streamrcf.notify.offset_store import ReceiverOffsetStore
from streamrcf.notify.receivers.pagerduty import PagerDutyReceiver
from streamrcf.series_names import format_series_name
from tests.support.output_records import build_alert
from tests.support.page_records import build_page
from tests.support.receivers import ROUTING_KEY, deliver_groups, script_responses

DATABASE = 'errors{service="db"}'
CHECKOUT = 'latency{service="checkout"}'
DASHBOARD_URL = "http://localhost:8470"


def build_lifecycle():
    """Return groups of one record each: a page fires, spreads, gets worse and resolves."""
    return [
        [build_page(severity=0.5, suspects=[CHECKOUT])],
        [build_page(status="updated", severity=0.6, suspects=[DATABASE, CHECKOUT])],
        [build_page(severity=0.9, suspects=[DATABASE, CHECKOUT])],
        [build_page(status="resolved", severity=0.9, suspects=[DATABASE, CHECKOUT])],
    ]


def get_card_elements(body):
    [attachment] = body["attachments"]
    return attachment["content"]["body"]


def get_card_texts(body):
    return [element["inlines"][0]["text"] for element in get_card_elements(body) if "inlines" in element]


def list_pagerduty_events(mock):
    return [(body["event_action"], body["dedup_key"].split("/")[1]) for body in mock.accepted]


def test_webhook_gets_every_page_record_unchanged(mock):
    groups = build_lifecycle()
    deliver_groups("webhook", mock.url, *groups)
    assert mock.accepted == [{"version": 1, "pages": group} for group in groups]


def test_slack_gets_no_update(mock):
    deliver_groups("slack", mock.url, *build_lifecycle())
    assert [body["text"].split(" at ")[0] for body in mock.accepted] == ["🟠 Firing", "🔴 Worse", "🟢 Resolved"]


def test_slack_lists_the_leading_suspects_as_text(mock):
    page = build_page("<!channel>", suspects=["<@U1>\n*a*", "b", "c", "d"])
    deliver_groups("slack", mock.url, [page], dashboard_url=DASHBOARD_URL)
    headline, *suspects = mock.accepted[0]["text"].splitlines()
    assert f"UTC · &lt;!channel&gt;: errors 25% (usually 0.1%) <{DASHBOARD_URL}/#page={page['page']}&amp;" in headline
    assert [line.split(" · ")[0] for line in suspects] == ["    1. &lt;@U1&gt; *a*", "    2. b", "    3. c"]


def test_teams_gets_a_card_for_each_record_but_updates(mock):
    mock.get_response = lambda body: (202, {})
    deliver_groups("teams", mock.url, *build_lifecycle())
    assert [get_card_texts(body)[0].split(" at ")[0] for body in mock.accepted] == [
        "🟠 Firing",
        "🔴 Worse",
        "🟢 Resolved",
    ]
    [attachment] = mock.accepted[0]["attachments"]
    assert (mock.accepted[0]["type"], attachment["content"]["type"]) == ("message", "AdaptiveCard")
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"


def test_teams_card_has_names_only_in_elements_without_markup(mock):
    name = "[a](http://localhost) {{{DATE(2026-01-01T00:00:00Z)}}"
    deliver_groups("teams", mock.url, [build_page(name)], dashboard_url=DASHBOARD_URL)
    [body] = mock.accepted
    assert [element["type"] for element in get_card_elements(body)] == ["RichTextBlock", "RichTextBlock", "ActionSet"]
    assert all("[a](http://localhost) { { {DATE" in text for text in get_card_texts(body))


@pytest.mark.parametrize("character", ["&", '"', "🔥", "\x01"])
@pytest.mark.parametrize(("receiver_type", "max_bytes"), [("slack", 30_000), ("teams", 13_000), ("pagerduty", 30_000)])
def test_message_size_is_bounded(mock, receiver_type, max_bytes, character):
    text = character * 2000
    pages = [build_page(str(index), suspects=[text] * 10, summary=text) for index in range(12)]
    for suspect in (suspect for page in pages for suspect in page["suspects"]):
        suspect["summary"] = text
    assert deliver_groups(receiver_type, mock.url, pages, dashboard_url=DASHBOARD_URL) == []
    assert len(mock.accepted) == (12 if receiver_type == "pagerduty" else 1)
    assert max(len(orjson.dumps(body)) for body in mock.accepted) <= max_bytes


def test_alertmanager_update_changes_only_annotations(mock):
    deliver_groups("alertmanager", mock.url, *build_lifecycle()[:2])
    [fired], [updated] = mock.accepted
    assert updated["labels"] == fired["labels"]
    assert {"series": CHECKOUT, "service": "checkout", "severity": "warning"}.items() <= fired["labels"].items()
    assert updated["annotations"]["description"].startswith(f"1. {DATABASE} · ")
    assert updated["annotations"]["incident_count"] == "2"


def test_alertmanager_alert_of_the_lower_level_ends_when_the_page_fires_again(mock):
    deliver_groups("alertmanager", mock.url, *build_lifecycle()[:3])
    critical, ended = mock.accepted[-1]
    assert (critical["labels"]["severity"], critical["labels"]["service"]) == ("critical", "db")
    assert ended["labels"] == mock.accepted[0][0]["labels"]
    assert datetime.fromisoformat(ended["endsAt"]).timestamp() <= time.time()


def test_suspect_labels_cannot_override_the_labels_of_a_page(mock):
    page = build_page(suspects=[format_series_name("views", {"page": "/cart", "incident": "x"})])
    deliver_groups("alertmanager", mock.url, [page])
    labels = mock.accepted[0][0]["labels"]
    assert {"page": page["page"], "exported_page": "/cart", "exported_incident": "x"}.items() <= labels.items()
    assert "incident" not in labels


def test_pagerduty_trigger_has_the_required_fields(mock):
    page = build_page(suspects=[DATABASE, CHECKOUT])
    deliver_groups("pagerduty", mock.url, [page], dashboard_url=DASHBOARD_URL)
    [body] = mock.accepted
    assert (body["routing_key"], body["dedup_key"]) == (ROUTING_KEY, f"{page['page']}/high/streamrcf")
    assert {"summary": page["summary"], "source": DATABASE, "severity": "critical"}.items() <= body["payload"].items()
    assert len(body["payload"]["custom_details"]["suspects"]) == 2
    assert body["links"][0]["href"].startswith(f"{DASHBOARD_URL}/#page={page['page']}")


def test_pagerduty_gets_one_alert_for_each_level_and_no_update(mock):
    deliver_groups("pagerduty", mock.url, *build_lifecycle())
    expected = [("trigger", "medium"), ("trigger", "high"), ("resolve", "medium"), ("resolve", "high")]
    assert list_pagerduty_events(mock) == expected


def test_pagerduty_gets_an_incident_that_ended_before_delivery(mock):
    deliver_groups("pagerduty", mock.url, [build_alert(), build_alert(status="resolved")])
    assert list_pagerduty_events(mock) == [("trigger", "high"), ("resolve", "high")]
    assert mock.accepted[0]["payload"]["summary"] == "api.latency: 3.1x the usual"


def test_pagerduty_resolution_waits_for_its_refused_trigger(mock):
    mock.get_response = script_responses((400, {}), (429, {}))
    assert deliver_groups("pagerduty", mock.url, [build_page(), build_page(status="resolved")], []) == []
    assert list_pagerduty_events(mock) == [("trigger", "high"), ("resolve", "high")]


def test_routing_key_reaches_neither_the_log_nor_the_settings_text(mock, caplog):
    mock.get_response = lambda body: (400, {})
    mock.reply = f"Invalid routing key {ROUTING_KEY}".encode()
    assert deliver_groups("pagerduty", mock.url, [build_page()]) == ["storage"]
    assert "Invalid routing key ***" in caplog.text
    settings = load_settings(notify={"receivers": {"pagerduty": {"url": mock.url, "routing_key": ROUTING_KEY}}})
    assert ROUTING_KEY not in f"{caplog.text} {settings!r} {settings.notify.model_dump_json()}"


def test_pagerduty_needs_no_url():
    settings = load_settings(notify={"receivers": {"pagerduty": {"routing_key": ROUTING_KEY}}})
    assert str(settings.notify.receivers["pagerduty"].url.get_secret_value()).endswith("pagerduty.com/v2/enqueue")


def test_expired_page_is_resolved_in_pagerduty(mock):
    settings = load_settings(notify={"receivers": {"pagerduty": {"url": mock.url, "routing_key": ROUTING_KEY}}})
    age_s = INCIDENT_EXPIRY_S + 60
    published_ms = int((time.time() - age_s) * 1000)
    record = SimpleNamespace(partition=0, offset=0, timestamp=published_ms, value=orjson.dumps(build_page(age=age_s)))
    partition = TopicPartition("pages", 0)
    reader = SimpleNamespace(partitions=[partition], topic_id=b"", is_caught_up=True, commit_offsets=AsyncMock())
    offset_store = ReceiverOffsetStore(reader, {partition: OffsetAndMetadata(1, '{"version":2,"first_start":1.0}')})

    async def reread_topic():
        async with aiohttp.ClientSession() as session:
            endpoint = Endpoint("pagerduty", settings.notify.receivers["pagerduty"], session)
            delivery = TopicDelivery(PagerDutyReceiver(endpoint, settings), "pages", reader, offset_store)
            await delivery.process_records([record])

    asyncio.run(reread_topic())
    assert list_pagerduty_events(mock) == [("resolve", "high")]
