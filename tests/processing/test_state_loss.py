"""A changelog that has lost a manifest, or has a corrupt chunk, is reported and does not stop the partition."""

import pytest

from streamrcf.state import keys
from tests.support.partitions import SMALL_DETECTOR, Event, InMemoryChangelog, PartitionOwner, RepartitionLog


def route_steps(log, step_count):
    return [
        value
        for step in range(step_count)
        for value in log.route([Event(name, log.wall_time_s, step % 5) for name in "ab"], after_s=10)
    ]


def corrupt_first_series(key, value):
    return value[:-1] if key.startswith(keys.build_series_prefix(0)) else value


def delete_manifest(key, value):
    return None if key.startswith(keys.MANIFEST_PREFIX) else value


@pytest.mark.parametrize(
    ("edit_value", "message", "restarted_names"),
    [(corrupt_first_series, "series 'a' starts again", ["a"]), (delete_manifest, "no manifest", ["a", "b"])],
)
def test_loss_is_reported_once_and_the_series_start_again(tmp_path, edit_value, message, restarted_names):
    log = RepartitionLog()
    first = PartitionOwner(tmp_path / "first", detector=SMALL_DETECTOR)
    first.process(route_steps(log, 300))
    first.write_checkpoint()
    changelog = InMemoryChangelog(
        (offset, key, edit_value(key, value)) for offset, key, value in first.changelog.records
    )
    losses = []
    for name in ("second", "third"):
        owner = PartitionOwner(tmp_path / name, changelog, detector=SMALL_DETECTOR)
        output = owner.process(route_steps(log, 1))
        losses += output.losses
        assert sorted(score["series"] for score in output.scores if score["warming_up"]) == restarted_names
        owner.write_checkpoint()
    assert [message in loss for loss in losses] == [True]
