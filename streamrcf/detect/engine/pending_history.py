"""The part of a series' history that has not been drained, and the bookkeeping of what has."""

from dataclasses import dataclass, field
from typing import NamedTuple


class HistoryPosition(NamedTuple):
    """The `point_count` and `entry_count` of a series at the end of a chunk."""

    point_count: int
    entry_count: int


class PendingSnapshot(NamedTuple):
    """A `Snapshot` before compression, which is spent only on one that is still the newest at the next drain."""

    history_epoch: int
    entry_count: int
    columns: tuple[str, ...]
    model_state: bytes


@dataclass(slots=True)
class PendingHistory:
    """What the next change of a series will contain."""

    entries: bytearray = field(default_factory=bytearray)
    snapshot: PendingSnapshot | None = None
    # The end of the last drained chunk.
    drained_position: HistoryPosition = HistoryPosition(0, 0)  # noqa: RUF009
    # The ends of stored chunks up to which a later snapshot can make the history unnecessary.
    truncation_positions: list[HistoryPosition] = field(default_factory=list)
    # See `SeriesChange.keep_from`.
    keep_from: int = 0

    @property
    def nbytes(self) -> int:
        """The size of the undrained entries and snapshot."""
        return len(self.entries) + (len(self.snapshot.model_state) if self.snapshot else 0)

    def append_entries(self, entries: memoryview) -> None:
        """Add encoded journal entries."""
        self.entries += entries

    def replace_snapshot(self, snapshot: PendingSnapshot) -> None:
        """Make `snapshot` the one that the next change contains."""
        self.snapshot = snapshot

    def mark_drained(self, position: HistoryPosition, ring_size: int) -> None:
        """Discard the entries up to `position` and the snapshot, and advance `keep_from`.

        A load needs the `ring_size` entries before the snapshot, and all after it.
        """
        if self.snapshot:
            first_needed_entry = self.snapshot.entry_count - ring_size
            for point_count, entry_count in self.truncation_positions:
                if entry_count <= first_needed_entry:
                    self.keep_from = max(self.keep_from, point_count)
            self.truncation_positions = [
                *(end for end in self.truncation_positions if end.entry_count > first_needed_entry),
                position,
            ]
        self.drained_position = position
        self.entries = bytearray()
        self.snapshot = None
