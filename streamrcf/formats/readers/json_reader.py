"""The base class of the JSON formats: msgspec parses valid records, and the json module lenient and invalid ones."""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Generic, Protocol, TypeVar, cast

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError, TooManyPointsError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.readers.format_reader import FormatReader, ReaderContext
from streamrcf.formats.record_limits import MAX_POINTS_PER_RECORD
from streamrcf.formats.text_values import decode_utf8, format_excerpt
from streamrcf.points import MAX_REJECTIONS_PER_RECORD
from streamrcf.rejection_causes import RejectionCause

DocumentT = TypeVar("DocumentT")

JSON_ERRORS = (msgspec.DecodeError, ValueError)
RAW_NULL = msgspec.Raw(b"null")
# `EMPTY_BYTES + raw` copies a msgspec.Raw in half the time of `bytes(raw)`.
EMPTY_BYTES = cast("_RawPrefix", b"")

_LENIENT_DECODER = json.JSONDecoder()
_NON_SPACE_PATTERN = re.compile(r"\S")
_LABELS_DECODER = msgspec.json.Decoder(dict[str, object] | None)
_MAX_ERROR_LENGTH = 200


class _RawPrefix(Protocol):
    """bytes accepts any buffer in `+`, but the type stubs of msgspec.Raw do not declare it as one."""

    def __add__(self, raw: msgspec.Raw) -> bytes: ...


class JsonReader(FormatReader, Generic[DocumentT]):
    """Reads a record that holds one document of `document_type`, a list of them, or several in sequence."""

    document_type: type[DocumentT]
    # An object takes about twice the memory of any other element.
    element_markers = b",\n[{{"

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._decoder = msgspec.json.Decoder(self.document_type)
        self._decode_document = self._decoder.decode
        self._decode_list = msgspec.json.Decoder(list[self.document_type]).decode  # type: ignore[name-defined]

    @abstractmethod
    def add_document(self, document: DocumentT, record: InputRecord, batch: BatchBuilder) -> None:
        """Add the points of `document` to `batch`, or raise InvalidDataError to reject the document."""

    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        try:
            document = self._decode_document(value)
        except JSON_ERRORS:
            for item in self._split_documents(value):
                try:
                    self._add_unvalidated_document(item, record, batch)
                except InvalidDataError as error:
                    batch.reject_point(error)
                batch.check_point_limit()
        else:
            self.add_document(document, record, batch)

    def _split_documents(self, value: bytes) -> Sequence[object]:
        for decode_documents in self._decode_list, self._decoder.decode_lines:
            with suppress(*JSON_ERRORS):
                if documents := decode_documents(value):
                    return documents
        return _parse_lenient_documents(value)

    def _add_unvalidated_document(self, document: object, record: InputRecord, batch: BatchBuilder) -> None:
        """Add one item of the result of `_split_documents`."""
        if isinstance(document, InvalidDataError):
            raise InvalidDataError(document.cause, document.detail)
        if isinstance(document, self.document_type):
            self.add_document(document, record, batch)
        else:
            self.add_document(decode_fragment(encode_standard_json(document), self._decoder), record, batch)


def encode_standard_json(document: object) -> bytes:
    """Return `document` as standard JSON, in which NaN and Infinity become null."""
    try:
        return msgspec.json.encode(document)
    except UnicodeError:
        raise InvalidDataError(RejectionCause.NOT_UTF8, "a string contains an unpaired surrogate") from None


def decode_fragment(fragment: bytes | msgspec.Raw, decoder: "msgspec.json.Decoder[DocumentT]") -> DocumentT:
    """Decode a part of a document that the first pass left as bytes, which serve as a cache key."""
    try:
        return decoder.decode(fragment)
    except UnicodeError:
        raise InvalidDataError(RejectionCause.NOT_UTF8, "a string is not UTF-8") from None
    except JSON_ERRORS as error:
        detail = f"the JSON does not fit the format: {format_excerpt(str(error), _MAX_ERROR_LENGTH)}"
        raise InvalidDataError(RejectionCause.WRONG_SHAPE, detail) from None


def decode_labels(fragment: bytes) -> dict[str, object]:
    """Decode a JSON object of labels. null is no labels."""
    return decode_fragment(fragment, _LABELS_DECODER) or {}


def _parse_lenient_documents(value: bytes) -> list[object]:
    """Parse `value`, allowing NaN, Infinity and a byte-order mark. Each invalid section becomes an InvalidDataError."""
    text = decode_utf8(value)
    documents: list[object] = []
    end = 0
    error_count = 0
    while match := _NON_SPACE_PATTERN.search(text, end):
        try:
            document, end = _LENIENT_DECODER.raw_decode(text, match.start())
        except ValueError as error:
            document = InvalidDataError(RejectionCause.INVALID_JSON, f"not JSON: {error}")
            error_count += 1
            # Resume at the next line that starts an object.
            end = text.find("\n{", match.start())
            if end < 0 or error_count == MAX_REJECTIONS_PER_RECORD:
                end = len(text)
        documents += document if isinstance(document, list) else [document]
        if len(documents) > MAX_POINTS_PER_RECORD:
            raise TooManyPointsError
    if not end:
        raise InvalidDataError(RejectionCause.EMPTY, "the record holds only white space")
    return documents
