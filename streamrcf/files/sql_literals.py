"""Quoting of users' text for SQL. In this package, a name that ends in `_sql` holds an SQL expression."""

from collections.abc import Iterable


def quote_literal(value: object) -> str:
    """Return an SQL expression for `str(value)`, which may contain quotes and NUL characters."""
    return "('" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def quote_literal_list(texts: Iterable[str]) -> str:
    """Return an SQL expression for a list of `texts`."""
    return f"([{', '.join(map(quote_literal, texts))}]::VARCHAR[])"
