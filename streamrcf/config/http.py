"""The address and credentials of an HTTP service: the Schema Registry, a Prometheus API or a remote-write receiver."""

import re
import ssl
from base64 import b64encode
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from streamrcf.config.base import SettingsSection
from streamrcf.tls import create_tls_context

_URL_PATTERN = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w./%~:+=-]*)?", re.ASCII)


class HttpSettings(SettingsSection):
    """A subclass declares `url` again, with its own description."""

    # For error messages: the path of the section in the settings, and a valid `url`.
    section_name: ClassVar[str]
    example_url: ClassVar[str]

    url: str | None = None
    username: str | None = Field(None, description="User name or API key, for basic authentication.")
    password: SecretStr | None = Field(None, description="Password or API secret.")
    token: SecretStr | None = Field(None, description="A bearer token, in place of a user name and password.")
    ca_file: Path | None = Field(None, description="PEM certificates to trust in place of the system's.")
    cert_file: Path | None = Field(None, description="PEM client certificate, for mutual TLS.")
    key_file: Path | None = Field(None, description="Its unencrypted PEM key, unless cert_file holds it.")
    allow_cleartext: bool = Field(False, description="Send the password or token over http too.")

    def build_authorization_header(self) -> str | None:
        """Return the value of the Authorization header, or None if there are no credentials."""
        if self.password:
            return "Basic " + b64encode(f"{self.username}:{self.password.get_secret_value()}".encode()).decode()
        return f"Bearer {self.token.get_secret_value()}" if self.token else None

    def create_tls_context(self) -> ssl.SSLContext | None:
        """Return the TLS context for `url`, or None if its scheme is not https."""
        if not (self.url or "").startswith("https:"):
            return None
        return create_tls_context(
            self.section_name, ca_file=self.ca_file, cert_file=self.cert_file, key_file=self.key_file
        )

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if "@" in url:
            raise ValueError("put the user name and password in their own settings, not in the address")
        if not _URL_PATTERN.fullmatch(url):
            raise ValueError(f"must be one address such as {cls.example_url}")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password must both be set")
        if self.password and self.token:
            raise ValueError("give a password or a token, not both")
        if self.token and not ((text := self.token.get_secret_value()).isascii() and text.isprintable()):
            raise ValueError("the token holds a line break or a character outside ASCII")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if (self.password or self.token) and (self.url or "").startswith("http:") and not self.allow_cleartext:
            raise ValueError("the secret would be sent unencrypted; use https, or set allow_cleartext = true")
        return self
