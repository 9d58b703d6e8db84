"""The TLS context of every client: Kafka, the OAuth token endpoint and the Schema Registry."""

import ssl
from pathlib import Path

from streamrcf.errors import StreamrcfError


def create_tls_context(
    section_name: str,
    *,
    ca_file: Path | None = None,
    ca_pem: str | None = None,
    cert_file: Path | None = None,
    key_file: Path | None = None,
    key_password: str | None = None,
    verify_hostname: bool = True,
    always_trust_system_cas: bool = False,
) -> ssl.SSLContext:
    """Return a client context that verifies the server's certificate.

    `ca_file` and `ca_pem` replace the system's CA certificates unless `always_trust_system_cas` is set.
    `section_name` is the settings section that an error names, such as "security".
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = verify_hostname
    if always_trust_system_cas or not (ca_file or ca_pem):
        context.load_default_certs()
    if ca_file or ca_pem:
        try:
            context.load_verify_locations(cafile=ca_file, cadata=ca_pem or None)
        except (OSError, TypeError) as error:
            source = f"{section_name}.ca_file ({ca_file})" if ca_file else f"{section_name}.ca_pem"
            raise StreamrcfError(f"cannot load PEM certificates from {source}: {error}") from None
    if cert_file:
        try:
            # With a password of None, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(cert_file, key_file, key_password or "")
        except OSError as error:
            raise StreamrcfError(
                f"cannot load the client certificate {cert_file} and its key: {error}; check "
                f"{section_name}.cert_file and key_file (both PEM), and the key's password if it is encrypted"
            ) from None
    return context
