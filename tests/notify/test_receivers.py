import time
from datetime import datetime

import pytest

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.notify.notifier import RECEIVER_CLASSES
from streamrcf.series_names import format_series_name
from tests.support.output_records import build_alert
from tests.support.receivers import SECRET, MockReceiver, deliver_groups, script_responses


def test_webhook_gets_unchanged_records_and_headers(mock):
    alerts = [build_alert('a"%s\\'), build_alert("ü")]
    deliver_groups("webhook", f"{mock.url}?key=a%2Fb", alerts, headers={"Authorization": f"Bearer {SECRET}\n"})
    [request] = mock.requests
    assert request.body == {"version": 1, "alerts": alerts}
    assert request.path == f"/hooks/{SECRET}?key=a%2Fb"
    assert request.headers["Authorization"] == f"Bearer {SECRET}"


def test_failures_are_retried_and_logged_without_secrets(mock, caplog):
    caplog.set_level("DEBUG")
    mock.get_response = script_responses(
        (500, {}), (401, {}), (302, {"Location": mock.url}), (429, {"Retry-After": "1"})
    )
    deliver_groups("slack", mock.url, [build_alert()], headers={"X-Token": SECRET})
    assert [request.status for request in mock.requests] == [500, 401, 302, 429, 200]
    assert mock.requests[-1].time - mock.requests[-2].time >= 1
    assert "Receiver slack: HTTP 401; retrying" in caplog.text
    assert SECRET not in caplog.text


def test_connection_error_is_logged_without_the_url(caplog):
    with MockReceiver() as stopped:
        pass
    with pytest.raises(TimeoutError):
        deliver_groups("webhook", stopped.url.replace("//", f"//user:{SECRET}@"), [build_alert()], timeout_s=0.4)
    assert "Receiver webhook: Connection refused" in caplog.text
    assert SECRET not in caplog.text


def test_small_body_limit_loses_nothing(mock):
    mock.get_response = lambda body: (413 if len(body["alerts"]) > 10 else 200, {})
    alerts = [build_alert(f"s{number}") for number in range(100)]
    deliver_groups("webhook", mock.url, alerts)
    assert mock.alerts == alerts


def test_refused_alert_is_dropped_and_others_are_delivered(mock, caplog):
    alerts = [build_alert(f"s{number}") for number in range(100)]
    mock.get_response = lambda body: (400 if alerts[37] in body["alerts"] else 200, {})
    assert deliver_groups("webhook", mock.url, alerts) == []
    assert mock.alerts == alerts[:37] + alerts[38:]
    assert caplog.text.count("it is dropped: HTTP 400") == 1


@pytest.mark.parametrize("kind", RECEIVER_CLASSES)
def test_receiver_that_accepts_nothing_keeps_all_and_logs_its_reply(mock, kind, caplog):
    mock.get_response = lambda body: (400, {})
    mock.reply = b"Client sent an HTTP request to an HTTPS server."
    assert deliver_groups(kind, mock.url, [build_alert("a"), build_alert("b"), build_alert("c")]) == ["a", "b", "c"]
    assert "HTTP request to an HTTPS server" in caplog.text


@pytest.mark.parametrize("kind", ["alertmanager", "slack", "teams", "webhook"])
def test_alerts_refused_after_the_last_accepted_request_stay_pending(mock, kind):
    mock.get_response = script_responses((413, {}), (200, {}), *[(400, {})] * 10)
    assert deliver_groups(kind, mock.url, list(map(build_alert, "abcd"))) == ["c", "d"]


def test_kept_alert_is_dropped_after_a_later_one_is_accepted(mock):
    mock.get_response = lambda body: (400 if "refused" in body["text"] else 200, {})
    groups = [build_alert("first"), build_alert("refused", severity=0.1)], [build_alert("later")]
    assert deliver_groups("slack", mock.url, *groups) == []
    assert [body["text"].split(" · ")[1] for body in mock.accepted] == ["first", "later"]


