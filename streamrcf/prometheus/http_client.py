"""HTTP requests to a Prometheus-compatible server, with credentials, retries and a limit on the response size."""

import math
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import NamedTuple, Self

import aiohttp

from streamrcf.config.prometheus import PrometheusServerSettings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.text_values import format_excerpt
from streamrcf.http_retry import RetriableHttpError, create_retry_policy

# The total exceeds the two minutes after which Prometheus aborts a query and says so.
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=150, sock_connect=10)
# A longer Retry-After header is capped, so that one wrong response cannot stop a command for hours.
_MAX_RETRY_AFTER_S = 120
_DEFAULT_MAX_RESPONSE_BYTES = 16 << 20
_MAX_QUOTED_LENGTH = 300
# Prometheus answers 503 both while it starts and when a query is too slow. The second has this in its body.
_QUERY_TIMEOUT_MARKER = b'"errorType":"timeout"'


class HttpReply(NamedTuple):
    status: int
    body: bytes


class ResponseTooLargeError(StreamrcfError):
    """The response exceeds a limit of this client or of the server. A request for less data can succeed."""


class PrometheusHttpClient:
    """An async context manager for requests to the server of `settings`."""

    def __init__(self, settings: PrometheusServerSettings) -> None:
        assert settings.url
        self.url = settings.url
        self._section_name = settings.section_name
        self._tls_context = settings.create_tls_context()
        self._headers = {"User-Agent": f"streamrcf/{version('streamrcf')}"}
        self._secrets = [secret.get_secret_value() for secret in (settings.password, settings.token) if secret]
        if authorization := settings.build_authorization_header():
            self._headers["Authorization"] = authorization
            self._secrets.insert(0, authorization.partition(" ")[2])
        if settings.tenant:
            self._headers["X-Scope-OrgID"] = settings.tenant

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(headers=self._headers, timeout=_REQUEST_TIMEOUT)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send_request(
        self,
        method: str,
        path: str,
        *,
        data: bytes | Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        retry_timeout_s: float = math.inf,
        max_response_bytes: int = _DEFAULT_MAX_RESPONSE_BYTES,
    ) -> HttpReply:
        """Return the response to a request for `path`. A mapping in `data` is sent as a form.

        Connection errors and the statuses 429 and 5xx are retried for `retry_timeout_s`. After that, and at once for
        a redirect, refused credentials or a failed TLS handshake, StreamrcfError is raised.
        """
        retrying = create_retry_policy(_MAX_RETRY_AFTER_S, retry_timeout_s)
        return await retrying(self._send_once, method, path, data, headers, max_response_bytes)

    def quote_text(self, text: str | bytes) -> str:
        """Return the start of the server's `text` for a message, on one line and without the credentials."""
        redacted = text.decode(errors="replace") if isinstance(text, bytes) else text
        for secret in self._secrets:
            redacted = redacted.replace(secret, "***")
        return format_excerpt(redacted.strip(), _MAX_QUOTED_LENGTH)

    async def _send_once(
        self,
        method: str,
        path: str,
        data: bytes | Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        max_response_bytes: int,
    ) -> HttpReply:
        try:
            # A redirect would turn a POST into a GET, and must not take the secret to another host.
            async with self._session.request(
                method,
                self.url + path,
                data=data,
                headers=headers,
                ssl=self._tls_context or True,
                allow_redirects=False,
            ) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > max_response_bytes:
                        raise ResponseTooLargeError(f"{self.url} sent a response of over {max_response_bytes} bytes")
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL) as error:
            message = f"cannot connect to {self.url}: {self.quote_text(str(error))}; check [{self._section_name}]"
            raise StreamrcfError(message) from None
        except (aiohttp.ClientError, OSError) as error:
            reason = self.quote_text(str(error)) if str(error) else "timed out"
            raise RetriableHttpError(f"{self.url} cannot be reached: {reason}") from None
        reply = HttpReply(response.status, bytes(body))
        self._check_status(reply, response.headers.get("Retry-After", ""))
        return reply

    def _check_status(self, reply: HttpReply, retry_after: str) -> None:
        status, body = reply
        prefix = f"{self.url} answers with HTTP {status}"
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise StreamrcfError(f"{prefix}: check the credentials in [{self._section_name}]")
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            raise StreamrcfError(f"{prefix}, a redirect: give the final address in {self._section_name}.url")
        if status == HTTPStatus.SERVICE_UNAVAILABLE and _QUERY_TIMEOUT_MARKER in body:
            raise ResponseTooLargeError(f"{prefix}: the query timed out")
        if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise RetriableHttpError(f"{prefix}: {self.quote_text(body)}", retry_after)
