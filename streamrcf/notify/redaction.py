"""Removes a receiver's secrets from its replies, which often echo the request's path or headers."""

import base64
import re
from collections.abc import Iterable

from yarl import URL

_TOKEN_PATTERN = re.compile(r"[^\W_]+")
# A shorter token is redacted only as a whole word, since it also occurs inside ordinary words.
_MIN_SUBSTRING_LENGTH = 4


class SecretRedactor:
    """Replaces each alphanumeric token of a URL and of other secrets, so that a quoted or escaped echo matches too."""

    def __init__(self, url: URL, secret_values: Iterable[str]) -> None:
        secrets = [url.raw_authority, url.raw_path_qs, url.authority, url.path_qs, *secret_values]
        if url.user or url.password:
            secrets.append(base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode())
        tokens = sorted(set(_TOKEN_PATTERN.findall(" ".join(secrets))), key=len, reverse=True)
        self._pattern = re.compile(
            "|".join(
                token if len(token) >= _MIN_SUBSTRING_LENGTH else rf"(?<![^\W_]){token}(?![^\W_])" for token in tokens
            )
        )

    def redact_text(self, text: str) -> str:
        """Return `text` with each secret token replaced by asterisks."""
        return self._pattern.sub("***", text)
