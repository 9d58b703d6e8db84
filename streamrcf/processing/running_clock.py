"""Running time: the milliseconds during which any router was writing to the repartition topic."""

from typing import NamedTuple

import msgspec

# Bounds that no running time reaches, and whose sums and differences fit in an int64.
MIN_TIME_MS = -(2**60)
MAX_TIME_MS = 2**60

# Routers write more often than this, so a longer step of a wall clock is downtime or a clock adjustment.
_MAX_STEP_MS = 15_000
# Without this bound, a router that starts while no router writes would stay behind the others permanently.
_MAX_ROUTER_LAG_MS = 250


class RecordTime(NamedTuple):
    router_id: int
    wall_time_ms: int
    running_time_ms: int


class RunningClock(msgspec.Struct, forbid_unknown_fields=True):
    """Adds up the steps of each router's own wall clock, so the routers' clocks need not agree."""

    now_ms: int = msgspec.field(default=0, name="now")
    # The wall time and the running time of the last record, by router id.
    last_times_by_router: dict[int, tuple[int, int]] = msgspec.field(default_factory=dict, name="routers")

    def advance_time(self, router_id: int, wall_time_ms: int) -> int:
        """Account for a record that a router wrote at `wall_time_ms`, and return the record's running time."""
        if router_id not in self.last_times_by_router:
            self._remove_stopped_routers()
        last_wall_time_ms, running_time_ms = self.last_times_by_router.get(router_id, (wall_time_ms, self.now_ms))
        running_time_ms += min(max(wall_time_ms - last_wall_time_ms, 0), _MAX_STEP_MS)
        running_time_ms = max(running_time_ms, self.now_ms - _MAX_ROUTER_LAG_MS)
        self.last_times_by_router[router_id] = wall_time_ms, running_time_ms
        self.now_ms = max(self.now_ms, running_time_ms)
        return running_time_ms

    def convert_wall_time(self, router_id: int, wall_time_ms: int) -> int:
        """Return the running time at which a router wrote a record at `wall_time_ms`, perhaps to another partition.

        The result is too early if no router ran for a while since then, and never later than `now_ms`.
        """
        times_ms = self.last_times_by_router
        last_wall_time_ms, running_time_ms = times_ms.get(router_id) or max(times_ms.values(), default=(0, 0))
        return running_time_ms - max(last_wall_time_ms - wall_time_ms, 0)

    def find_latest_record(self) -> RecordTime | None:
        """Return the times of the record with the highest running time, or None before the first record."""
        records = [RecordTime(router_id, *times_ms) for router_id, times_ms in self.last_times_by_router.items()]
        return max(records, key=lambda record: record.running_time_ms, default=None)

    def _remove_stopped_routers(self) -> None:
        self.last_times_by_router = {
            router_id: (wall_time_ms, running_time_ms)
            for router_id, (wall_time_ms, running_time_ms) in self.last_times_by_router.items()
            if self.now_ms - running_time_ms < _MAX_STEP_MS
        }
