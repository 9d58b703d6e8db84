"""Conversions of decoded values to text, for series names and for messages."""

from collections.abc import Iterable

from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.points import MAX_NAME_BYTES
from streamrcf.rejection_causes import RejectionCause

_MAX_UTF8_BYTES_PER_CHARACTER = 4
_ELLIPSIS = "..."


def decode_utf8(value: bytes) -> str:
    """Return `value` as text without a byte-order mark, or raise InvalidDataError."""
    try:
        return value.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise InvalidDataError(RejectionCause.NOT_UTF8, f"byte {error.start} is not UTF-8") from None


def format_excerpt(value: object, max_length: int = 80) -> str:
    """Return a user's `value` for a message: one line of at most `max_length`, with control characters escaped."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        value = value[: _MAX_UTF8_BYTES_PER_CHARACTER * max_length].decode(errors="replace")
    text = repr(value[:max_length] if isinstance(value, str) else value)
    return text if len(text) <= max_length else text[: max_length - len(_ELLIPSIS)] + _ELLIPSIS


def format_name_part(value: object) -> str:
    """Return `value` as a metric name or a label value, such that 12, 12.0 and "12" name the same series."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return str(int(value))
        case bytes():
            return value.hex()
        case list():
            return _join_name_parts(map(format_name_part, value))
        case dict():
            return _join_name_parts(f"{key}={format_name_part(value[key])}" for key in sorted(value))
    return str(value)


def truncate_name_part(text: str) -> str:
    """Return `text` cut to one character over the limit: still too long, but cheap to copy into each point's name."""
    return text[: MAX_NAME_BYTES + 1]


def _join_name_parts(texts: Iterable[str]) -> str:
    """Join `texts` with commas, and stop once the result is too long for a name: 1e308 expands to 309 digits."""
    parts = []
    length = 0
    for text in texts:
        parts.append(text)
        length += len(text) + 1
        if length > MAX_NAME_BYTES + 1:
            break
    return ",".join(parts)
