"""The `score` and `outliers` commands: wall-clock time, CPU time and peak memory of the whole process.

python -m benchmarks.files [ROW_COUNT]    # 1,000,000 by default
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks.measurements import Measurement, print_measurements

_SERIES_COUNT = 1000
_SMALL_ROW_COUNT = 1000
_SMALL_FILE_REPEATS = 3
# ru_maxrss is in bytes on macOS and in kilobytes on Linux.
_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


class ResourceUsage(NamedTuple):
    wall_time_s: float
    cpu_time_s: float
    peak_memory_mb: float


def run_benchmark(row_count: int = 1_000_000) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        small_path = _write_csv(Path(directory, "small.csv"), _SMALL_ROW_COUNT, series_count=1)
        large_path = _write_csv(Path(directory, "large.csv"), row_count, _SERIES_COUNT)
        score_options = ("--scores", os.devnull)
        for command, options in {"score": score_options, "outliers": ()}.items():
            # The first run of each command compiles its kernels.
            _run_command(command, small_path, *options)
            runs = [_run_command(command, small_path, *options) for _ in range(_SMALL_FILE_REPEATS)]
            yield Measurement(f"`{command}`, {_SMALL_ROW_COUNT:,} rows", min(run.wall_time_s for run in runs), "s")
        usage = _run_command("score", large_path, *score_options, "--report", Path(directory, "report.html"))
        description = f"`score`, {row_count:,} rows of {_SERIES_COUNT:,} series, every score and a report"
        yield from _build_measurements(description, usage)
        yield from _build_measurements(f"`outliers`, {row_count:,} rows", _run_command("outliers", large_path))


def _build_measurements(description: str, usage: ResourceUsage) -> Iterator[Measurement]:
    yield Measurement(f"{description}: wall-clock time", usage.wall_time_s, "s")
    yield Measurement(f"{description}: CPU time", usage.cpu_time_s, "s")
    yield Measurement(f"{description}: peak memory", usage.peak_memory_mb, "MB")


def _write_csv(path: Path, row_count: int, series_count: int) -> Path:
    """Write interleaved series at one point per minute: a daily sine wave, noise, and a spike in 1 of 5,000 points."""
    noise = "sqrt(-2 * ln((hash(i, 1) % 99999 + 1) / 1e5)) * cos(hash(i, 2) % 6283 / 1e3)"
    minute = f"(i // {series_count})"
    duckdb.sql(
        f"""COPY (
            SELECT TIMESTAMP '2024-01-01' + to_minutes({minute}) AS timestamp, 'host-' || i % {series_count} AS series,
                round(100 + 20 * sin({minute} * pi() / 720) + {noise} + if(hash(i) % 5000 = 0, 40, 0), 3) AS value
            FROM range({row_count}) AS numbers(i)
        ) TO '{path}'"""
    )
    return path


def _run_command(*arguments: object) -> ResourceUsage:
    start_s = time.perf_counter()
    command = [sys.executable, "-m", "streamrcf", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        error_output = process.stderr.read()
        _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status:
        raise SystemExit(error_output)
    wall_time_s = time.perf_counter() - start_s
    return ResourceUsage(wall_time_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _MAXRSS_PER_MB)


if __name__ == "__main__":
    print_measurements(run_benchmark(*map(int, sys.argv[1:])))
