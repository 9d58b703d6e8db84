"""A DuckDB database that spills to a temporary directory, so that a table need not fit in memory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

import duckdb
import numpy as np

from streamrcf.errors import StreamrcfError

ResultT = TypeVar("ResultT")

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Each of DuckDB's threads needs its own memory, and more than 8 add little speed.
_MAX_THREAD_COUNT = min(CPU_COUNT, 8)
_BASE_MEMORY_MB = 256 + 128 * _MAX_THREAD_COUNT
# Each thread holds several copies of a vector of whole rows, which cannot spill.
_VECTOR_ROW_COUNT = 2048
_MEMORY_MB_PER_COLUMN = 0.5
_MAX_COLUMNS_TIMES_THREADS = 256


class Workspace:
    """A connection and its directory. A parameter that is a type only declares the type of the result.

    Any thread may call `iter_rows` and `fetch_arrays`; only the thread that opened the workspace may call the others.
    """

    def __init__(self, directory: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self.directory = directory
        self.connection = connection
        self._max_column_count = 0

    def reserve_memory(self, column_count: int) -> None:
        """Raise the memory limit and lower the thread count for a table of `column_count` columns."""
        if column_count > self._max_column_count:
            self._max_column_count = column_count
            thread_count = max(1, min(_MAX_THREAD_COUNT, _MAX_COLUMNS_TIMES_THREADS // column_count))
            memory_mb = _BASE_MEMORY_MB + int(_MEMORY_MB_PER_COLUMN * column_count)
            self.execute_sql(f"SET threads = {thread_count}; SET memory_limit = '{memory_mb}MB'")

    def execute_sql(self, statements: str) -> None:
        self.connection.execute(statements)

    def fetch_rows(self, query: str, row_type: type[ResultT]) -> list[ResultT]:
        """Return all rows of a small result as tuples."""
        return cast("list[ResultT]", self.connection.execute(query).fetchall())

    def fetch_column(self, query: str, value_type: type[ResultT]) -> list[ResultT]:
        """Return the values of a small result with one column."""
        return [value for (value,) in self.connection.execute(query).fetchall()]

    def fetch_value(self, query: str, value_type: type[ResultT]) -> ResultT:
        """Return the value of a result with one row and one column."""
        [value] = self.fetch_column(query, value_type)
        return value

    def has_rows(self, from_clause: str) -> bool:
        return bool(self.fetch_column(f"SELECT 1 {from_clause} LIMIT 1", int))

    def iter_rows(self, query: str, row_type: type[ResultT]) -> Iterator[ResultT]:
        """Yield the rows of a result of any size as tuples."""
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(_VECTOR_ROW_COUNT):
                yield from cast("list[ResultT]", rows)

    def fetch_arrays(self, query: str) -> dict[str, np.ndarray]:
        """Return the columns of a result by name."""
        with self.connection.cursor() as cursor:
            return cast("dict[str, np.ndarray]", cursor.execute(query).fetchnumpy())


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    """Yield an empty workspace, and delete its directory on exit."""
    with tempfile.TemporaryDirectory(prefix="streamrcf-") as directory:
        connection = duckdb.connect(
            config={
                "threads": _MAX_THREAD_COUNT,
                "memory_limit": f"{_BASE_MEMORY_MB}MB",
                "temp_directory": f"{directory}/spill",
                "autoinstall_known_extensions": False,
            }
        )
        with connection:
            connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield Workspace(Path(directory), connection)
            except duckdb.OutOfMemoryException as error:
                reason = format_duckdb_error(error)
                raise StreamrcfError(f"out of memory, or of disk space in {directory}: {reason}") from None
            except duckdb.IOException as error:
                reason = format_duckdb_error(error)
                raise StreamrcfError(f"out of disk space in {directory}, which TMPDIR sets: {reason}") from None


def format_duckdb_error(error: duckdb.Error) -> str:
    """Return the first line of the message of `error`, without its category."""
    return str(error).partition("\n")[0].split(" Error: ", 1)[-1].strip()
