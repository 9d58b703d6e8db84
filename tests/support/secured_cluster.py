"""A broker with ACLs enabled and one listener per security protocol, and an OAuth token endpoint for it."""

import base64
import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from tests.support.kafka_cluster import KafkaCluster
from tests.support.waiting import wait_until

PASSWORD = "open-sesame-4711"
# The lifetime of a token with the scope `brief`. The broker closes a connection whose token has expired.
SHORT_TOKEN_LIFETIME_S = 6
_TOKEN_LIFETIME_S = 600
# The minimum that Kafka accepts.
_SCRAM_ITERATIONS = 4096
_LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
_SECURITY_PACKAGE = "org.apache.kafka.common.security"
_PLAIN_JAAS_CONFIG = (
    f'{_SECURITY_PACKAGE}.plain.PlainLoginModule required user_admin="{PASSWORD}" user_limited="{PASSWORD}";'
)
_SCRAM_JAAS_CONFIG = f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;"
_OAUTH_JAAS_CONFIG = (
    f"{_SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required "
    'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
)
_PROPERTIES = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS;User:admin",
    "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]+).*/$1/,DEFAULT",
    "ssl.keystore.type": "PEM",
    "ssl.keystore.location": "broker.pem",
    "ssl.truststore.type": "PEM",
    "ssl.truststore.location": "ca.pem",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.mutual.ssl.client.auth": "required",
    "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.plain.sasl.jaas.config": _PLAIN_JAAS_CONFIG,
    "listener.name.sasl.scram-sha-256.sasl.jaas.config": _SCRAM_JAAS_CONFIG,
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": _SCRAM_JAAS_CONFIG,
    "listener.name.sasl.oauthbearer.sasl.jaas.config": _OAUTH_JAAS_CONFIG,
    "listener.name.clear.plain.sasl.jaas.config": _PLAIN_JAAS_CONFIG,
    "connection.failed.authentication.delay.ms": 0,
}


def create_token(scope="kafka", lifetime_s=_TOKEN_LIFETIME_S):
    """Return an unsigned JSON web token, which Kafka's built-in validator checks for expiry and scope."""
    now = time.time()
    parts = {"alg": "none"}, {"sub": "admin", "scope": scope.split(), "iat": now - 1, "exp": now + lifetime_s}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def read_documented_acls(settings):
    """Return the (resource type, name, operation) grants in the table of docs/security.md, for `settings`."""
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    return [
        (kind, name.replace("INPUT", settings.topic[0]).replace("ID", settings.app_id), operation)
        for kind, names, operations in re.findall(r"^\| (Topic|Group) \| (`.*`) \| (.*) \|$", page, re.MULTILINE)
        for name in re.findall("`(.*?)`", names)
        for operation in operations.replace("DescribeConfigs", "Describe_Configs").split(", ")
    ]


class SecuredCluster(KafkaCluster):
    """User `admin` is a superuser; user `limited` has the ACLs of set_grants(). Both authenticate with PASSWORD."""

    def __init__(self):
        super().__init__(_PROPERTIES, listeners=_LISTENERS)
        trusted_ca = trustme.CA()
        untrusted_ca = trustme.CA()
        self.ca_file = self._write_file("ca.pem", trusted_ca.cert_pem.bytes())
        self.other_ca_file = self._write_file("other-ca.pem", untrusted_ca.cert_pem.bytes())
        server = trusted_ca.issue_cert("127.0.0.1")
        self._write_file(
            "broker.pem", _serialize_key(server, serialization.NoEncryption()) + server.cert_chain_pems[0].bytes()
        )
        client = trusted_ca.issue_cert("admin.test", common_name="admin")
        self.cert_file = self._write_file("client.pem", client.cert_chain_pems[0].bytes())
        self.key_file = self._write_file(
            "client.key", _serialize_key(client, serialization.BestAvailableEncryption(PASSWORD.encode()))
        )
        untrusted_client = untrusted_ca.issue_cert("admin.test", common_name="admin")
        self.other_cert_file = self._write_file(
            "untrusted_client.pem", untrusted_client.private_key_and_cert_chain_pem.bytes()
        )
        self._token_server = _create_token_server(server)
        self.token_url = f"https://127.0.0.1:{self._token_server.server_port}/token"

    def __enter__(self):
        super().__enter__()
        threading.Thread(target=self._token_server.serve_forever, daemon=True).start()
        with self.open_admin_client() as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                credential = UserScramCredentialUpsertion(
                    "admin", ScramCredentialInfo(mechanism, _SCRAM_ITERATIONS), PASSWORD.encode()
                )
                admin.alter_user_scram_credentials([credential])["admin"].result()
        return self

    def __exit__(self, *_):
        self._token_server.shutdown()
        self._token_server.server_close()
        super().__exit__()

    def get_address(self, listener):
        return f"127.0.0.1:{self.nodes[1].ports[listener]}"

    def get_authentication_methods(self):
        """Return a listener name and valid [security] settings for each authentication method, by method name."""
        trust = {"ca_file": self.ca_file}
        password = {"username": "admin", "password": PASSWORD}
        certificate = {"cert_file": self.cert_file, "key_file": self.key_file, "key_password": PASSWORD}
        client = {"oauth_client_id": "admin", "oauth_client_secret": PASSWORD, "oauth_scope": "kafka"}
        oauth = {"sasl": "OAUTHBEARER", **trust}
        return {
            "tls": ("TLS", trust),
            "mutual": ("MUTUAL", trust | certificate),
            "plain": ("SASL", {"sasl": "PLAIN", **trust, **password}),
            "scram-256": ("SASL", {"sasl": "SCRAM-SHA-256", **trust, **password}),
            "scram-512": ("SASL", {"sasl": "SCRAM-SHA-512", **trust, **password}),
            "oauth": ("SASL", {**oauth, "oauth_token_url": self.token_url, **client}),
            "callback": ("SASL", {**oauth, "oauth_callback": f"{__name__}:create_token"}),
            "clear": ("CLEAR", {"sasl": "PLAIN", "tls": False, **password}),
        }

    def set_grants(self, grants):
        """Replace the ACLs of user `limited` with `grants`, each a (resource type, name, operation)."""
        acls = [
            AclBinding(kind, name, "literal", "User:limited", "*", operation, "allow")
            for kind, name, operation in grants
        ]
        all_acls = AclBindingFilter("any", None, "any", None, None, "any", "any")
        with self.open_admin_client() as admin:
            admin.delete_acls([all_acls])[all_acls].result()
            for created in admin.create_acls(acls).values():
                created.result()
            wait_until(lambda: set(acls) == set(admin.describe_acls(all_acls).result()))

    def _write_file(self, name, content):
        (self.directory / name).write_bytes(content)
        return str(self.directory / name)


def _serialize_key(certificate, encryption):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


class _TokenRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        expected_authorization = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
        is_authenticated = self.headers["Authorization"] == expected_authorization
        is_granted = is_authenticated and form["grant_type"] == ["client_credentials"]
        (scope,) = form["scope"]
        lifetime_s = SHORT_TOKEN_LIFETIME_S if "brief" in scope else _TOKEN_LIFETIME_S
        grant = {"access_token": create_token(scope, lifetime_s), "expires_in": lifetime_s}
        body = json.dumps(grant if is_granted else {"error": "invalid_client"}).encode()
        self.send_response(200 if is_granted else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _create_token_server(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _TokenRequestHandler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return server
