"""The series that are derived with no settings."""

import numpy as np
import pytest

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.points import MetricKind, Series
from tests.support.member_streams import MemberSample, derive_values, generate_counter, generate_service

RATE = 'jobs:rate{service="a"}'


def format_member(pod, metric="jobs_total", extra=""):
    return f'{metric}{{{extra}pod="{pod}",service="a"}}'


def generate_pod(pod, rate=10, start_s=5, end_s=3600, step_s=15, zero_s=-3600):
    return generate_counter(format_member(pod), rate, range(start_s, end_s, step_s), zero_s)


def assert_constant(values_by_time, expected, min_count=55):
    assert len(values_by_time) >= min_count
    assert list(values_by_time.values()) == pytest.approx([expected] * len(values_by_time))


def test_service_yields_its_signals_and_nothing_else():
    derived = derive_values(generate_service(0, 30))
    means = {name.partition("{")[0]: np.mean(list(values.values())) for name, values in derived.items()}
    assert all(name.endswith('{service="shop"}') for name in derived)
    assert means == {
        "requests:rate": pytest.approx(60, rel=0.01),
        "requests:error_ratio": pytest.approx(0.002, rel=0.2),
        "latency_seconds:rate": pytest.approx(60, rel=0.01),
        "latency_seconds:mean": pytest.approx(0.0453, rel=0.01),
        "latency_seconds:p99": pytest.approx(0.205, rel=0.05),
        "memory_bytes:mean": pytest.approx(4e8, rel=0.01),
        "memory_bytes:max": pytest.approx(4.08e8, rel=0.01),
    }


@pytest.mark.parametrize("step_s", [1, 15, 25, 60, 120])
def test_rate_is_the_sum_of_the_members_rates_at_any_scrape_interval(step_s):
    samples = generate_pod("x", step_s=step_s) + generate_pod("y", 5, start_s=11, step_s=step_s)
    assert_constant(derive_values(samples)[RATE], 15, min_count=28)


@pytest.mark.parametrize("step_s", [15, 60])
@pytest.mark.parametrize("replaced_s", [1200, 1213, 1231, 1259])
@pytest.mark.parametrize("discovery_delay_s", [1, 14, 50])
def test_deploy_leaves_no_mark_on_rate(step_s, replaced_s, discovery_delay_s):
    new_pod = generate_pod("new", start_s=replaced_s + discovery_delay_s, step_s=step_s, zero_s=replaced_s)
    samples = generate_pod("x", step_s=step_s) + generate_pod("old", start_s=9, end_s=replaced_s, step_s=step_s)
    assert_constant(derive_values(samples + new_pod)[RATE], 20)


@pytest.mark.parametrize("step_s", [15, 60])
def test_restart_leaves_no_mark_on_rate(step_s):
    restarted = generate_pod("y", end_s=1205, step_s=step_s) + generate_pod("y", 10, 1205, step_s=step_s, zero_s=1203)
    assert_constant(derive_values(generate_pod("x", step_s=step_s) + restarted)[RATE], 20)


@pytest.mark.parametrize("step_s", [15, 60])
@pytest.mark.parametrize("gap_s", [60, 100, 240])
def test_missed_scrapes_leave_no_mark_on_rate(step_s, gap_s):
    flaky = [sample for sample in generate_pod("y", step_s=step_s) if not 1220 <= sample.time_s < 1220 + gap_s]
    assert_constant(derive_values(generate_pod("x", step_s=step_s) + flaky)[RATE], 20)


@pytest.mark.parametrize("offset_s", [0, 1, 30, 59])
def test_scale_down_leaves_no_mark_at_any_scrape_offset(offset_s):
    removed = generate_pod("y", start_s=offset_s, end_s=1201, step_s=60)
    before = generate_pod("x", start_s=60, end_s=1201, step_s=60)
    after = generate_pod("x", 20, start_s=1260, step_s=60, zero_s=1200 - (1200 + 3600) / 2)
    assert_constant(derive_values(removed + before + after)[RATE], 20)


def test_scale_down_with_a_gradual_takeover_does_not_keep_the_removed_members_rate():
    minute_rates = {"x": [57] * 20 + [77] * 20, "y": [57] * 21 + [80] * 19, "removed": [57] * 21}
    samples = [
        MemberSample(format_member(pod), 60 * minute + 5, 60.0 * total, MetricKind.COUNTER)
        for pod, rates in minute_rates.items()
        for minute, total in enumerate(np.cumsum(rates))
    ]
    assert derive_values(samples)[RATE][1380] == pytest.approx(157)


