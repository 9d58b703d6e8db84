"""Tokens for SASL OAUTHBEARER. aiokafka requests one for each new connection, on any thread's event loop."""

import asyncio
import base64
import inspect
import math
import pkgutil
import time
from http import HTTPStatus
from urllib.parse import quote_plus

import aiohttp
import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from streamrcf.config.security import SecuritySettings
from streamrcf.errors import StreamrcfError
from streamrcf.tls import create_tls_context

# Below the connect timeout of a broker, so that the error names the token endpoint.
_TOKEN_REQUEST_TIMEOUT_S = 8
# A broker closes a connection when its token expires, so a new connection should not start with an old token.
_RENEWAL_LIFETIME_FRACTION = 0.5


class TokenUnavailableError(KafkaConnectionError):
    """No token could be obtained. It is a connection error, so that running clients retry during an outage."""


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, security: SecuritySettings) -> None:
        self._security = security

    def extensions(self) -> dict[str, str]:
        return self._security.oauth_extensions


class EndpointTokenProvider(_TokenProvider):
    """Obtains tokens with OAuth's client-credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, security: SecuritySettings) -> None:
        super().__init__(security)
        # A token endpoint may have a public certificate, or one from the cluster's own CA.
        self._tls_context = create_tls_context(
            "security", ca_file=security.ca_file, ca_pem=security.ca_pem, always_trust_system_cas=True
        )
        self._access_token = ""
        self._renewal_time = -math.inf

    async def token(self) -> str:
        now = time.monotonic()
        if now >= self._renewal_time:
            response = await self._request_token()
            self._access_token = response.access_token
            self._renewal_time = now + response.expires_in * _RENEWAL_LIFETIME_FRACTION
        return self._access_token

    async def _request_token(self) -> _TokenResponse:
        security = self._security
        url = security.oauth_token_url
        assert url and security.oauth_client_id and security.oauth_client_secret
        client_secret = security.oauth_client_secret.get_secret_value()
        credentials = f"{quote_plus(security.oauth_client_id)}:{quote_plus(client_secret)}"
        headers = {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
        form = {"grant_type": "client_credentials"} | ({"scope": security.oauth_scope} if security.oauth_scope else {})
        timeout = aiohttp.ClientTimeout(_TOKEN_REQUEST_TIMEOUT_S)
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=timeout) as session,
                session.post(str(url), data=form, ssl=self._tls_context, allow_redirects=False) as response,
            ):
                if response.status == HTTPStatus.OK:
                    return msgspec.json.decode(await response.read(), type=_TokenResponse, strict=False)
                reason = f"HTTP {response.status}; check oauth_client_id, oauth_client_secret and oauth_scope"
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            reason = str(error) or f"no response in {_TOKEN_REQUEST_TIMEOUT_S} s"
        raise TokenUnavailableError(f"the token endpoint at {url.host} returned no token: {reason}")


class CallbackTokenProvider(_TokenProvider):
    """Calls `security.oauth_callback`, which may be async.

    The callback returns the token, or a tuple that starts with it, as the AWS MSK signer does.
    """

    def __init__(self, security: SecuritySettings) -> None:
        super().__init__(security)
        callback = security.oauth_callback
        try:
            self._callback = callback if callable(callback) else pkgutil.resolve_name(str(callback))
        except (ImportError, AttributeError, ValueError) as error:
            raise StreamrcfError(f"cannot load security.oauth_callback: {error}") from None

    async def token(self) -> str:
        try:
            result = await asyncio.to_thread(self._callback, *self._security.oauth_callback_args)
            if inspect.isawaitable(result):
                result = await result
        except Exception as error:
            raise TokenUnavailableError(f"security.oauth_callback failed: {type(error).__name__}: {error}") from None
        token = result[0] if isinstance(result, tuple) else result
        if not isinstance(token, str):
            raise TokenUnavailableError(f"security.oauth_callback returned {type(token).__name__}, not a token string")
        return token


def create_token_provider(security: SecuritySettings) -> AbstractTokenProvider:
    """Return the provider for the token source that `security` names."""
    return CallbackTokenProvider(security) if security.oauth_callback else EndpointTokenProvider(security)
