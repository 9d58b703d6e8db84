"""The read position in one partition, and what is known about the log that it points into."""

from dataclasses import dataclass
from typing import NamedTuple

from streamrcf.kafka.leader_epochs import LogEnd
from streamrcf.rejection_causes import RejectionCause


class OffsetGap(NamedTuple):
    """The offsets from `start_offset` up to but excluding `end_offset`, whose records Kafka has lost."""

    cause: RejectionCause
    start_offset: int
    end_offset: int
    # Reading continues at `end_offset` after retention, and at `start_offset` after truncation, which reuses offsets.
    resume_offset: int
    # The log end that is valid at `resume_offset`.
    log_end: LogEnd

    @property
    def is_truncation(self) -> bool:
        return self.cause is RejectionCause.LOST_TO_TRUNCATION


@dataclass
class LogCursor:
    """The next offset to fetch from a partition. Its owner advances `offset`; `OffsetValidator` sets the rest."""

    offset: int
    # The highest log end seen. It keeps its value while `gap` is set, so that a later owner detects the same gap.
    log_end: LogEnd
    gap: OffsetGap | None = None

    @property
    def reached_gap(self) -> OffsetGap | None:
        """The gap, once every record before it has been fetched."""
        return self.gap if self.gap and self.offset >= self.gap.start_offset else None
