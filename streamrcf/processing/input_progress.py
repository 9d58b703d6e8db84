"""The routers' progress in the partitions of one input topic, in running time."""

import msgspec

from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.running_clock import MIN_TIME_MS

# A partition with no heartbeat for this long has no router, and no longer blocks the release of points.
_HEARTBEAT_TIMEOUT_MS = 60_000
# A topic is live while every partition was caught up at most this long ago: two heartbeat intervals.
_MAX_LIVE_LAG_MS = 2_000


class InputProgress(msgspec.Struct, forbid_unknown_fields=True):
    """Both lists are indexed by input partition."""

    # All records that the partition held at this running time have been routed.
    caught_up_times_ms: list[int] = msgspec.field(default_factory=list, name="caught_up")
    last_heartbeats_ms: list[int] = msgspec.field(default_factory=list, name="heard")

    @property
    def complete_time_ms(self) -> int:
        """The latest running time at which all records that the topic held have been routed."""
        return min(self.caught_up_times_ms)

    def is_live(self, running_time_ms: int) -> bool:
        """Return True if no partition has a backlog at `running_time_ms`."""
        return running_time_ms - self.complete_time_ms <= _MAX_LIVE_LAG_MS

    def get_release_time(self, now_ms: int) -> int:
        """Return `complete_time_ms` over the partitions that still have a router, or `now_ms` if none has."""
        times_ms = zip(self.caught_up_times_ms, self.last_heartbeats_ms, strict=True)
        return min(
            (caught_up_ms for caught_up_ms, heartbeat_ms in times_ms if now_ms - heartbeat_ms <= _HEARTBEAT_TIMEOUT_MS),
            default=now_ms,
        )

    def get_caught_up_times(self, record: RepartitionRecord) -> list[int]:
        """Return the caught-up time of each source in `record`."""
        if record.partition_count != len(self.caught_up_times_ms):
            return [MIN_TIME_MS] * len(record.source_statuses)
        return [self.caught_up_times_ms[status.partition] for status in record.source_statuses]

    def apply_statuses(self, record: RepartitionRecord, running_time_ms: int) -> None:
        """Apply the source statuses of `record`, which was written at `running_time_ms`."""
        if record.partition_count != len(self.last_heartbeats_ms):
            self.caught_up_times_ms = [MIN_TIME_MS] * record.partition_count
            self.last_heartbeats_ms = [running_time_ms] * record.partition_count
        for status in record.source_statuses:
            partition = status.partition
            self.last_heartbeats_ms[partition] = max(self.last_heartbeats_ms[partition], running_time_ms)
            if status.caught_up_age_ms is not None:
                caught_up_ms = running_time_ms - status.caught_up_age_ms
                self.caught_up_times_ms[partition] = max(self.caught_up_times_ms[partition], caught_up_ms)
