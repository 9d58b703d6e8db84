from datetime import datetime

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.config.pages import PagesSettings
from streamrcf.demo.shop import CASCADE, DAY_S, HOUR_S, ShopSimulation
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.grouping.grouper import Grouper


def get_time_s(record):
    return int(datetime.fromisoformat(record["timestamp"]).timestamp())


@pytest.fixture(scope="module", params=range(0, 7 * DAY_S, DAY_S + 4 * HOUR_S))
def shop(request):
    """A shop that starts at various times of the week."""
    return ShopSimulation(1_772_409_600 + request.param)


@pytest.fixture(scope="module")
def result(shop):
    times_s = np.concatenate([shop.build_history_times(), shop.start_s + np.arange(40)])
    return Detector().process(list(shop.generate_events(times_s)))


def test_each_fault_of_the_cascade_alerts(shop, result):
    firing_points = {(alert["series"], get_time_s(alert)) for alert in result.alerts if alert["status"] == "firing"}
    faults = [(start_s, fault) for start_s, fault in shop.iter_faults(shop.start_s, shop.start_s) if fault in CASCADE]
    assert len(faults) == len(CASCADE)
    for start_s, fault in faults:
        assert firing_points & {(fault.series, start_s + second) for second in range(fault.duration_s)}, fault


def test_cascade_is_one_page_with_its_origin_first(shop, result):
    rule_set = Detector().rule_set
    extractor = EvidenceExtractor(rule_set)
    grouper = Grouper(PagesSettings(), rule_set)
    records = grouper.add_evidence(extractor.extract_from_scores(result.scores), 0)
    records += grouper.add_evidence(extractor.extract_from_alerts(result.alerts), 0)
    live_records = [record for record in records + grouper.flush() if get_time_s(record) >= shop.start_s]
    assert len({record["page"] for record in live_records}) == 1
    assert live_records[-1]["suspects"][0]["series"] == CASCADE[0].series
