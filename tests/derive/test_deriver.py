"""Order, batching, storage and limits of the deriver."""

import numpy as np
import pytest

from streamrcf.config.settings import Settings
from streamrcf.derive import deriver as deriver_module
from streamrcf.derive.deriver import Deriver
from streamrcf.derive.family_kernel import MEMBER_EXPIRY_INTERVALS
from streamrcf.derive.plan import DerivePlan
from streamrcf.derive.state import DeriveState
from streamrcf.state.serialization import decode_msgpack, encode_msgpack
from tests.support.member_streams import (
    FIRST_TIME_S,
    MemberSample,
    build_points,
    collect_values,
    derive_values,
    generate_counter,
    generate_service,
    sort_samples,
)

RULES = [
    {"name": "p90", "expr": "histogram_quantile(0.9, sum by (service, le) (rate(latency_seconds_bucket[5m])))"},
    {"name": "share", "expr": 'sum(avg by (pod) (rate(requests_total{code="500"}[2m]))) / sum(memory_bytes)'},
]
PLAN = DerivePlan(Settings(derive=RULES))


@pytest.mark.parametrize("seed", range(3))
def test_output_is_identical_for_any_order_batching_and_restore(seed):
    random = np.random.default_rng(seed)
    samples = sort_samples(generate_service(seed, 90, deploy_minutes=(10, 40)) + generate_service(9, 90, "cart"))
    # Each sample arrives up to ten minutes late, and the release time allows for that.
    arrival_times_s = np.array([sample.time_s for sample in samples]) + random.uniform(0, 600, len(samples))
    state = DeriveState()
    batches = []
    for rows in np.split(arrival_times_s.argsort(), np.unique(random.integers(1, len(samples), 40))):
        deriver = Deriver(PLAN, state)
        arrival_ms = int(1000 * arrival_times_s[rows[-1]])
        deriver.add_samples(build_points([samples[row] for row in rows]), arrival_ms=arrival_ms)
        batches.append(deriver.close_intervals({0: arrival_ms - 600_000}))
        deriver.remove_expired_members(0)
        state = decode_msgpack(encode_msgpack(state), DeriveState)
    batches.append(Deriver(PLAN, state).close_intervals({}))
    assert collect_values(batches) == derive_values(samples, derive=RULES)
    assert not [name for name in state.member_names if "shop-0-" in name]


def test_derived_series_has_the_partition_key_of_its_family():
    batch = Deriver(PLAN).process_points(build_points(generate_service(0, 5)))
    for index, frame_index in zip(batch.points.index, batch.frame_indices, strict=True):
        family = batch.closed.family_keys[batch.closed.frames["family"][frame_index]]
        assert PLAN.get_partition_key(batch.points.series[index].name) == family.partition_key


@pytest.mark.parametrize("clock_error_s", [1800, -200])
def test_member_with_a_wrong_clock_does_not_disturb_the_others(clock_error_s):
    deriver = Deriver(PLAN)
    batches = []
    for time_s in range(5, 7200, 15):
        samples = generate_counter('jobs_total{pod="x"}', 10, [time_s])
        samples += generate_counter('jobs_total{pod="y"}', 10, [time_s + clock_error_s])
        deriver.add_samples(build_points(samples), wall_time_ms=(FIRST_TIME_S + time_s) * 1000)
        batches.append(deriver.close_intervals({}))
    rates = collect_values(batches)["jobs:rate"]
    assert max(rates) == 7140
    assert [rates[time_s] for time_s in range(1980, 7200, 60)] == pytest.approx([20] * 87)


def test_members_beyond_the_capacity_are_refused_until_others_expire():
    state = DeriveState()
    deriver = Deriver(PLAN, state, capacity=2)
    first_samples = build_points([MemberSample(f'cpu{{pod="{pod}"}}', 0, 1) for pod in "abc"])
    assert deriver.add_samples(first_samples).refused_rows.tolist() == [2]
    later_samples = [MemberSample('cpu{pod="a"}', 60 * step, 1) for step in range(1, MEMBER_EXPIRY_INTERVALS + 3)]
    deriver.process_points(build_points(later_samples))
    assert not len(deriver.add_samples(build_points([MemberSample('cpu{pod="c"}', 3600, 1)])).refused_rows)
    assert state.member_names == ['cpu{pod="a"}', 'cpu{pod="c"}']


def test_flood_of_families_leaves_capacity_for_a_new_pod():
    deriver = Deriver(PLAN, capacity=100)
    names = ['cpu{pod="old"}', *(f'flood{{key="{index}",pod="a"}}' for index in range(200)), 'cpu{pod="new"}']
    refused_rows = deriver.add_samples(build_points([MemberSample(name, 0, 1) for name in names])).refused_rows
    assert refused_rows.tolist() == list(range(90, 201))


def test_idle_family_expires_with_its_pending_samples():
    state = DeriveState()
    deriver = Deriver(PLAN, state)
    deriver.add_samples(build_points([MemberSample('cpu{pod="a"}', 0, 1)]), arrival_ms=10)
    deriver.add_samples(build_points([MemberSample('disk{pod="a"}', 0, 1)]), arrival_ms=20)
    assert deriver.remove_expired_members(min_arrival_ms=15) == ["cpu:mean"]
    assert (state.member_names, state.pending_count, state.capacity_used) == (['disk{pod="a"}'], 1, 1)


def test_pending_samples_are_bounded_when_time_stands_still(monkeypatch):
    monkeypatch.setattr(deriver_module, "MAX_PENDING_SAMPLES", 100)
    state = DeriveState()
    Deriver(PLAN, state).process_points(build_points([MemberSample('cpu{pod="a"}', 0, 1)] * 1000))
    assert state.pending_count == 100


def test_late_sample_of_an_unscored_member_is_counted():
    deriver = Deriver(DerivePlan(Settings(rollup={"score_members": False})))
    deriver.process_points(build_points([MemberSample('cpu{pod="a"}', time_s, 1) for time_s in range(0, 600, 60)]))
    assert deriver.process_points(build_points([MemberSample('cpu{pod="a"}', 61, 1)])).late_count == 1
