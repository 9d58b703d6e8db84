"""Floats of every magnitude, sign and length pass through every path that writes JSON.

The paths run in a subprocess under PYTHONMALLOC=debug, which aborts on a write past the end of a buffer.
"""

import ast
import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import msgspec
import numpy as np
from click.testing import CliRunner

import streamrcf
from streamrcf import Detector
from streamrcf.cli.main import main
from streamrcf.config.settings import Settings
from streamrcf.dashboard.score_history import ScoreMessage
from streamrcf.dashboard.server import start_http_server
from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.processing.rejections import build_point_fields, encode_rejection
from streamrcf.processing.sourced_points import Source
from streamrcf.records import encode_json
from streamrcf.rejection_causes import RejectionCause
from tests.support.detector_streams import make_points, make_times

MAX_POINT_COUNT = 3000


def make_float_series(rng):
    """Return arrays by name. Negative numbers near 1e-5, or with three exponent digits, have the longest text."""
    series = {}
    for exponent in -320, -300, -100, -7, -5, 0, 15, 21, 100, 307:
        for sign in -1, 1:
            values = sign * 10.0**exponent * rng.normal(5, 0.1, rng.integers(300, MAX_POINT_COUNT))
            values[250] *= 3
            series[f"s{exponent}_{sign}"] = values
    random_bits = rng.integers(-(2**63), 2**63, MAX_POINT_COUNT).view(np.float64)
    series["bits"] = random_bits[np.isfinite(random_bits)]
    series["digits"] = np.array([float(f"{value:.{rng.integers(17)}e}") for value in series["bits"] / 10])
    series["offset"] = rng.normal(-5e-5, 1e-6, 2700)
    return series


def draw_lengths(rng, values):
    """Return every short length and many long ones, since an overrun depends on the length of an array."""
    return [*range(200), *rng.integers(200, len(values), 40), len(values)]


def check_arrays(rng, values):
    for length in draw_lengths(rng, values):
        assert msgspec.json.decode(encode_json(values[:length])) == values[:length].tolist()


def check_scores_and_alerts(rng, name, values):
    result = Detector().update(values, make_times(len(values)), name)
    lines = result.scores.encode()
    assert [json.loads(line)["value"] for line in lines] == values.tolist()
    assert not any(b"null" in line for line in lines)
    for length in draw_lengths(rng, values):
        assert result.scores[:length].encode() == lines[:length]
    assert json.loads(encode_json(result.alerts)) == result.alerts
    return result


def check_rejections(rng, values):
    for column_count in rng.integers(1, 300, 20):
        columns = tuple(map(str, range(column_count)))
        fields = build_point_fields(make_points([0], values[:column_count], columns=columns), 0)
        rejection = encode_rejection(Source("metrics", "", 0), 0, RejectionCause.LATE, "", fields)
        assert list(json.loads(rejection.json)["value"].values()) == values[:column_count].tolist()


def check_backtest(series, directory):
    rows = [
        f"{time},{name},{value!r}\n"
        for name, values in series.items()
        for time, value in zip(make_times(len(values)), values.tolist(), strict=True)
    ]
    (directory / "input.csv").write_text("".join(["timestamp,series,value\n", *rows, "0,offset,inf\n"]))
    paths = {"scores": "scores.jsonl", "alerts": "alerts.jsonl", "rejected": "rejected.jsonl", "report": "report.html"}
    options = [f"--{option}={directory / name}" for option, name in paths.items()]
    result = CliRunner().invoke(main, ["score", str(directory / "input.csv"), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    values = [json.loads(line)["value"] for line in (directory / "scores.jsonl").read_text().splitlines()]
    assert sorted(values) == sorted(np.concatenate(list(series.values())).tolist())
    for name in "alerts.jsonl", "rejected.jsonl":
        assert [json.loads(line) for line in (directory / name).read_text().splitlines()]
    assert "s-5_-1" in (directory / "report.html").read_text()


async def check_dashboard(rng, result_by_name):
    settings = Settings(dashboard={"host": "127.0.0.1", "port": 0})
    feed = TopicFeed(settings)
    async with start_http_server(settings, feed) as url, aiohttp.ClientSession(url, raise_for_status=True) as session:
        for name, result in result_by_name.items():
            lines = result.scores.encode()
            request_rows = set(rng.integers(0, len(lines), 30).tolist())
            for row, line in enumerate(lines):
                feed.history.add_score(msgspec.json.decode(line, type=ScoreMessage))
                if row in request_rows:
                    async with session.get("/api/series", params={"name": name}) as response:
                        assert (await response.json())["value"][-1] == result.scores.value[row]
        async with session.get("/api/overview") as response:
            assert len((await response.json())["series"]) == len(result_by_name)


def check_all_paths(directory):
    rng = np.random.default_rng(0)
    series = make_float_series(rng)
    result_by_name = {}
    for name, values in series.items():
        result_by_name[name] = check_scores_and_alerts(rng, name, values)
        check_arrays(rng, values)
        check_rejections(rng, values)
    check_backtest(series, directory)
    asyncio.run(check_dashboard(rng, result_by_name))


def test_no_float_corrupts_memory(tmp_path):
    # Compiles the kernels here, which is much slower under the debug allocator.
    Detector().update(np.ones(40), range(40)).scores.encode()
    environment = os.environ | {"PYTHONMALLOC": "debug", "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-P", __file__, tmp_path], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_no_module_uses_numpy_option_of_orjson():
    for path in Path(streamrcf.__file__).parent.rglob("*.py"):
        names = {getattr(node, "attr", getattr(node, "name", None)) for node in ast.walk(ast.parse(path.read_bytes()))}
        assert "OPT_SERIALIZE_NUMPY" not in names, path


if __name__ == "__main__":
    check_all_paths(Path(sys.argv[1]))
