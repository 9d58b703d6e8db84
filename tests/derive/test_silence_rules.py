"""Which series have silence alerts."""

import pytest

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.derive.silence_rules import MemberSilenceRules


@pytest.mark.parametrize(
    ("name", "sections", "is_enabled"),
    [
        ('cpu{pod="a"}', {}, False),
        ('cpu{pod="a"}', {"rules": [{"match": "cpu", "silence": True}]}, True),
        ('cpu{pod="a"}', {"rollup": {"enabled": False}}, True),
        ('cpu{instance="a",job="node"}', {}, True),
        ('cpu{instance="a",job="node"}', {"rollup": {"score_members": False}}, False),
        ('wait_bucket{le="1"}', {}, False),
        ('cpu:mean{job="node"}', {"rollup": {"score_members": False}}, True),
    ],
)
def test_silence_alert_depends_on_labels_and_settings(name, sections, is_enabled):
    settings = Settings(**sections)
    assert MemberSilenceRules(settings, DerivePlan(settings)).is_silence_enabled(name) == is_enabled
