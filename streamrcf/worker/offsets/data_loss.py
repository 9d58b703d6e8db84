"""Reports records that Kafka lost: in the log, in a metric, and as a rejection."""

import logging

import msgspec

from streamrcf.processing.rejections import EncodedRejection, encode_rejection
from streamrcf.processing.sourced_points import POSITION_BITS, Source
from streamrcf.rejection_causes import RejectionCause
from streamrcf.worker.monitoring import metrics
from streamrcf.worker.offsets.cursor import OffsetGap

log = logging.getLogger(__name__)


def report_gap(source: Source, gap: OffsetGap) -> EncodedRejection:
    """Log and count the records of `gap`, and return the rejection that stands for them."""
    offsets = f"offsets {gap.start_offset} to {gap.end_offset - 1} of {source.topic} partition {source.partition}"
    # A gap that has grown by the next start gets another id.
    generation = f"{source.source_generation}-{gap.end_offset}"
    if gap.is_truncation:
        detail = f"Kafka lost {offsets} when it truncated the log; raise the topic's replication factor"
        # The same offsets can be written and lost again.
        generation += f"-{gap.log_end.leader_epoch}"
    else:
        detail = (
            f"Kafka's retention removed {offsets} before they were learned; raise the topic's retention, or add workers"
        )
    gap_source = msgspec.structs.replace(source, source_generation=generation)
    return report_lost_records(gap_source, range(gap.start_offset, gap.end_offset), gap.cause, detail)


def report_lost_records(source: Source, offsets: range, cause: RejectionCause, detail: str) -> EncodedRejection:
    """Log and count the records at `offsets`, and return the rejection that stands for them."""
    log_data_loss(source.topic, len(offsets), detail)
    return encode_rejection(source, offsets.start << POSITION_BITS, cause, detail, {"records": len(offsets)})


def log_data_loss(topic: str, record_count: int, detail: str) -> None:
    """Write the `DATA LOST` line, and add `record_count` to `streamrcf_lost_records_total`."""
    log.error("DATA LOST: %s", detail)
    metrics.lost_records.labels(topic).inc(record_count)
