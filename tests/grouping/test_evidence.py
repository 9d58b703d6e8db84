"""The extraction of evidence, and the operations on its columns."""

from collections import Counter

import numpy as np
import pytest

from streamrcf.grouping.evidence import Evidence, RowType
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.state.serialization import decode_msgpack, encode_msgpack
from tests.grouping.fleets import OUTAGE, POINT_COUNT, create_detector, create_service_fleet


@pytest.fixture(scope="module")
def fleet():
    fleet = create_service_fleet()
    fleet.scale_values(5, OUTAGE, "latency", "checkout")
    return fleet


@pytest.fixture(scope="module")
def evidence(fleet):
    return fleet.extract_evidence()


def test_rows_do_not_depend_on_batches_or_partitions(fleet, evidence):
    points = fleet.build_points()
    batches = []
    for partition in range(3):
        detector = create_detector()
        extractor = EvidenceExtractor(detector.rule_set)
        for rows in np.array_split(np.flatnonzero(points.index % 3 == partition), 7 + partition):
            result = detector.process(points.take(rows))
            batches += [extractor.extract_from_scores(result.scores), extractor.extract_from_alerts(result.alerts)]
    assert Counter(Evidence.concatenate(batches).iter_rows()) == Counter(evidence.iter_rows())


def test_evidence_is_one_census_row_an_hour_and_few_other_samples(fleet, evidence):
    series_count = len(fleet.values_by_name)
    assert np.count_nonzero(evidence.row_type == RowType.CENSUS) == series_count * POINT_COUNT // 60
    assert 0 < np.count_nonzero(evidence.row_type == RowType.DEVIATION) < 0.03 * series_count * POINT_COUNT


def test_pieces_fit_their_size_and_decode_to_the_same_rows(evidence):
    encoded_pieces = [encode_msgpack(piece) for piece in evidence.split(3000)]
    assert max(map(len, encoded_pieces)) <= 3000
    decoded = Evidence.concatenate([decode_msgpack(piece, Evidence) for piece in encoded_pieces])
    assert list(decoded.iter_rows()) == list(evidence.iter_rows())


def test_row_keys_are_distinct_and_independent_of_the_batch(evidence):
    keys = evidence.compute_row_keys()
    assert len(set(keys.tolist())) == len(evidence)
    assert evidence.take(slice(None, None, -3)).compute_row_keys().tolist() == keys[::-3].tolist()


def test_mute_keeps_only_census_rows_and_resolutions(evidence):
    remaining = evidence.remove_muted(lambda name, time_ms: "checkout" in name)
    row_types = {row.row_type for row in remaining.iter_rows() if "checkout" in row.series}
    assert row_types == {RowType.CENSUS, RowType.RESOLVED}
    other_rows = [row for row in evidence.iter_rows() if "checkout" not in row.series]
    assert [row for row in remaining.iter_rows() if "checkout" not in row.series] == other_rows
