"""Copies one input to the workspace as a plain file: decompressed, in UTF-8 and with line feeds."""

import csv
import gzip
import io
import json
import re
import shutil
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Literal, NamedTuple, TextIO, cast

from streamrcf.config.files import FileSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.csv_header import ALL_DELIMITERS, MAX_LINE_BYTES, CsvHeader, find_csv_header, iter_csv_rows
from streamrcf.files.influx_csv import is_influx_header, merge_influx_tables
from streamrcf.files.workbook import WORKBOOK_SIGNATURES, convert_workbook
from streamrcf.files.workspace import Workspace

STANDARD_STREAM = Path("-")
_GZIP_SIGNATURE = b"\x1f\x8b"
_PARQUET_SIGNATURE = b"PAR1"
_SIGNATURE_BYTES = 4
# The format and the header are detected in this many characters.
_PREFIX_LENGTH = 2**18
_JSON_ARRAY_PATTERN = re.compile(r"\s*\[\s*[{\]]")
# The first three lines may be invalid.
_JSON_LINES_PATTERN = re.compile(r'(.*\n){0,3}?\s*\{\s*"')
# The bytes to show on each side of one that cannot be decoded.
_ERROR_CONTEXT_BYTES = 20
_copy_numbers = count()


class InputFile(NamedTuple):
    """The input at `path`, and its normalized copy at `copy_path`. The copy of a CSV file starts below its header."""

    path: Path
    copy_path: Path
    format: Literal["csv", "json lines", "json array", "parquet", "records", "points"]
    header: CsvHeader = CsvHeader()

    def __str__(self) -> str:
        return format_path(self.path)

    @property
    def name(self) -> str:
        return format_path(Path(self.path.name))

    @property
    def stem(self) -> str:
        """The file's name up to its first dot."""
        return "stdin" if self.path == STANDARD_STREAM else self.name.lstrip(".").partition(".")[0]

    @property
    def position_unit(self) -> str:
        """What a position in this file counts: "line", or "row" if the format has no lines."""
        return "row" if self.format in ("json array", "parquet", "points") else "line"

    def iter_row_positions(self, is_strict: bool = False) -> Iterator[int]:
        """Yield the position at which each row of the table starts. DuckDB reports it only for rows that it refuses."""
        if self.position_unit == "row":
            yield from count(1)
            return
        with self.copy_path.open(encoding="utf-8", newline="\n") as text:
            if self.format != "csv":
                yield from (number for number, line in enumerate(text, 1) if line.strip(" \t\n\v\f"))
                return
            line_number = self.header.line_count + 1
            try:
                for row in iter_csv_rows(text, self.header.delimiter, is_strict):
                    if row.cells:
                        yield line_number
                    line_number = self.header.line_count + row.last_line_number + 1
            except csv.Error:
                raise StreamrcfError(
                    f"line {line_number} opens a quote that it does not close, or is over {MAX_LINE_BYTES} bytes"
                ) from None

    def count_lines(self) -> int:
        line_count = 0
        has_unterminated_line = False
        with self.copy_path.open("rb") as file:
            while chunk := file.read(MAX_LINE_BYTES):
                line_count += chunk.count(b"\n")
                has_unterminated_line = not chunk.endswith(b"\n")
        return line_count + has_unterminated_line

    def create_row_locator(self) -> Callable[[int], int]:
        """Return a function from a row index to its position. It reads the file once, so indices must not decrease."""
        positions = self.iter_row_positions()
        last_row_index = -1
        position = 0

        def locate_row(row_index: int) -> int:
            nonlocal last_row_index, position
            if row_index > last_row_index:
                position = next(islice(positions, row_index - last_row_index - 1, None))
                last_row_index = row_index
            return position

        return locate_row


def format_path(path: Path) -> str:
    """Return `path` for a message or a series name."""
    if path == STANDARD_STREAM:
        return "standard input"
    return unicodedata.normalize("NFC", bytes(path).decode(errors="replace"))


