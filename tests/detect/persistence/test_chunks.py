"""The stored form of a series."""

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.detect.model import pipeline
from streamrcf.detect.persistence.chunks import (
    HISTORY_FORMAT_VERSION,
    Chunk,
    Snapshot,
    decode_history,
    decode_stored,
    merge_chunks,
)
from streamrcf.errors import StreamrcfError
from streamrcf.points import MetricKind
from tests.support.detector_streams import (
    START_SECONDS,
    ChangeStore,
    get_firing_minutes,
    make_noise,
    make_points,
    make_times,
)


def learn_and_store(values, step=500, **settings):
    detector = Detector(journal=True, **settings)
    store = ChangeStore()
    for first in range(0, len(values), step):
        part = values[first : first + step]
        detector.update(part, make_times(len(part), first))
        store.save_changes(*detector.drain())
    return detector, store


def score_next_points(detector, first):
    return detector.update(make_noise(50, 9), make_times(50, first)).scores.encode()


@pytest.mark.parametrize("width", [1, 3, 200])
def test_times_and_values_round_trip_exactly(width):
    rng = np.random.default_rng(width)
    count = 6000 // width
    raw = rng.integers(-(2**63), 2**63, count * width).view(np.float64)
    decimals = (
        rng.integers(-(10**15), 10**15, len(raw))
        // 10 ** rng.integers(0, 15, len(raw))
        / 10.0 ** rng.integers(0, 12, len(raw))
    )
    values = np.where(np.isfinite(raw) & (rng.random(len(raw)) < 0.3), raw, decimals).reshape(count, width)
    values[:, 1:][rng.random((count, width - 1)) < 0.2] = np.nan
    time_ms = np.cumsum(rng.choice([0, -1, -5000, 1, 1000, 63_000, 64_000, 60_001, 10**10], count)) - 10**12
    detector = Detector(journal=True)
    assert not detector.update(values, time_ms.astype("datetime64[ms]")).rejected
    history = decode_history(decode_stored(detector.drain()[0].chunk, Chunk), width)
    assert np.array_equal(history.time_ms, time_ms)
    assert np.array_equal(history.values, values, equal_nan=True)


def test_entry_size_is_bounded():
    for values, max_bytes in (make_noise(), 16.1), (make_noise().round(2), 10.1):
        assert len(learn_and_store(values, 3000)[1].chunks["series"][3000]) / 3000 <= max_bytes


def test_storage_stays_bounded():
    _, store = learn_and_store(make_noise(20_000), 100)
    assert len(store.chunks["series"]) * 100 < 4096 + 2500


def test_chunks_may_overlap_and_come_in_any_order():
    values = make_noise(1000)
    (live_detector, store) = learn_and_store(values, 70)
    (_, other) = learn_and_store(values[:900], 110)
    chunks = [*list(store.chunks["series"].values())[3:], *other.chunks["series"].values()]
    np.random.default_rng(0).shuffle(chunks)
    assert merge_chunks(chunks) == learn_and_store(values, 1000)[1].chunks["series"][1000]
    loaded = Detector()
    assert not loaded.load("series", store.snapshots["series"], chunks)
    assert score_next_points(loaded, 1000) == score_next_points(live_detector, 1000)


def test_older_snapshot_or_none_gives_same_series():
    live_detector, store = learn_and_store(make_noise(2000))
    expected = score_next_points(live_detector, 2000)
    for snapshot in None, learn_and_store(make_noise(2000)[:700])[1].snapshots["series"]:
        loaded = Detector()
        assert not loaded.load("series", snapshot, store.chunks["series"].values())
        assert score_next_points(loaded, 2000) == expected


def test_snapshots_are_staggered_between_series():
    detector = Detector(journal=True)
    for name in range(20):
        detector.update(make_noise(2100), make_times(2100), str(name))
    assert len({decode_stored(change.snapshot, Snapshot).entry_count for change in detector.drain()}) > 10


def test_nothing_is_drained_twice_or_for_rejected_points():
    detector, _ = learn_and_store(make_noise(100))
    assert len(detector.process(make_points([START_SECONDS, 0], [np.nan, 1.0])).rejected) == 2
    assert detector.drain() == []
    assert detector.evict("series") is None
    assert (detector.nbytes, "series" in detector) == (0, False)