def test_alert_refused_before_the_receiver_recovered_is_retried(mock):
    mock.get_response = script_responses((400, {}), (400, {}))
    assert deliver_groups("webhook", mock.url, [build_alert("a"), build_alert("b")]) == []
    assert sorted(delivered["series"] for delivered in mock.alerts) == ["a", "b"]


def test_secrets_echoed_in_a_reply_are_redacted(mock, caplog):
    mock.get_response = lambda body: (400, {})
    mock.reply = f"no route %2Fhooks%2F{SECRET}?key=abc for Bearer t0k3nvalue".encode()
    deliver_groups("webhook", f"{mock.url}?key=abc", [build_alert()], headers={"Authorization": "Bearer t0k3nvalue"})
    assert "no route" in caplog.text
    assert not any(secret in caplog.text for secret in (*SECRET.split("-"), "abc", "t0k3nvalue"))


def test_slack_escapes_names(mock):
    name = "<!channel> & *b*\n<http://localhost|x>"
    deliver_groups("slack", mock.url, [build_alert(name, summary="<@U1>")], dashboard_url="http://localhost:8470")
    [body] = mock.accepted
    text, link = body["text"].rsplit(" ", 1)
    assert text.endswith("· &lt;!channel&gt; &amp; *b* &lt;http://localhost|x&gt; · &lt;@U1&gt;")
    assert link.startswith("<http://localhost:8470/#series=%3C%21channel%3E+%26")
    assert body["mrkdwn"] is False


def test_slack_lists_the_most_severe_incidents_and_counts_the_rest(mock):
    deliver_groups("slack", mock.url, [build_alert(f"s{number}", severity=number / 5000) for number in range(5000)])
    [body] = mock.accepted
    lines = body["text"].splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("streamrcf: 5,000 firing, 0 resolved", 12, "… and 4,990 more")
    assert "· s4999 ·" in lines[1]


def test_slack_distinguishes_the_stages_of_an_incident(mock):
    brief = [build_alert("brief"), build_alert("brief", "resolved")]
    deliver_groups(
        "slack",
        mock.url,
        [build_alert(severity=0.5)],
        [build_alert(severity=0.9)],
        [build_alert(status="resolved")],
        brief,
    )
    states = [body["text"].split(" at ")[0] for body in mock.accepted]
    assert states == ["🟠 Firing", "🔴 Worse", "🟢 Resolved", "🟢 Fired and resolved"]


def test_series_labels_cannot_override_alertmanager_labels(mock):
    name = format_series_name("cpu", {"severity": "none", "k8s.pod": "a", "__name__": "b"})
    deliver_groups("alertmanager", f"{mock.url}/", [build_alert(name)])
    [request] = mock.requests
    assert request.path == f"/hooks/{SECRET}/api/v2/alerts"
    expected = {"severity": "critical", "exported_severity": "none", "k8s_pod": "a", "label___name__": "b"}
    assert expected.items() <= request.body[0]["labels"].items()


def test_alertmanager_gets_an_incident_that_ended_before_delivery(mock):
    deliver_groups("alertmanager", mock.url, [build_alert(), build_alert(status="resolved")])
    [[sent]] = mock.accepted
    assert datetime.fromisoformat(sent["endsAt"]).timestamp() > time.time() + 30
    assert sent["annotations"] == {"summary": "3.1x the usual", "score": "0.80", "resolution": "back to normal"}


@pytest.mark.parametrize(
    "receiver",
    [
        {"url": f"localhost/{SECRET}"},
        {"url": "http://localhost", "headers": {"Authorization": f"{SECRET}\r\nX: y"}},
        {"url": f"http://user:{SECRET}@localhost", "headers": {"Authorization": SECRET}},
        {"url": "http://localhost", "routing_key": SECRET},
        {"type": "pagerduty", "url": f"http://localhost/{SECRET}"},
    ],
)
def test_invalid_receiver_error_omits_the_secret(receiver):
    with pytest.raises(StreamrcfError, match=r"bad setting notify\.receivers\.webhook") as refusal:
        load_settings(notify={"receivers": {"webhook": receiver}})
    assert SECRET not in str(refusal.value)
