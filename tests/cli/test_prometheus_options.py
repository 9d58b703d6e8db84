"""The options with which commands read from Prometheus."""

import time

import pytest

from tests.support.cli_runner import collect_output_records, invoke_command
from tests.support.prometheus_server import RealPrometheus


def test_score_reads_from_prometheus(tmp_path):
    end_ms = int(time.time()) * 1000
    samples = [(end_ms - (400 - index) * 60_000, 90 if index == 350 else 10 + index % 3) for index in range(400)]
    with RealPrometheus(tmp_path) as prometheus:
        prometheus.write_samples({"__name__": "spiky", "host": "a"}, samples)
        alerts = collect_output_records("score", "--prometheus", prometheus.url, "--match", "spiky", "--since", "1d")
    assert [(alert["series"], alert["value"]) for alert in alerts if alert["status"] == "firing"] == [
        ('spiky{host="a"}', 90)
    ]


@pytest.mark.parametrize("command", ["score", "backfill"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prometheus", "http://127.0.0.1"], "with --match"),
        (["--match", "up"], "with --prometheus URL"),
        (["--prometheus", "http://127.0.0.1", "--match", "up", "--since", "1h", "--until", "2h"], "before --until"),
    ],
)
def test_incomplete_options_are_refused(command, arguments, message):
    result = invoke_command(command, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
