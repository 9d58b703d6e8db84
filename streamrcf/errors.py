"""Errors that the user can act on."""


class StreamrcfError(Exception):
    """An error whose message is one line that names the cause. Commands print it and exit with a non-zero status."""


def check_format_version(format_name: str, stored_version: int, max_version: int) -> None:
    """Raise StreamrcfError if a newer release wrote the stored data that `format_name` describes."""
    if stored_version > max_version:
        raise StreamrcfError(
            f"{format_name} has format version {stored_version}, and this release reads up to {max_version}: "
            "upgrade streamrcf; nothing was changed"
        )