def test_gap_of_all_members_has_no_points_and_no_mark():
    samples = [sample for sample in generate_pod("x") + generate_pod("y") if not 1200 < sample.time_s < 1920]
    rates = derive_values(samples)[RATE]
    assert_constant(rates, 20, min_count=45)
    assert not [time_s for time_s in rates if 1200 < time_s <= 1920]


def test_lost_member_shows_once_it_is_stale():
    rates = derive_values(generate_pod("x") + generate_pod("y", end_s=1200))[RATE]
    assert [rates[1440], rates[1560]] == pytest.approx([20, 10])


def test_drop_shows_in_its_first_interval():
    frozen = [sample._replace(value=min(sample.value, 10 * (1190 + 3600))) for sample in generate_pod("x")]
    assert derive_values(frozen)[RATE][1260] == 0


def test_first_reading_of_a_discovered_old_process_is_no_increase():
    rates = derive_values(generate_pod("x") + generate_pod("old", start_s=1205))[RATE]
    assert max(rates.values()) == pytest.approx(20)


@pytest.mark.parametrize(("start_s", "expected_ratio"), [(None, 0.5), (1190, 0.5), (-3600, 0)])
def test_first_reading_counts_unless_its_start_time_is_old(start_s, expected_ratio):
    errors = generate_counter(format_member("x", extra='code="500",'), 10, range(5, 1500, 60))
    first = MemberSample(format_member("y", extra='code="200",'), 1205, 600, MetricKind.COUNTER, start_s)
    assert 1 - derive_values([*errors, first])['jobs:error_ratio{service="a"}'][1260] == pytest.approx(expected_ratio)


def test_new_start_time_is_a_reset_although_the_value_rose():
    name = format_member("x")
    readings = [(5, 0, -9), (65, 0, -9), (125, 60, -9), (185, 120, 130), (245, 180, 130), (305, 240, 130)]
    samples = [MemberSample(name, time_s, value, MetricKind.COUNTER, start_s) for time_s, value, start_s in readings]
    assert derive_values(samples)[RATE][240] == pytest.approx(2)


def test_deltas_and_increments_yield_rates():
    deltas = [MemberSample(format_member("x"), s, 100, MetricKind.DELTA, s - 10) for s in range(7, 3600, 10)]
    increments = [MemberSample(format_member("y"), s / 2, 1, MetricKind.DELTA) for s in range(41, 7200)]
    assert_constant(derive_values(deltas + increments)[RATE], 12)


@pytest.mark.parametrize(
    ("success_labels", "error_labels"),
    [
        ('code="404"', 'code="503"'),
        ('status="2xx"', 'status="5xx"'),
        ('grpc_code="NotFound"', 'grpc_code="DeadlineExceeded"'),
        ('rpc.grpc.status_code="0"', 'rpc.grpc.status_code="14"'),
        ('http.response.status_code="200"', 'error.type="500",http.response.status_code="500"'),
    ],
)
def test_status_label_yields_error_ratio(success_labels, error_labels):
    times_s = range(5, 3600, 60)
    samples = generate_counter(f"calls_total{{{success_labels}}}", 9, times_s)
    derived = derive_values(samples + generate_counter(f"calls_total{{{error_labels}}}", 1, times_s))
    assert_constant(derived["calls:error_ratio"], 0.1)
    assert_constant(derived["calls:rate"], 10)


@pytest.mark.parametrize("name", ["requests:error_ratio", "latency_seconds:mean", "latency_seconds:p99"])
def test_few_requests_have_a_larger_standard_error(name):
    few, many = (derive_values(generate_service(0, 20, rate=rate), "standard_errors") for rate in (0.05, 50))
    name += '{service="shop"}'
    assert np.median(list(few[name].values())) > 4 * np.median(list(many[name].values())) > 0


def test_standard_error_is_larger_while_a_new_pod_is_cold():
    samples = generate_pod("x") + generate_pod("old", end_s=1200) + generate_pod("new", start_s=1205, zero_s=1190)
    errors = derive_values(samples, "standard_errors")[RATE]
    assert {time_s: error for time_s, error in errors.items() if error} == pytest.approx({1260: 2, 1320: 2, 1380: 2})


def test_sparse_buckets_yield_p99():
    times_s = range(5, 3600, 60)
    fast = generate_counter('wait_bucket{gt="1",le="2"}', 98, times_s)
    slow = generate_counter('wait_bucket{gt="8",le="16"}', 2, times_s)
    assert_constant(derive_values(fast + slow)["wait:p99"], 12)


