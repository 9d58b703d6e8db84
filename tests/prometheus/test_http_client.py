"""Credentials, retries and limits of requests to a Prometheus-compatible server."""

import asyncio
import gzip
import ssl

import pytest
import tenacity
import trustme

from streamrcf import http_retry
from streamrcf.config.loader import load_settings
from streamrcf.config.prometheus import PrometheusSettings
from streamrcf.errors import StreamrcfError
from streamrcf.prometheus.http_client import PrometheusHttpClient, ResponseTooLargeError
from tests.support.prometheus_server import MockPrometheus

SECRET = "s3cr3t-t0k3n"
SUCCESS = (200, b"ok", {})


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr(http_retry, "_BACKOFF", tenacity.wait_none())


def send_request(server, options=None, **settings):
    async def send():
        async with PrometheusHttpClient(PrometheusSettings(url=server.url, **settings)) as client:
            return await client.send_request("GET", "/path", **options or {})

    return asyncio.run(send())


@pytest.mark.parametrize(
    ("settings", "header", "expected"),
    [
        ({"username": "user", "password": "pass"}, "Authorization", "Basic dXNlcjpwYXNz"),
        ({"token": SECRET}, "Authorization", f"Bearer {SECRET}"),
        ({"tenant": "team-a"}, "X-Scope-OrgID", "team-a"),
    ],
)
def test_credentials_are_sent(settings, header, expected):
    with MockPrometheus(SUCCESS) as server:
        send_request(server, allow_cleartext=True, **settings)
    assert server.requests[0].headers[header] == expected


@pytest.mark.parametrize("section", ["prometheus", "export"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"url": "http://127.0.0.1", "token": SECRET}, "would be sent unencrypted"),
        ({"url": f"https://user:{SECRET}@127.0.0.1"}, "in their own settings"),
        ({"url": "127.0.0.1:9090"}, "such as http://prometheus:9090"),
    ],
)
def test_unsafe_settings_are_refused_without_the_secret(section, values, message):
    with pytest.raises(StreamrcfError, match=message) as error:
        load_settings(**{section: values})
    assert SECRET not in str(error.value)


def test_server_certificate_is_verified(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls_context)
    with MockPrometheus(SUCCESS, tls_context=tls_context) as server:
        with pytest.raises(StreamrcfError, match="certificate verify failed"):
            send_request(server, token=SECRET)
        assert not server.requests
        assert send_request(server, token=SECRET, ca_file=tmp_path / "ca.pem").body == b"ok"


def test_transient_failures_are_retried_and_logged_without_the_secret(caplog):
    truncated_body = (200, b"o", {"Content-Length": "2"})
    with MockPrometheus((503, f"got {SECRET}".encode(), {}), (429, b"", {}), truncated_body, SUCCESS) as server:
        assert send_request(server, token=SECRET, allow_cleartext=True).body == b"ok"
    assert len(server.requests) == 4
    assert "got ***" in caplog.text
    assert SECRET not in caplog.text


def test_retries_end_after_their_timeout():
    with MockPrometheus((502, b"bad gateway", {})) as server, pytest.raises(StreamrcfError, match="HTTP 502"):
        send_request(server, {"retry_timeout_s": 0})


@pytest.mark.parametrize(("status", "message"), [(401, r"credentials in \[prometheus\]"), (307, "a redirect")])
def test_permanent_failure_is_not_retried(status, message):
    response = (status, b"", {"Location": "/elsewhere"})
    with MockPrometheus(response) as server, pytest.raises(StreamrcfError, match=message):
        send_request(server)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "response",
    [
        (200, gzip.compress(bytes(10_000)), {"Content-Encoding": "gzip"}),
        (503, b'{"status":"error","errorType":"timeout","error":"query timed out"}', {}),
    ],
)
def test_oversized_or_slow_query_is_reported_as_too_large(response):
    with MockPrometheus(response) as server, pytest.raises(ResponseTooLargeError):
        send_request(server, {"max_response_bytes": 1000})
