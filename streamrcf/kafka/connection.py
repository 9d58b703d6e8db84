"""Opens a connection to a broker, or raises an error that names the cause and the setting to check."""

import asyncio
import os
import socket
import ssl

from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError

from streamrcf.errors import StreamrcfError
from streamrcf.kafka.client_options import ConnectionOptions
from streamrcf.kafka.metadata import BrokerAddress, TopicMetadataRequest
from streamrcf.kafka.oauth import TokenUnavailableError

# For TCP, TLS, authentication and the first request together.
CONNECT_TIMEOUT_S = 10
# Above every timeout that ClusterClient applies itself.
_LIBRARY_REQUEST_TIMEOUT_MS = 600_000


async def open_connection(address: BrokerAddress, options: ConnectionOptions) -> AIOKafkaConnection:
    """Return an authenticated connection on which the broker has answered a request."""
    connection = None
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            connection = await create_conn(*address, request_timeout_ms=_LIBRARY_REQUEST_TIMEOUT_MS, **options)
            # Missing authentication or a rejected token shows only at the first real request: the broker closes
            # the connection, or sends an empty response.
            if not (await connection.send(TopicMetadataRequest())).brokers:
                raise KafkaConnectionError
    except BaseException as error:
        if connection:
            connection.close()
        if isinstance(error, NotImplementedError):
            raise StreamrcfError(
                f"Kafka at {address} supports neither Metadata version 8 nor 10; upgrade it to Kafka 2.8 or later"
            ) from None
        if isinstance(error, OSError | KafkaError):
            cause = _diagnose_failure(error, options, is_handshake_complete=connection is not None)
            raise KafkaConnectionError(f"cannot connect to Kafka at {address}: {cause}") from None
        raise
    return connection


def _diagnose_failure(error: Exception, options: ConnectionOptions, *, is_handshake_complete: bool) -> str:
    """Return the likely cause of `error`. After a complete handshake, the address and TLS are known to be right."""
    mechanism = options.get("sasl_mechanism")
    match error:
        case TokenUnavailableError():
            return str(error.args[0])
        case socket.gaierror():
            return "the host name is unknown; check the brokers setting"
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message}); check security.ca_file and the host name"
        case SaslAuthenticationFailed():
            return f"{mechanism} authentication failed; check the credentials in [security]"
        case UnsupportedSaslMechanismError():
            return f"it does not offer {mechanism} on this port; check security.sasl"
        case KafkaError() if not isinstance(error, KafkaConnectionError):
            return f"it does not accept SASL on this port ({type(error).__name__}); check the port and security.sasl"
        case TimeoutError():
            return f"no response in {CONNECT_TIMEOUT_S} s; check the brokers setting and the firewall"
        case ssl.SSLError() | ConnectionResetError() if options["ssl_context"]:
            return "the TLS handshake failed; check that this port has TLS (else set security.tls = false)"
        case OSError():
            return f"{os.strerror(error.errno) if error.errno else error}; check the brokers setting"
    if is_handshake_complete and mechanism == "OAUTHBEARER":
        return "it rejected the token; check its issuer, audience and scope"
    if is_handshake_complete:
        return "it is not ready for clients" if mechanism else "it requires authentication; set security.sasl"
    if options["ssl_context"]:
        return "it disconnected after the TLS handshake; it may require another client certificate (security.cert_file)"
    return "it closed the connection; if this port has TLS, set security.tls = true"
