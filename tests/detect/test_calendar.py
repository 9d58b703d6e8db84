"""Local time."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamrcf.detect.calendar import find_clock_changes, to_local_time


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_local_time_agrees_with_zone_database(zone):
    changes = find_clock_changes(zone)
    random_times = np.random.default_rng(0).integers(0, 4 * 10**12, 300)
    for time_ms in np.r_[random_times, changes.time_ms[1:], changes.time_ms[1:] - 1].tolist():
        offset = datetime.fromtimestamp(time_ms // 1000, ZoneInfo(zone)).utcoffset().total_seconds()
        assert to_local_time(changes, time_ms) == time_ms + 1000 * offset
