"""The Schema Registry: outages, credentials and TLS."""

import json
import ssl
import traceback
from base64 import b64encode

import pytest
import trustme
from tenacity import Retrying, retry_if_exception_type, stop_after_delay

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.decode_errors import RegistryUnavailableError
from tests.support.decoding import (
    build_avro_schema,
    build_record,
    create_decoder,
    encode_avro,
    get_causes,
    get_named_values,
    read_sample,
)
from tests.support.mock_registry import MockRegistry

VALID_RECORD = build_record(read_sample("avro-millis.bin"))
UNKNOWN_ID_RECORD = build_record(read_sample("bad-avro-unknown-id.bin"))
SECRET = "s3cret"


def create_avro_decoder(url, **settings):
    return create_decoder("confluent_avro", registry={"url": url, **settings})


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        *(((status, b"{}"), f"HTTP {status}") for status in (408, 429, 500, 503)),
        *(((status, SECRET.encode()), "check the credentials") for status in (401, 403)),
        ((404, b"<html>Not found</html>"), "check input.registry.url"),
        ((404, b'{"error_code": 404}'), "check input.registry.url"),
        ((200, b"<html>Please log in</html>"), "check input.registry.url"),
    ],
)
def test_outage_rejects_nothing_and_retry_decodes_all(registry, failure, message):
    decoder = create_avro_decoder(registry.url, username="u", password=SECRET, allow_cleartext=True)
    registry.failure = failure
    with pytest.raises(RegistryUnavailableError, match=message) as raised:
        decoder.decode([VALID_RECORD, UNKNOWN_ID_RECORD])
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    registry.failure = None
    decoded = decoder.decode([VALID_RECORD, UNKNOWN_ID_RECORD])
    assert (len(decoded.points), get_causes(decoded)) == (1, ["unknown_schema_id"])


def test_subject_selects_schema_context(registry):
    schema = build_avro_schema(site="Site", in_context="double")
    site = build_avro_schema("Site", city="string")
    registry.register_schema(5, build_avro_schema(in_default_context="double"))
    registry.responses["/schemas/ids/5?subject=metrics-value"] = {
        "subject": ":.eu:metrics-value",
        "schema": json.dumps(schema),
        "references": [{"name": "Site", "subject": "site", "version": 1}],
    }
    registry.responses["/subjects/%3A.eu%3Asite/versions/1"] = {"schema": json.dumps(site)}
    value = encode_avro(5, build_avro_schema(site=site, v="double"), {"site": {"city": "Ulm"}, "v": 2})
    assert get_named_values(create_avro_decoder(registry.url).decode([build_record(value)])) == [("in_context", 2)]


def test_schema_under_another_subject_is_found_by_id(registry):
    registry.responses["/schemas/ids/1?subject=metrics-value"] = {"error_code": 40403}
    assert len(create_avro_decoder(registry.url).decode([VALID_RECORD]).points) == 1


def test_cached_schema_needs_no_registry():
    with MockRegistry() as registry:
        decoder = create_avro_decoder(registry.url)
        decoder.decode([VALID_RECORD])
    assert len(decoder.decode([VALID_RECORD]).points) == 1
    with pytest.raises(RegistryUnavailableError, match="cannot be reached"):
        decoder.decode([UNKNOWN_ID_RECORD])


def test_unresponsive_registry_blocks_only_once(registry, monkeypatch):
    decoder = create_avro_decoder(registry.url)
    registry.is_responsive.clear()
    # A retry that waited for the full timeout would exceed the timeout of the test.
    for timeout_s in 0.5, 3600, 3600:
        monkeypatch.setattr("streamrcf.formats.schema_registry.REQUEST_TIMEOUT_S", timeout_s)
        with pytest.raises(RegistryUnavailableError, match="timed out"):
            decoder.decode([VALID_RECORD])
    registry.is_responsive.set()
    decoded = Retrying(retry=retry_if_exception_type(RegistryUnavailableError), stop=stop_after_delay(60))(
        decoder.decode, [VALID_RECORD]
    )
    assert len(decoded.points) == 1


def test_unknown_id_is_fetched_again_after_ttl(registry, monkeypatch):
    monkeypatch.setattr("streamrcf.formats.readers.avro.FAILED_LOOKUP_TTL_S", 0)
    decoder = create_avro_decoder(registry.url)
    assert get_causes(decoder.decode([UNKNOWN_ID_RECORD])) == ["unknown_schema_id"]
    registry.responses["/schemas/ids/70001"] = registry.responses["/schemas/ids/1"]
    assert len(decoder.decode([UNKNOWN_ID_RECORD]).points) == 1


@pytest.mark.parametrize(
    ("credentials", "header"),
    [
        ({"username": "u", "password": SECRET}, f"Basic {b64encode(b'u:s3cret').decode()}"),
        ({"token": SECRET}, f"Bearer {SECRET}"),
    ],
)
def test_credentials_do_not_follow_redirect(registry, credentials, header):
    with MockRegistry() as redirect_target:
        registry.redirect_url = redirect_target.url
        assert (
            len(create_avro_decoder(registry.url, allow_cleartext=True, **credentials).decode([VALID_RECORD]).points)
            == 1
        )
    assert registry.requests == [("/schemas/ids/1?subject=metrics-value", header)]
    assert redirect_target.requests == [("/schemas/ids/1?subject=metrics-value", None)]


def test_mutual_tls_is_verified(tmp_path):
    certificate_authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_authority.issue_cert("127.0.0.1").configure_cert(context)
    certificate_authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    certificate_authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    certificate_authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(
        cert_file := tmp_path / "client.pem"
    )
    with MockRegistry(context) as registry:
        with pytest.raises(RegistryUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            create_avro_decoder(registry.url, cert_file=cert_file, token=SECRET).decode([VALID_RECORD])
        with pytest.raises(RegistryUnavailableError):
            create_avro_decoder(registry.url, ca_file=ca_file).decode([VALID_RECORD])
        assert not registry.requests
        assert (
            len(create_avro_decoder(registry.url, ca_file=ca_file, cert_file=cert_file).decode([VALID_RECORD]).points)
            == 1
        )
        with pytest.raises(StreamrcfError, match=r"input\.registry\.ca_file"):
            create_avro_decoder(registry.url, ca_file=tmp_path / "absent.pem")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "http://registry", "username": "u", "password": SECRET}, "sent unencrypted"),
        ({"url": "http://registry", "token": SECRET}, "sent unencrypted"),
        ({"url": f"https://u:{SECRET}@registry"}, "their own settings"),
        ({"url": f"https://u:{SECRET}"}, "must be one address"),
        ({"url": "registry:8081"}, "must be one address"),
        ({"url": "https://registry", "token": f"{SECRET}\n"}, "line break"),
        ({"url": "https://registry", "password": SECRET}, "must both be set"),
    ],
)
def test_invalid_settings_are_refused_without_showing_secret(settings, message):
    with pytest.raises(StreamrcfError, match=message) as raised:
        load_settings(input={"registry": settings})
    assert SECRET not in str(raised.value)


def test_secret_from_environment_is_not_shown(monkeypatch):
    monkeypatch.setenv("STREAMRCF_INPUT__REGISTRY__TOKEN", SECRET)
    settings = load_settings(input={"registry": {"url": "https://registry"}})
    assert settings.input.registry.token.get_secret_value() == SECRET
    assert SECRET not in repr(settings) + settings.model_dump_json()
