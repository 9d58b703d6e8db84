"""The [security] settings as the arguments of an aiokafka connection."""

import logging
import ssl
from typing import NotRequired, TypedDict

from aiokafka.abc import AbstractTokenProvider
from aiokafka.protocol.admin import SaslAuthenticateRequest

from streamrcf.config.security import SecuritySettings
from streamrcf.config.settings import Settings
from streamrcf.kafka.oauth import create_token_provider
from streamrcf.tls import create_tls_context


class ConnectionOptions(TypedDict):
    """Keyword arguments of `aiokafka.conn.create_conn`."""

    client_id: str
    security_protocol: str
    ssl_context: ssl.SSLContext | None
    sasl_mechanism: NotRequired[str]
    sasl_plain_username: NotRequired[str | None]
    sasl_plain_password: NotRequired[str]
    sasl_oauth_token_provider: NotRequired[AbstractTokenProvider]


def build_connection_options(settings: Settings) -> ConnectionOptions:
    """Return the options for `settings.security`. Raise StreamrcfError if a certificate or callback does not load."""
    security = settings.security
    options = ConnectionOptions(
        client_id=settings.app_id,
        security_protocol=("SASL_" if security.sasl else "") + ("SSL" if security.uses_tls else "PLAINTEXT"),
        ssl_context=_create_broker_tls_context(security) if security.uses_tls else None,
    )
    if security.sasl:
        options["sasl_mechanism"] = security.sasl
        if security.password:
            options["sasl_plain_username"] = security.username
            options["sasl_plain_password"] = security.password.get_secret_value()
        else:
            options["sasl_oauth_token_provider"] = create_token_provider(security)
    return options


def _create_broker_tls_context(security: SecuritySettings) -> ssl.SSLContext:
    return create_tls_context(
        "security",
        ca_file=security.ca_file,
        ca_pem=security.ca_pem,
        cert_file=security.cert_file,
        key_file=security.key_file,
        key_password=security.key_password.get_secret_value() if security.key_password else None,
        verify_hostname=security.verify_hostname,
    )


def _is_free_of_credentials(record: logging.LogRecord) -> bool:
    api_keys = (getattr(argument, "API_KEY", None) for argument in record.args or ())
    return SaslAuthenticateRequest.API_KEY not in api_keys


# At debug level aiokafka logs every request, including the one that holds the password or token.
logging.getLogger("aiokafka.conn").addFilter(_is_free_of_credentials)
