"""A client of the Confluent Schema Registry API."""

import re
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from streamrcf.config.input import RegistrySettings
from streamrcf.formats.decode_errors import RegistryUnavailableError
from streamrcf.formats.text_values import format_excerpt

# The caller is the poll loop, which processes no other topic while it waits.
REQUEST_TIMEOUT_S = 4
_RETRY_TIMEOUT_S = 0.05
_MAX_RESPONSE_BYTES = 16 * 2**20
_MAX_REASON_LENGTH = 160
# Subject, version and schema not found. Any other 404 comes from a server that is not a registry.
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)
# A subject outside the default context is written ":.context:subject".
_CONTEXT_PREFIX_PATTERN = re.compile(r":\.[^:]*:")


class SchemaReference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class SchemaResponse(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    subject: str | None = None
    references: tuple[SchemaReference, ...] | None = None

    def qualify_references(self) -> list[SchemaReference]:
        """Return the references. One that names no context is in the context of this schema."""
        context = _CONTEXT_PREFIX_PATTERN.match(self.subject or "")
        return [
            SchemaReference(context[0] + reference.subject, reference.version)
            if context and not _CONTEXT_PREFIX_PATTERN.match(reference.subject)
            else reference
            for reference in self.references or ()
        ]


class _RegistryErrorBody(msgspec.Struct):
    error_code: int


class _RegistryReply(NamedTuple):
    status: int
    body: bytes


class SchemaRegistryClient:
    """Each fetch method returns None if the registry has no such schema, and may raise RegistryUnavailableError."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._url = settings.url or ""
        self._authorization = settings.build_authorization_header()
        self._tls_context = settings.create_tls_context()
        self._executor = ThreadPoolExecutor(1, "schema-registry")
        self._pending_path: str | None = None
        self._pending_reply: Future[_RegistryReply] = Future()
        self._has_timed_out = False

    def fetch_by_id(self, schema_id: int, subject: str) -> SchemaResponse | None:
        """Return the schema with `schema_id`. Ids are unique only within a context, which `subject` selects."""
        path = f"/schemas/ids/{schema_id}"
        # Under a record name strategy the subject is another one, and some registries then respond with 404.
        return self._fetch_schema(f"{path}?subject={quote(subject, safe='')}") or self._fetch_schema(path)

    def fetch_by_guid(self, guid: str) -> SchemaResponse | None:
        return self._fetch_schema(f"/schemas/guids/{guid}")

    def fetch_reference(self, reference: SchemaReference) -> SchemaResponse | None:
        # A schema may refer to a version that has been soft-deleted.
        subject = quote(reference.subject, safe="")
        return self._fetch_schema(f"/subjects/{subject}/versions/{reference.version}?deleted=true")

    def _fetch_schema(self, path: str) -> SchemaResponse | None:
        try:
            status, body = self._wait_for_reply(path)
        except (OSError, HTTPException, ValueError) as error:
            reason = str(getattr(error, "reason", error)) or "timed out"
            raise self._create_error(f"cannot be reached: {format_excerpt(reason, _MAX_REASON_LENGTH)}") from None
        with suppress(msgspec.DecodeError, ValueError):
            if status == HTTPStatus.OK:
                return msgspec.json.decode(body, type=SchemaResponse)
            is_not_found = status == HTTPStatus.NOT_FOUND
            if is_not_found and msgspec.json.decode(body, type=_RegistryErrorBody).error_code in _NOT_FOUND_ERROR_CODES:
                return None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._create_error(f"refuses access with HTTP {status}: check the credentials in [input.registry]")
        if status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
            raise self._create_error(f"sent no registry response (HTTP {status}): check input.registry.url")
        raise self._create_error(f"answers with HTTP {status}")

    def _wait_for_reply(self, path: str) -> _RegistryReply:
        """Send a request for `path`, or resume waiting for the pending one.

        An unresponsive registry blocks the caller for the full timeout only once; retries then poll for the reply.
        """
        if self._pending_path != path:
            self._pending_path = path
            self._pending_reply = self._executor.submit(self._send_request, path)
        if wait([self._pending_reply], _RETRY_TIMEOUT_S if self._has_timed_out else REQUEST_TIMEOUT_S).not_done:
            self._has_timed_out = True
            raise TimeoutError
        self._pending_path = None
        reply = self._pending_reply.result()
        self._has_timed_out = False
        return reply

    def _send_request(self, path: str) -> _RegistryReply:
        request = Request(self._url + path, headers={"Accept": "application/vnd.schemaregistry.v1+json, */*"})
        if self._authorization:
            # A redirect must not take the secret to another host.
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            # Longer than the caller waits, so that a retry can collect a late reply.
            response = urlopen(request, timeout=2 * REQUEST_TIMEOUT_S, context=self._tls_context)
        except HTTPError as error:
            response = error
        with response:
            return _RegistryReply(response.status, response.read(_MAX_RESPONSE_BYTES))

    def _create_error(self, reason: str) -> RegistryUnavailableError:
        return RegistryUnavailableError(f"the schema registry at {self._url} {reason}")