@contextmanager
def open_input_file(workspace: Workspace, path: Path, settings: FileSettings) -> Iterator[InputFile]:
    """Yield the input at `path`. An error in the block gets the file's name. `cells` is dropped on exit."""
    try:
        yield _copy_input(path, workspace.directory / f"input{next(_copy_numbers)}", settings)
    except StreamrcfError as error:
        raise StreamrcfError(f"{format_path(path)}: {error}") from None
    workspace.execute_sql("DROP TABLE IF EXISTS cells")


def _copy_input(path: Path, copy_path: Path, settings: FileSettings) -> InputFile:
    """Detect the format from the content, so that a pipe or a file with any name can be read, and copy the input."""
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(path.open("rb"))
            buffered_file = io.BufferedReader(cast("io.RawIOBase", file))
            # Closing a wrapper would close standard input.
            stack.callback(buffered_file.detach)
            is_gzip = buffered_file.peek(_SIGNATURE_BYTES).startswith(_GZIP_SIGNATURE)
            stream = gzip.GzipFile(fileobj=buffered_file) if is_gzip else buffered_file
            signature = stream.peek(_SIGNATURE_BYTES)[:_SIGNATURE_BYTES]
            if signature == _PARQUET_SIGNATURE or signature in WORKBOOK_SIGNATURES:
                with copy_path.open("wb") as target:
                    shutil.copyfileobj(stream, target)
                if signature == _PARQUET_SIGNATURE:
                    return InputFile(path, copy_path, "parquet")
                return _copy_sheet(path, copy_path, settings.sheet)
            text = io.TextIOWrapper(stream, settings.encoding or json.detect_encoding(signature))
            stack.callback(text.detach)
            return _copy_text(path, text, copy_path, settings.records)
    except UnicodeError as error:
        raise StreamrcfError(f"{_format_unicode_error(error)}; give its --encoding, such as cp1252") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise StreamrcfError(getattr(error, "strerror", None) or str(error)) from None


def _copy_sheet(path: Path, copy_path: Path, sheet_name: str | None) -> InputFile:
    """Replace the workbook at `copy_path` with one of its sheets as CSV."""
    csv_path = copy_path.with_suffix(".sheet")
    convert_workbook(copy_path, csv_path, sheet_name)
    with csv_path.open(encoding="utf-8") as text:
        input_file = _copy_csv(path, text.read(_PREFIX_LENGTH), text, copy_path, delimiters=",")
    csv_path.unlink()
    return input_file


def _copy_text(path: Path, text: TextIO, copy_path: Path, is_record_dump: bool) -> InputFile:
    prefix = text.read(_PREFIX_LENGTH).removeprefix("\ufeff")
    if is_record_dump:
        input_file = InputFile(path, copy_path, "records")
    elif _JSON_ARRAY_PATTERN.match(prefix):
        input_file = InputFile(path, copy_path, "json array")
    elif _JSON_LINES_PATTERN.match(prefix):
        input_file = InputFile(path, copy_path, "json lines")
    else:
        return _copy_csv(path, prefix, text, copy_path, ALL_DELIMITERS)
    _write_copy(copy_path, prefix, text)
    return input_file


def _copy_csv(path: Path, prefix: str, remainder: TextIO, copy_path: Path, delimiters: str) -> InputFile:
    header = find_csv_header(prefix, delimiters)
    _write_copy(copy_path, "".join(islice(io.StringIO(prefix), header.line_count, None)), remainder)
    if is_influx_header(header.column_names):
        header = merge_influx_tables(copy_path, header)
    return InputFile(path, copy_path, "csv", header)


def _write_copy(copy_path: Path, prefix: str, remainder: TextIO) -> None:
    with copy_path.open("w", encoding="utf-8", newline="\n") as target:
        target.write(prefix)
        shutil.copyfileobj(remainder, target)


def _format_unicode_error(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return str(error)
    context = error.object[max(0, error.start - _ERROR_CONTEXT_BYTES) : error.end + _ERROR_CONTEXT_BYTES]
    return f"{context!r} is not {error.encoding.upper()}"
