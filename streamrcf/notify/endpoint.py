"""HTTP requests to one receiver. Its URL, headers and key are secrets, so errors and replies are sanitized."""

import asyncio
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from http import HTTPStatus
from itertools import chain, islice
from typing import Generic, NamedTuple, TypeVar

import aiohttp
from yarl import URL

from streamrcf.config.notify import ReceiverSettings
from streamrcf.http_retry import RetriableHttpError, create_retry_policy
from streamrcf.notify.redaction import SecretRedactor

log = logging.getLogger(__name__)

# A receiver that needs longer is overloaded, and the request is retried.
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=15)
# Below the 1 MB that nginx and many other proxies accept by default.
_MAX_REQUEST_BYTES = 900_000
# A longer Retry-After header is capped, so that one wrong reply cannot stop delivery for days.
_MAX_RETRY_AFTER_S = 3600
# Enough of a reply to redact a secret that starts within the logged part.
_MAX_REPLY_BYTES = 8192
_MAX_LOGGED_REPLY_LENGTH = 200
_CONTENT_ERROR_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)

_Item = TypeVar("_Item")


class _Refusal(NamedTuple, Generic[_Item]):
    """An item that the receiver refused in a request of its own. `cause` has the status and the redacted reply."""

    item: _Item
    cause: str


class _ContentRefusedError(Exception):
    """The receiver refused a request for its content. The message has the status and the redacted reply."""


class Endpoint:
    """The URL, headers and routing key of the receiver `name`."""

    def __init__(self, name: str, settings: ReceiverSettings, session: aiohttp.ClientSession) -> None:
        self.name = name
        self.url = URL(str(settings.url.get_secret_value()), encoded=True)
        self._session = session
        secret_headers = {key: value.get_secret_value() for key, value in settings.headers.items()}
        self._headers = {"Content-Type": "application/json", **secret_headers}
        self.routing_key = settings.routing_key.get_secret_value() if settings.routing_key else ""
        self._redactor = SecretRedactor(self.url, [*secret_headers.values(), self.routing_key])

    async def post_items(
        self, items: Sequence[_Item], encode_body: Callable[[list[_Item]], bytes], max_batch_size: int = sys.maxsize
    ) -> list[_Item]:
        """Post `items` in order, at most `max_batch_size` in a request. `encode_body` builds each attempt's body.

        An item is dropped only if the receiver refuses it, accepts another one, and refuses it again. Return the items
        refused after the last accepted request: the receiver may be refusing everything, so the caller must keep them.
        """
        early_refusals, final_refusals = await self._post_in_batches(items, encode_body, max_batch_size)
        refused_items = [refusal.item for refusal in early_refusals]
        repeated_refusals = await self._post_in_batches(refused_items, encode_body, max_batch_size)
        for refusal in chain(*repeated_refusals):
            log.error(
                "Receiver %s refuses one notification and accepts others, so it is dropped: %s",
                self.name,
                refusal.cause,
            )
        if final_refusals:
            log.error(
                "Receiver %s refuses %d notifications, which are kept: %s",
                self.name,
                len(final_refusals),
                final_refusals[-1].cause,
            )
        return [refusal.item for refusal in final_refusals]

    async def _post_in_batches(
        self, items: Sequence[_Item], encode_body: Callable[[list[_Item]], bytes], max_batch_size: int
    ) -> tuple[list[_Refusal[_Item]], list[_Refusal[_Item]]]:
        """Return the refusals before the last accepted request, and those after it.

        The batch size halves at a refusal and doubles at a success.
        """
        unsent_items = deque(items)
        batch_size = len(items)
        early_refusals: list[_Refusal[_Item]] = []
        final_refusals: list[_Refusal[_Item]] = []
        while unsent_items:
            batch = list(islice(unsent_items, min(batch_size, max_batch_size)))
            try:
                await self._post_with_retry(batch, encode_body)
            except _ContentRefusedError as error:
                if len(batch) > 1:
                    batch_size = len(batch) // 2
                    continue
                final_refusals.append(_Refusal(batch[0], str(error)))
            else:
                batch_size = min(2 * batch_size, len(unsent_items))
                early_refusals += final_refusals
                final_refusals = []
            for _ in batch:
                unsent_items.popleft()
        return early_refusals, final_refusals

    async def _post_with_retry(self, batch: list[_Item], encode_body: Callable[[list[_Item]], bytes]) -> None:
        """Retry without limit. That includes status 404: records wait in Kafka until the URL is corrected."""
        async for attempt in create_retry_policy(_MAX_RETRY_AFTER_S):
            with attempt:
                body = encode_body(batch)
                if len(body) > _MAX_REQUEST_BYTES and len(batch) > 1:
                    raise _ContentRefusedError(f"the body of {len(body)} bytes exceeds {_MAX_REQUEST_BYTES}")
                await self._post_body(body)

    async def _post_body(self, body: bytes) -> None:
        try:
            # Following a redirect would turn the POST into a GET.
            async with self._session.post(
                self.url, data=body, headers=self._headers, timeout=_REQUEST_TIMEOUT, allow_redirects=False
            ) as response:
                if HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
                    return
                reply = await self._read_reply(response)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise RetriableHttpError(f"Receiver {self.name}: {_describe_connection_error(error)}") from None
        cause = f"HTTP {response.status}, reply {reply!r}" if reply else f"HTTP {response.status}"
        if response.status in _CONTENT_ERROR_STATUSES:
            raise _ContentRefusedError(cause)
        raise RetriableHttpError(f"Receiver {self.name}: {cause}", response.headers.get("Retry-After", ""))

    async def _read_reply(self, response: aiohttp.ClientResponse) -> str:
        """Return the start of the response body, with secrets removed."""
        try:
            reply = await response.content.readexactly(_MAX_REPLY_BYTES)
        except asyncio.IncompleteReadError as short_read:
            reply = short_read.partial
        return self._redactor.redact_text(reply.decode(errors="replace")).strip()[:_MAX_LOGGED_REPLY_LENGTH]


def _describe_connection_error(error: Exception) -> str:
    """Return the cause of `error` without its message, which can contain the URL."""
    if isinstance(error, TimeoutError):
        return f"no response within {_REQUEST_TIMEOUT.total} s"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name does not resolve"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed, or the certificate is not trusted"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
