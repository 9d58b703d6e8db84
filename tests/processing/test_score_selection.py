"""`worker.scores` and `worker.scores_every` select the published scores."""

from tests.support.partitions import START_TIME_S, Event, PartitionOwner, RepartitionLog, process_with_restarts


def build_log():
    log = RepartitionLog()
    for minute in range(5, 30):
        log.route([Event("cpu", START_TIME_S - 3600 + 60 * minute)])
    return log


def test_scores_every_publishes_the_first_score_of_each_interval_across_restarts(tmp_path):
    output = process_with_restarts(tmp_path, build_log().values, seed=0, worker={"scores_every": "10m"})
    assert [score["timestamp"][14:16] for score in output.scores] == ["05", "10", "20"]


def test_scores_none_publishes_nothing(tmp_path):
    assert PartitionOwner(tmp_path, worker={"scores": "none"}).process(build_log().values).scores == []
