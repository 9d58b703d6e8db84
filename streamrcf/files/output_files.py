"""The files that a command writes, and the checks that none of them overwrites an input."""

import gzip
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, Literal, TextIO, cast

from streamrcf.errors import StreamrcfError
from streamrcf.files.csv_header import MAX_LINE_BYTES
from streamrcf.files.input_file import STANDARD_STREAM, format_path

# The start of each kind of output. One key is not enough, since an input's lines may also start with "id" or "row".
_OUTPUT_START_PATTERN = re.compile(
    rb"""\{"id":"[0-9a-f]{32}",("incident":"[0-9a-f]{32}"|"series":.*,"warming_up":)
    |\{"file":".*","(line|row)":\d+,"cause":"
    |\{"(line|row)":\d+,"score":[^,]*\}
    |<!doctype\ html>""",
    re.VERBOSE,
)
# Higher levels would make compression slower than scoring.
_GZIP_LEVEL = 1


def check_outputs(paths_by_option: Mapping[str, Path | None], input_paths: Sequence[Path]) -> None:
    """Raise StreamrcfError if an output cannot be written, or would overwrite an input or another output."""
    inputs_by_identity = {_get_file_identity(path, sys.stdin): path for path in input_paths}
    input_suffixes = {path.suffix.lower() for path in input_paths}
    options_by_identity: dict[object, str] = {}
    for option, path in paths_by_option.items():
        if path is None or path == Path(os.devnull):
            continue
        identity = _get_file_identity(path, sys.stdout)
        if options_by_identity.setdefault(identity, option) != option:
            raise StreamrcfError(f"{options_by_identity[identity]} and {option} are the same file")
        if path == STANDARD_STREAM:
            continue
        if identity in inputs_by_identity:
            raise StreamrcfError(f"{option} would overwrite the input {format_path(inputs_by_identity[identity])}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise StreamrcfError(f"cannot write {format_path(path)}: its directory is missing, or it is read-only")
        # In `--alerts *.csv`, the shell makes the first input the output.
        if path.is_file() and path.suffix.lower() in input_suffixes and not _is_previous_output(path):
            raise StreamrcfError(f"{option} would overwrite {format_path(path)}, which looks like an input")


def is_standard_output(path: Path | None) -> bool:
    """Return True if `path` is "-", or the file to which standard output is redirected."""
    return path is not None and _get_file_identity(path, sys.stdout) == _get_file_identity(STANDARD_STREAM, sys.stdout)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary stream to `path`, which is compressed if the name ends in .gz."""
    try:
        with nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else _open_file(path, "wb") as output:
            yield output
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamrcfError(f"cannot write {format_path(path)}: {error.strerror}") from None


def _open_file(path: Path, mode: Literal["rb", "wb"]) -> BinaryIO:
    return cast(
        "BinaryIO", gzip.open(path, mode, compresslevel=_GZIP_LEVEL) if path.suffix == ".gz" else path.open(mode)
    )


def _get_file_identity(path: Path, standard_stream: TextIO) -> object:
    """Return a key that is equal for all names of a file, links included. "-" is `standard_stream`."""
    with suppress(OSError):
        status = os.fstat(standard_stream.fileno()) if path == STANDARD_STREAM else path.stat()
        return status.st_dev, status.st_ino
    return path.resolve()


def _is_previous_output(path: Path) -> bool:
    with suppress(OSError, EOFError), _open_file(path, "rb") as file:
        first_line = file.readline(MAX_LINE_BYTES)
        return not first_line or bool(_OUTPUT_START_PATTERN.match(first_line))
    return False
