"""Times and durations on the command line."""

import time

import click
import pytest

from streamrcf.cli.time_options import DURATION, TIME

MARCH_3_MS = 1_772_528_400_000


@pytest.mark.parametrize(("text", "expected_ms"), [("90", 90_000), ("1.5h", 5_400_000), ("PT1M", 60_000)])
def test_duration_is_converted_to_milliseconds(text, expected_ms):
    assert DURATION(text) == expected_ms


@pytest.mark.parametrize("text", ["2026-03-03T09:00Z", "2026-03-03 09:00", "2026-03-03T10:00:00+01:00", "1772528400"])
def test_time_is_in_utc_unless_it_has_an_offset(text):
    assert TIME(text) == MARCH_3_MS


def test_age_is_relative_to_the_present(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: MARCH_3_MS / 1000)
    assert TIME("28d") == MARCH_3_MS - 28 * 86_400_000


@pytest.mark.parametrize("parameter_type", [DURATION, TIME])
@pytest.mark.parametrize("text", ["", "0s", "soon", "4 weeks", "99999999999999999999d", "nan"])
def test_invalid_text_is_refused(parameter_type, text):
    with pytest.raises(click.BadParameter, match="is not a"):
        parameter_type(text)
