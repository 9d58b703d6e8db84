"""Numbers in the unit of a metric's name."""

import pytest

from streamrcf.detect.output.quantities import find_unit, format_quantity, format_quantity_pair


@pytest.mark.parametrize(
    ("metric", "is_rate", "value", "text"),
    [
        ("node_memory_free_bytes", False, 2.95e9, "2.75 GiB"),
        ("node_network_receive_bytes_total", True, 2048, "2 KiB/s"),
        ("http_request_duration_seconds:p99", False, 0.25, "250 ms"),
        ("http_request_duration_seconds:rate", False, 12.345, "12.3/s"),
        ("http_requests:error_ratio", False, 0.042, "4.2%"),
        ("api.latency_ms", False, 1500, "1.5 s"),
        ("cpu_percent", False, 0, "0%"),
        ("http_request_duration_seconds_count", True, 5, "5/s"),
        ("queue.depth", False, -1234567, "-1,230,000"),
        ("", False, 1e300, "1e+300"),
    ],
)
def test_value_has_unit_of_metric_name(metric, is_rate, value, text):
    assert format_quantity(value, find_unit(metric, is_rate)) == text


def test_pair_has_enough_digits_to_differ():
    assert format_quantity_pair(2_950_400_000, 2_950_000_000, find_unit("size_bytes", False)) == (
        "2.7478 GiB",
        "2.7474 GiB",
    )
