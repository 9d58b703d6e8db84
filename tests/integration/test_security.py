import asyncio
import logging
import re

import pytest

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.topic_reader import open_topic_reader
from streamrcf.kafka.topics import TopicNames
from tests.support.kafka_client import make_unique_name
from tests.support.secured_cluster import PASSWORD, read_documented_acls

AUTHENTICATION_METHODS = ("tls", "mutual", "plain", "scram-256", "scram-512", "oauth", "callback", "clear")


def build_settings(secured_cluster, method, listener=None, host="127.0.0.1", **overrides):
    default_listener, security = secured_cluster.get_authentication_methods()[method]
    return load_settings(
        brokers=f"{host}:{secured_cluster.nodes[1].ports[listener or default_listener]}",
        topic=secured_cluster.create_topic(),
        app_id=make_unique_name("app"),
        security=security | overrides,
        worker={"partitions": 1},
    )


def prepare_topics(settings):
    async def run_provisioner():
        async with TopicProvisioner(settings) as provisioner:
            return await provisioner.prepare_topics()

    return asyncio.run(run_provisioner())


def get_error_message(settings):
    with pytest.raises(StreamrcfError) as error_info:
        prepare_topics(settings)
    message = str(error_info.value)
    assert "\n" not in message and PASSWORD not in message
    return message


@pytest.mark.parametrize("method", AUTHENTICATION_METHODS)
def test_authentication_succeeds_without_secrets_in_debug_log(secured_cluster, method, caplog):
    settings = build_settings(secured_cluster, method)
    with caplog.at_level(logging.DEBUG):
        assert prepare_topics(settings) == 1
    assert "Request to" in caplog.text
    # Every token starts with eyJ.
    assert not re.search(f"{PASSWORD}|eyJ", caplog.text + repr(settings) + settings.model_dump_json())


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("tls", {"ca_file": None, "tls": True}, "certificate is not trusted"),
        ("tls", {"host": "localhost"}, "not trusted .Hostname mismatch"),
        ("tls", {"ca_file": None}, "if this port has TLS, set security.tls = true"),
        ("tls", {"ca_file": "absent.pem"}, "cannot load PEM certificates from security.ca_file .absent.pem"),
        ("tls", {"listener": "PLAINTEXT"}, "check that this port has TLS"),
        ("tls", {"listener": "MUTUAL"}, "client certificate"),
        ("tls", {"listener": "SASL"}, "it requires authentication"),
        ("mutual", {"key_password": "wrong"}, "cannot load the client certificate"),
        ("mutual", {"key_password": None}, "cannot load the client certificate"),
        ("plain", {"password": f"not-{PASSWORD}"}, "PLAIN authentication failed"),
        ("plain", {"listener": "TLS"}, "does not accept SASL on this port"),
        ("clear", {"sasl": "SCRAM-SHA-256"}, "does not offer SCRAM-SHA-256"),
        ("clear", {"tls": None}, "check that this port has TLS"),
        ("scram-256", {"password": f"not-{PASSWORD}"}, "SCRAM-SHA-256 authentication failed"),
        ("scram-512", {"username": "nobody"}, "SCRAM-SHA-512 authentication failed"),
        ("oauth", {"oauth_client_secret": f"not-{PASSWORD}"}, "returned no token: HTTP 401"),
        ("oauth", {"oauth_scope": "other"}, "rejected the token"),
        ("callback", {"oauth_callback": "os:absent"}, "cannot load security.oauth_callback"),
        ("callback", {"oauth_callback": "os:getpid"}, "returned int, not a token"),
    ],
)
def test_wrong_setting_is_named_in_one_line(secured_cluster, method, overrides, message):
    assert re.search(message, get_error_message(build_settings(secured_cluster, method, **overrides)))


def test_certificate_of_untrusted_ca_is_rejected_by_both_sides(secured_cluster):
    assert "not trusted" in get_error_message(
        build_settings(secured_cluster, "plain", ca_file=secured_cluster.other_ca_file)
    )
    untrusted_settings = build_settings(secured_cluster, "tls", "MUTUAL", cert_file=secured_cluster.other_cert_file)
    assert "client certificate" in get_error_message(untrusted_settings)


def test_hostname_verification_can_be_disabled(secured_cluster):
    assert prepare_topics(build_settings(secured_cluster, "tls", host="localhost", verify_hostname=False)) == 1


def test_each_missing_documented_acl_is_named(secured_cluster):
    settings = build_settings(secured_cluster, "plain", username="limited")
    prepare_topics(build_settings(secured_cluster, "plain").model_copy(update={"app_id": settings.app_id}))
    grants = read_documented_acls(settings)
    assert len(grants) == 16
    for omitted_grant in grants:
        secured_cluster.set_grants(set(grants) - {omitted_grant})
        _, name, operation = omitted_grant
        message = get_error_message(settings)
        assert name in message
        assert operation.replace("_", "") in message or "no ACL for topic" in message


def test_missing_create_acl_lists_the_topics_to_create(secured_cluster):
    settings = build_settings(secured_cluster, "plain", username="limited")
    names = TopicNames(settings.app_id).all_names
    secured_cluster.set_grants(read_documented_acls(settings))
    message = get_error_message(settings)
    assert "may not create topics" in message
    assert all(name in message for name in names)
    secured_cluster.set_grants([*read_documented_acls(settings), *(("Topic", name, "Create") for name in names)])
    assert prepare_topics(settings) == 1


def test_topic_reader_needs_only_the_read_acl(secured_cluster):
    settings = build_settings(secured_cluster, "plain", username="limited")
    topic = secured_cluster.create_topic(TopicNames(settings.app_id).alerts)
    secured_cluster.produce(topic, [b"an alert"])

    async def read_first_value():
        async with open_topic_reader(settings, topic) as reader:
            await reader.seek_to_time(1)
            return await anext(record.value async for records in reader for record in records)

    secured_cluster.set_grants([("Topic", topic, "Describe")])
    with pytest.raises(StreamrcfError, match=topic):
        asyncio.run(read_first_value())
    secured_cluster.set_grants([("Topic", topic, "Read")])
    assert asyncio.run(read_first_value()) == b"an alert"
