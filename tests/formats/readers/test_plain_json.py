"""Plain JSON: the default event, and paths."""

import math
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from streamrcf.formats.point_views import build_point_views
from tests.support.decoding import (
    NOW_MS,
    build_record,
    create_decoder,
    decode_values,
    get_causes,
    get_named_values,
)


def build_event(**fields):
    return {"series": "a", "timestamp": NOW_MS // 1000, "value": 1.5} | fields


@pytest.mark.parametrize(
    ("invalid_event", "cause"),
    [
        (build_event(value=math.nan), "value_not_finite"),
        (build_event(value=-math.inf), "value_not_finite"),
        (build_event(value="Infinity"), "value_not_finite"),
        (build_event(value=10**400), "value_not_finite"),
        ('{"series": "a", "value": 1e999}', "value_not_finite"),
        (build_event(value=True), "value_not_number"),
        (build_event(value="abc"), "value_not_number"),
        (build_event(value="1,5"), "value_not_number"),
        (build_event(value=[1, 2]), "value_not_number"),
        (build_event(value=None), "missing_value"),
        ({"series": "a"}, "missing_value"),
        (build_event(value={}), "missing_value"),
        (build_event(value={"x": None}), "missing_value"),
        (build_event(value={"x": 1, "y": True}), "value_not_number"),
        (build_event(value={"x": 1.0, "y": math.nan}), "value_not_finite"),
        (build_event(series=""), "missing_series"),
        ({"value": 1}, "missing_series"),
        (build_event(series="\ud800"), "not_utf8"),
        (build_event(timestamp="yesterday"), "invalid_time"),
        (build_event(timestamp="02/03/2026 10:00"), "invalid_time"),
        (build_event(timestamp=True), "invalid_time"),
        (build_event(timestamp=-7e10), "time_out_of_range"),
        (build_event(timestamp=10**400), "time_out_of_range"),
        (build_event(timestamp="0001-01-01T00:00:00Z"), "missing_time"),
        (build_record({"series": "a", "value": 1}, timestamp=-1), "missing_time"),
        ("17", "wrong_shape"),
        ("null", "wrong_shape"),
        (" \n", "empty"),
    ],
)
def test_invalid_event_is_rejected_with_its_cause(invalid_event, cause):
    decoded = decode_values(build_event(value=1), invalid_event, build_event(value=3))
    assert get_named_values(decoded) == [("a", 1), ("a", 3)]
    assert decoded.record_indices.tolist() == [0, 2]
    assert [(rejection.record_index, rejection.position, rejection.cause) for rejection in decoded.rejections] == [
        (1, 0, cause)
    ]


def test_key_names_only_unnamed_events():
    values = [
        {"value": 1},
        {"value": 2},
        build_event(value=3),
        build_event(series=None, value=4),
        build_event(series=None, value=5),
    ]
    decoded = decode_values(*(build_record(value, key=b"k%d" % index) for index, value in enumerate(values)))
    assert get_named_values(decoded) == [("k0", 1), ("k1", 2), ("a", 3), ("k3", 4), ("k4", 5)]


def test_extra_fields_of_named_event_are_ignored():
    assert get_named_values(decode_values(build_event(host="h", count=2), build_event(host="h", value="2"))) == [
        ("a", 1.5),
        ("a", 2),
    ]


def test_event_with_metric_has_inferred_labels():
    decoder = create_decoder()
    decoded = decoder.decode([build_record({"metric": "m", "shop": 7.0, "tags": {"z": "b"}, "value": 1}, key=b"k")])
    assert get_named_values(decoded) == [('m{shop="7",z="b"}', 1)]
    assert "labels from 'shop', 'tags'" in decoder.pop_diagnostic()


def test_multivariate_and_univariate_points_keep_their_order():
    decoded = decode_values(
        build_event(value={"x": 1, "y": None}), build_event(series="b"), build_event(value={"y": "2", "x": 3})
    )
    assert get_named_values(decoded) == [("a", {"x": 1, "y": None}), ("b", 1.5), ("a", {"y": 2, "x": 3})]


@pytest.mark.parametrize("layout", ["[{},{},{}]", "{}\n{}\r\n{}\n", "\ufeff{}{}{}"])
@pytest.mark.parametrize("invalid_event", ['{"series":"a","value":NaN}', '{"series":"a"}', "7"])
def test_invalid_event_in_multi_event_record_is_isolated(layout, invalid_event):
    decoded = decode_values(layout.format('{"series":"a","value":1}', invalid_event, '{"series":"b","value":2}'))
    assert get_named_values(decoded) == [("a", 1), ("b", 2)]
    assert decoded.positions.tolist() == [0, 2]
    assert [rejection.position for rejection in decoded.rejections] == [1]


def test_truncated_line_is_isolated():
    decoded = decode_values('{"series":"a","value":1}\n{"series":"b","val\n' * 2)
    assert (get_named_values(decoded), get_causes(decoded)) == ([("a", 1)] * 2, ["invalid_json"] * 2)


def test_all_time_notations_give_the_same_millisecond():
    rng = random.Random(1)
    for _ in range(300):
        time_ms = rng.randrange(10**11, 4 * 10**12)
        utc_time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time_ms)
        local_time = utc_time.astimezone(timezone(timedelta(hours=5, minutes=30)))
        naive_text = f"{utc_time:%Y-%m-%d %H:%M:%S.%f}"
        numbers = [
            time_ms / 1000,
            time_ms,
            float(time_ms),
            time_ms * 1000 + 999,
            time_ms * 10**6,
            time_ms * 10**6 + 999_999,
        ]
        texts = [
            naive_text,
            f"{naive_text}999Z",
            f" {naive_text}z ",
            f"{naive_text} UTC",
            f"{naive_text} +0000 UTC",
            local_time.isoformat(),
        ]
        texts += [f"{local_time.isoformat()}[Asia/Kolkata]", f"{local_time:%Y%m%dT%H%M%S.%f%z}", *map(str, numbers)]
        decoded = decode_values(*(build_event(timestamp=time) for time in numbers + texts))
        assert decoded.points.time_ms.tolist() == [time_ms] * len(numbers + texts), decoded.rejections


