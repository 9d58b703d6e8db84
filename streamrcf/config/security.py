"""The [security] settings: TLS and SASL."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, HttpUrl, SecretStr, model_validator
from pydantic.json_schema import SkipJsonSchema

from streamrcf.config.base import SettingsSection

_SaslMechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]
_TLS_SETTINGS = ("ca_file", "ca_pem", "cert_file")
_PASSWORD_SETTINGS = ("username", "password")
_TOKEN_ENDPOINT_SETTINGS = ("oauth_token_url", "oauth_client_id", "oauth_client_secret")
_OAUTH_SETTINGS = (
    *_TOKEN_ENDPOINT_SETTINGS,
    "oauth_scope",
    "oauth_callback",
    "oauth_callback_args",
    "oauth_extensions",
)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


class SecuritySettings(SettingsSection):
    tls: bool | None = Field(
        None, description="Whether to connect with TLS; by default, yes as soon as a certificate or `sasl` is set."
    )
    ca_file: Path | None = Field(None, description="PEM file of the CA certificates to trust in place of the system's.")
    ca_pem: str | None = Field(None, description="The same as `ca_file`, given as PEM text.")
    verify_hostname: bool = Field(True, description="Whether a broker's certificate must carry its host name.")
    cert_file: Path | None = Field(None, description="PEM file of the client certificate, for mutual TLS.")
    key_file: Path | None = Field(None, description="PEM file of the client's private key, if not in `cert_file`.")
    key_password: SecretStr | None = Field(None, description="Password of an encrypted private key.")
    sasl: _SaslMechanism | None = Field(
        None, description="SASL mechanism: `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`."
    )
    username: str | None = Field(None, description="User name for PLAIN and SCRAM.")
    password: SecretStr | None = Field(None, description="Password for PLAIN and SCRAM.")
    oauth_token_url: HttpUrl | None = Field(None, description="Token endpoint for OAuth's client-credentials grant.")
    oauth_client_id: str | None = Field(None, description="Client id for the token endpoint.")
    oauth_client_secret: SecretStr | None = Field(None, description="Client secret for the token endpoint.")
    oauth_scope: str | None = Field(None, description="Scope to request from the token endpoint.")
    oauth_callback: str | SkipJsonSchema[Callable[..., object]] | None = Field(
        None, description="A `module:function` that returns a token, in place of a token endpoint."
    )
    oauth_callback_args: tuple[str, ...] = Field((), description="Arguments for `oauth_callback`.")
    oauth_extensions: dict[str, str] = Field({}, description="SASL extensions to send with the token.")

    @property
    def uses_tls(self) -> bool:
        return bool(self._filter_set_names("sasl", *_TLS_SETTINGS)) if self.tls is None else self.tls

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.tls is False:
            self._require_unset(_TLS_SETTINGS, "tls = true")
        if not self.cert_file:
            self._require_unset(("key_file", "key_password"), "cert_file")
        if self.sasl == "OAUTHBEARER":
            self._validate_oauth()
        else:
            self._require_unset(_OAUTH_SETTINGS, 'sasl = "OAUTHBEARER"')
        if self.sasl in (None, "OAUTHBEARER"):
            self._require_unset(_PASSWORD_SETTINGS, 'sasl = "PLAIN", "SCRAM-SHA-256" or "SCRAM-SHA-512"')
        elif self._filter_set_names(*_PASSWORD_SETTINGS) != _PASSWORD_SETTINGS:
            raise ValueError(f"{self.sasl} needs username and password")
        return self

    def _validate_oauth(self) -> None:
        if self._filter_set_names(*_TOKEN_ENDPOINT_SETTINGS, "oauth_callback") not in (
            _TOKEN_ENDPOINT_SETTINGS,
            ("oauth_callback",),
        ):
            raise ValueError(
                f"OAUTHBEARER needs either oauth_callback, or all of {', '.join(_TOKEN_ENDPOINT_SETTINGS)}"
            )
        if url := self.oauth_token_url:
            if url.scheme != "https" and url.host not in _LOOPBACK_HOSTS:
                raise ValueError("oauth_token_url must start with https://, so that the secret is encrypted")
            if url.username or url.password:
                raise ValueError("oauth_token_url must not hold credentials: use oauth_client_id and its secret")

    def _filter_set_names(self, *names: str) -> tuple[str, ...]:
        return tuple(name for name in names if getattr(self, name))

    def _require_unset(self, names: tuple[str, ...], prerequisite: str) -> None:
        """Raise ValueError if any setting in `names` is set, since `prerequisite` is not met."""
        if set_names := self._filter_set_names(*names):
            raise ValueError(f"{set_names[0]} needs {prerequisite}")
