import pytest

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.client_options import build_connection_options

CREDENTIALS = {"username": "me", "password": "hunter2"}
OAUTH_CLIENT = {"sasl": "OAUTHBEARER", "oauth_client_id": "me", "oauth_client_secret": "hunter2"}


@pytest.mark.parametrize(
    ("security", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"tls": True}, "SSL"),
        ({"sasl": "plain", **CREDENTIALS}, "SASL_SSL"),
        ({"sasl": "PLAIN", "tls": False, **CREDENTIALS}, "SASL_PLAINTEXT"),
        ({**OAUTH_CLIENT, "oauth_token_url": "https://login.test/token"}, "SASL_SSL"),
    ],
)
def test_sasl_uses_tls_unless_it_is_disabled(security, protocol):
    assert build_connection_options(load_settings(security=security))["security_protocol"] == protocol


@pytest.mark.parametrize(
    ("security", "message"),
    [
        (CREDENTIALS, "username needs sasl"),
        ({"sasl": "PLAIN", "password": "hunter2"}, "PLAIN needs username and password"),
        ({"sasl": "GSSAPI"}, "security.sasl"),
        ({"tls": False, "ca_file": "ca.pem"}, "ca_file needs tls = true"),
        ({"key_password": "hunter2"}, "key_password needs cert_file"),
        ({"pasword": "hunter2"}, "unknown setting: security.pasword"),
        (OAUTH_CLIENT, "OAUTHBEARER needs either"),
        ({**OAUTH_CLIENT, "oauth_token_url": "http://login.test/token"}, "must start with https://"),
        ({**OAUTH_CLIENT, "oauth_token_url": "https://me:hunter2@login.test/token"}, "must not hold credentials"),
    ],
)
def test_invalid_settings_are_rejected_without_revealing_secrets(security, message):
    with pytest.raises(StreamrcfError, match=message) as error_info:
        load_settings(security=security)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize("password", ["0123", "true", "null", '{"a": 1}', " é ,= "])
def test_password_from_environment_is_not_parsed(monkeypatch, password):
    monkeypatch.setenv("STREAMRCF_SECURITY__PASSWORD", password)
    settings = load_settings(security={"sasl": "PLAIN", "username": "me"})
    assert build_connection_options(settings)["sasl_plain_password"] == password


@pytest.mark.parametrize("brokers", ["kafka://a:9092", "a:99999", "a..b:9092", "a:9092,", "me:hunter2@a:9092", ""])
def test_malformed_broker_address_is_rejected(brokers):
    with pytest.raises(StreamrcfError, match=r"^bad setting brokers: each must be HOST:PORT, [^;]*$"):
        load_settings(brokers=brokers)


def test_host_names_and_ip_addresses_are_accepted():
    addresses = ("kafka", "my_kafka.example.:9093", "10.0.0.1:9092", "[::1]:9092")
    assert load_settings(brokers=", ".join(addresses)).brokers == addresses