@pytest.mark.parametrize(
    ("time", "settings", "time_ms"),
    [
        *((time, {"time_unit": "ms"}, 5000) for time in (5000, 5000.0, "5000")),
        ("1969-12-31T23:59:58.5Z", {}, -1500),
        *((time, {}, -152_668_800_000) for time in (-152_668_800, -152_668_800_000, "-152668800.0", "1965-03-01")),
        (5, {"time_unit": "s"}, 5000),
        (5_000_999, {"time_unit": "us"}, 5000),
        ("2026-03-02 11:00", {"time_zone": "Europe/Berlin"}, NOW_MS),
        ("2026-03-02 10:00Z", {"time_zone": "Europe/Berlin"}, NOW_MS),
        ("02/03/2026 10:00", {"time_format": "%d/%m/%Y %H:%M"}, NOW_MS),
        (20260302100000, {"time_format": "%Y%m%d%H%M%S"}, NOW_MS),
    ],
)
def test_time_settings_apply(time, settings, time_ms):
    assert decode_values(build_event(timestamp=time), **settings).points.time_ms.tolist() == [time_ms]


def test_paths_resolve_objects_lists_and_dotted_names():
    row = {"meta": {"name": "pump", "k8s.pod": "p", "at": [0, 1772445601]}, "data": {"bar": 2, "lps": "3"}, "a.b": 4}
    paths = {"metric": "meta.name", "time": "meta.at.1", "labels": ["meta.k8s.pod"]}
    decoded = decode_values(row, values=["data.bar", "data.lps", "a.b"], **paths)
    assert get_named_values(decoded) == [
        ('pump.data.bar{meta.k8s.pod="p"}', 2),
        ('pump.data.lps{meta.k8s.pod="p"}', 3),
        ('pump.a.b{meta.k8s.pod="p"}', 4),
    ]
    assert set(decoded.points.time_ms.tolist()) == {NOW_MS + 1000}


def test_invalid_or_null_value_is_isolated_within_row():
    decoded = decode_values({"a": "x", "b": None, "c": 3}, {"a": None}, values=["a", "b", "c"], labels=[])
    assert (get_named_values(decoded), decoded.skipped_count) == ([("c", 3)], 1)
    assert get_causes(decoded) == ["value_not_number", "missing_value"]


def test_multivariate_row_is_named_by_metric_or_topic():
    settings = {"values": ["a", "b"], "labels": ["id"], "multivariate": True}
    assert get_named_values(decode_values({"id": 1, "a": 1}, **settings)) == [('metrics{id="1"}', {"a": 1, "b": None})]
    assert get_named_values(decode_values({"n": "x", "a": 1, "b": 2}, metric="n", **settings)) == [
        ("x", {"a": 1, "b": 2})
    ]


def test_labels_equal_in_python_remain_distinct():
    rows = [{"l": label, "v": 1} for label in (1, True, 1.0, "1", 0, False, None, "", [1], {"k": 1}, {"k": True})]
    views = build_point_views(decode_values(*rows, *rows, values=["v"], labels=["l"]).points)
    texts = ["1", "true", "1", "1", "0", "false", "", "", "1", "1", "true"]
    assert ["".join(view["labels"].values()) for view in views] == texts * 2