def test_summary_yields_the_highest_p99_of_its_members():
    samples = []
    for pod, p99 in ("x", 0.2), ("y", 0.3):
        samples += generate_counter(f'wait_count{{pod="{pod}"}}', 10, range(5, 3600, 60))
        samples += generate_counter(f'wait_sum{{pod="{pod}"}}', 1, range(5, 3600, 60))
        samples += [MemberSample(f'wait{{pod="{pod}",quantile="0.99"}}', s, p99) for s in range(5, 3600, 60)]
    derived = derive_values(samples)
    for name, expected in {"wait:p99": 0.3, "wait:mean": 0.1, "wait:rate": 20}.items():
        assert_constant(derived[name], expected)


def generate_memory(pod, start_s, end_s, is_new=False, level=400):
    times_s = np.arange(start_s, end_s, 60)
    values = level * (1 - is_new * 0.4 * np.exp(-(times_s - start_s) / 300))
    return [MemberSample(format_member(pod, "memory"), *pair) for pair in zip(times_s, values.round(), strict=True)]


@pytest.mark.parametrize("signal", ["mean", "max"])
@pytest.mark.parametrize("new_pod", ["new", "old"], ids=["deploy", "restart"])
def test_warm_up_of_new_processes_leaves_no_mark_on_gauge(signal, new_pod):
    samples = []
    for replica in range(3):
        samples += generate_memory(f"old{replica}", 5, 1200 + 60 * replica)
        samples += generate_memory(f"{new_pod}{replica}", 1265 + 60 * replica, 7200, is_new=True)
    values = derive_values(samples)[f'memory:{signal}{{service="a"}}']
    assert len(values) > 85
    assert list(values.values()) == pytest.approx([400] * len(values), rel=0.005)


@pytest.mark.parametrize(("new_level", "shown_s"), [(0, 1560), (900, 1440)])
def test_changed_level_of_new_process_shows_after_its_warm_up(new_level, shown_s):
    samples = generate_memory("old", 5, 1100) + generate_memory("new", 1205, 3600, level=new_level)
    assert derive_values(samples)['memory:mean{service="a"}'][shown_s] == new_level


def test_missed_scrape_leaves_no_mark_on_gauge():
    flaky = [sample for sample in generate_memory("y", 5, 3600, level=800) if not 1200 < sample.time_s < 1400]
    assert_constant(derive_values(generate_memory("x", 5, 3600) + flaky)['memory:mean{service="a"}'], 600)


def test_gauge_with_a_counters_name_is_rolled_up_as_a_gauge():
    name = format_member("x", "threads_count")
    derived = derive_values([MemberSample(name, 60 * step, 50 + step % 2, MetricKind.COUNTER) for step in range(60)])
    assert max(derived['threads:rate{service="a"}']) <= 300
    assert derived['threads:mean{service="a"}'][3000] == 50


def test_counters_that_lost_a_label_are_summed_under_their_name():
    times_s = range(5, 3600, 10)
    samples = generate_counter('jobs_total{__member__="a"}', 10, times_s, zero_s=-100_000)
    derived = derive_values(samples + generate_counter('jobs_total{__member__="b"}', 10, times_s))
    assert list(derived) == ["jobs_total"]
    assert np.diff(list(derived["jobs_total"].values())) / 60 == pytest.approx([20] * 58)


def test_extreme_values_do_not_spoil_later_intervals():
    samples = generate_pod("x")
    samples[40] = samples[40]._replace(value=1.7e308)
    assert derive_values(samples)[RATE][3000] == pytest.approx(10)


@pytest.mark.parametrize(
    ("name", "rollup", "is_scored", "family_name"),
    [
        ('cpu{host="a"}', {}, True, None),
        ('cpu{instance="a"}', {}, True, None),
        ('cpu{instance="a",job="node"}', {}, True, 'cpu{job="node"}'),
        ('cpu{k8s.pod.name="a",k8s.pod.uid="1",node="n",zone="z"}', {}, True, 'cpu{zone="z"}'),
        ('cpu{host="a"}', {"instance_labels": ["host"]}, True, "cpu"),
        ('cpu{pod="a"}', {"score_members": False}, False, "cpu"),
        ('cpu{host="a"}', {"score_members": False}, True, None),
        ('wait_bucket{le="1"}', {}, False, "wait"),
        ('wait_bucket{le="1",pod="a"}', {"enabled": False}, True, None),
        ('orders_total{status="paid"}', {}, True, None),
    ],
)
def test_series_classification(name, rollup, is_scored, family_name):
    role = DerivePlan(Settings(rollup=rollup)).classify_series(Series(name))
    assert role.is_scored == is_scored
    assert [each.family.partition_key for each in role.memberships] == ([family_name] if family_name else [])
