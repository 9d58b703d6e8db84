import pytest

from tests.support.partitions import Event, PartitionOwner, RepartitionLog

INPUT_NAME = 'input{topic="metrics"}'


def route_every_second(log, names, duration_s, clock_lags_s=None):
    for _ in range(duration_s):
        log.route([Event(name, log.wall_time_s + 1 - (clock_lags_s or {}).get(name, 0)) for name in names])


def get_silence_alerts(directory, log):
    return [alert for alert in PartitionOwner(directory).process(log.values).alerts if alert["kind"] == "silence"]


def test_stopped_series_raises_one_incident(tmp_path):
    log = RepartitionLog()
    route_every_second(log, ["a", "b"], 30)
    route_every_second(log, ["a"], 90)
    route_every_second(log, ["a", "b"], 1)
    alerts = get_silence_alerts(tmp_path, log)
    assert [(alert["series"], alert["status"]) for alert in alerts] == [("b", "firing"), ("b", "resolved")]
    assert not any(alert["historical"] for alert in alerts)


def test_worker_downtime_and_slow_producer_clock_are_no_silence(tmp_path):
    log = RepartitionLog()
    clock_lags_s = {"a": 0, "slow": 600}
    route_every_second(log, clock_lags_s, 30, clock_lags_s)
    backlog = [
        Event(name, log.wall_time_s + step - lag_s) for step in range(1, 3001) for name, lag_s in clock_lags_s.items()
    ]
    log.route(backlog[:3000], lagging=[0], after_s=3000)
    log.route(backlog[3000:], after_s=0)
    route_every_second(log, clock_lags_s, 90, clock_lags_s)
    assert get_silence_alerts(tmp_path, log) == []


def test_stopped_input_raises_one_incident_for_all_its_series(tmp_path):
    log = RepartitionLog()
    route_every_second(log, ["a", "b", "c"], 30)
    log.send_heartbeats(300)
    route_every_second(log, ["a", "b", "c"], 90)
    alerts = get_silence_alerts(tmp_path, log)
    assert [(alert["series"], alert["status"]) for alert in alerts] == [
        (INPUT_NAME, "firing"),
        (INPUT_NAME, "resolved"),
    ]
    assert alerts[0]["level"] == "high"


@pytest.mark.parametrize(("period_s", "batch_size"), [(1800, 1), (300, 30)])
def test_slow_or_batched_input_is_not_silent(tmp_path, period_s, batch_size):
    log = RepartitionLog()
    for _ in range(8):
        events = [Event("a", log.wall_time_s - period_s + period_s // batch_size * step) for step in range(batch_size)]
        log.route(events[: batch_size // 2])
        log.route(events[batch_size // 2 :])
        log.send_heartbeats(period_s // 10, after_s=10)
    assert get_silence_alerts(tmp_path, log) == []


def test_batched_series_and_series_whose_clock_goes_back_are_not_silent(tmp_path):
    log = RepartitionLog()
    for step in range(200):
        now_s = log.wall_time_s
        events = [Event("live", now_s), Event("reset", now_s - 1800 * (step > 50))]
        if step % 30 == 29:
            events += [Event("batched", now_s - age_s) for age_s in range(300, 0, -10)]
        log.route(events, after_s=10)
    assert get_silence_alerts(tmp_path, log) == []