@pytest.mark.parametrize("change", [{"shingle": 8}, {"time_zone": "Asia/Tokyo"}, {}], ids=str)
def test_model_change_relearns_series_once(change, monkeypatch):
    _, store = learn_and_store(make_noise())
    if not change:
        monkeypatch.setattr(pipeline, "MODEL_VERSION", pipeline.MODEL_VERSION + 1)
    relearned = Detector(journal=True, **change)
    reloaded = Detector(**change)
    reference = learn_and_store(make_noise(), **change)[0]
    assert store.load_series(relearned, "series")
    store.save_changes(*relearned.drain())
    assert len(store.chunks["series"]) == 1
    assert not store.load_series(reloaded, "series")
    assert score_next_points(relearned, 3000) == score_next_points(reloaded, 3000) == score_next_points(reference, 3000)


@pytest.mark.parametrize("change", [{"trees": 10}, {"window": 512}, {"seed": 1}, {"holidays": "DE"}], ids=str)
def test_forest_change_keeps_reference(change):
    live_detector, store = learn_and_store(make_noise(6000))
    changed = Detector(journal=True, **change)
    reloaded = Detector(**change)
    assert store.load_series(changed, "series")
    store.save_changes(*changed.drain())
    assert not store.load_series(reloaded, "series")
    live, *others = (
        detector.update(make_noise(600, 1), make_times(600, 6000)).scores
        for detector in (live_detector, changed, reloaded)
    )
    assert others[0].encode() == others[1].encode()
    assert np.array_equal(others[0].expected, live.expected)


@pytest.mark.parametrize("change", [{"trees": 10}, {"sensitivity": 0.1}, {"aggregate": "max"}], ids=str)
def test_open_incident_survives_settings_change(change):
    _, store = learn_and_store(np.r_[make_noise(), 130])
    detector = Detector(**change)
    assert store.load_series(detector, "series") == ("sensitivity" not in change)
    (resolved,) = detector.update(make_noise(400, 1), make_times(400, 3001)).alerts
    assert (resolved["status"], resolved["started_at"]) == ("resolved", "2026-03-04T02:00:00.000Z")


def test_preprocessing_change_restarts_series():
    _, store = learn_and_store(make_noise())
    detector = Detector(kind="counter")
    assert store.load_series(detector, "series")
    result = detector.process(make_points(make_times(1000, 3000), np.cumsum(make_noise(1000)), MetricKind.COUNTER))
    assert result.scores.warming_up[:10].all()
    assert get_firing_minutes(result) == []


def test_series_relearns_from_entries_after_missing_chunk():
    _, store = learn_and_store(make_noise())
    del store.chunks["series"][1500]
    detector = Detector()
    new_detector = Detector()
    assert store.load_series(detector, "series")
    new_detector.update(make_noise()[1500:], make_times(1500, 1500))
    assert score_next_points(detector, 3000) == score_next_points(new_detector, 3000)


def test_newer_format_is_refused_by_its_version():
    store = learn_and_store(make_noise(600), 600)[1]
    newer = bytes([HISTORY_FORMAT_VERSION + 1])
    detector = Detector()
    snapshot = store.snapshots["series"]
    chunk = store.chunks["series"][600]
    for parts in (newer + snapshot[1:], [chunk]), (snapshot, [newer + chunk[1:]]):
        with pytest.raises(StreamrcfError, match=f"version {HISTORY_FORMAT_VERSION + 1}"):
            detector.load("series", *parts)
    assert "series" not in detector


@pytest.mark.parametrize("width", [1, 2])
def test_corrupt_history_is_refused(width):
    rng = np.random.default_rng(0)
    _, store = learn_and_store(rng.normal(size=(100, width)).squeeze(), 100)
    for _ in range(300):
        parts = [bytearray(store.snapshots["series"]), bytearray(store.chunks["series"][max(store.chunks["series"])])]
        part = parts[rng.integers(2)]
        index = rng.integers(1, rng.choice([60, len(part)]))
        if rng.random() < 0.2:
            del part[index:]
        else:
            part[index] ^= 1 << rng.integers(8)
        with pytest.raises(StreamrcfError, match="corrupt"):
            Detector().load("series", bytes(parts[0]), [bytes(parts[1])])


def test_series_memory_is_bounded():
    assert learn_and_store(make_noise(5))[0].nbytes < 24_000
    assert 100_000 < learn_and_store(make_noise(5000))[0].nbytes <= 200 * 1024
