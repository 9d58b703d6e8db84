"""Derived points of few requests, as the detector judges them."""

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.config.settings import Settings
from streamrcf.derive.deriver import Deriver
from streamrcf.derive.plan import DerivePlan
from tests.support.member_streams import MemberSample, build_points

UNUSUAL_MINUTE = 400


@pytest.mark.parametrize(
    ("error_count", "request_count", "should_alert"), [(1, 2, False), (2, 10, False), (40, 40, True), (300, 600, True)]
)
def test_error_ratio_alerts_only_with_enough_requests(error_count, request_count, should_alert):
    errors = np.random.default_rng(0).binomial(600, 0.002, UNUSUAL_MINUTE + 5)
    successes = 600 - errors
    errors[UNUSUAL_MINUTE] = error_count
    successes[UNUSUAL_MINUTE] = request_count - error_count
    samples = [
        MemberSample(f'calls_total{{code="{code}"}}', 60 * minute, total)
        for code, counts in {"200": successes, "500": errors}.items()
        for minute, total in enumerate(counts.cumsum())
    ]
    derived = Deriver(DerivePlan(Settings())).process_points(build_points(samples))
    alerts = Detector().process(derived.points).alerts
    assert any(alert["series"] == "calls:error_ratio" for alert in alerts) == should_alert
