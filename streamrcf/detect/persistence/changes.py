"""Conversion of what a series has learned since its last drain to a `SeriesChange`."""

import zlib

from streamrcf.detect.engine.pending_history import HistoryPosition
from streamrcf.detect.engine.series_state import SeriesState
from streamrcf.detect.model import pipeline
from streamrcf.detect.persistence.chunks import Chunk, SeriesChange, Snapshot, encode_stored

# The fastest level, since a checkpoint compresses many snapshots.
_COMPRESSION_LEVEL = 1


def drain_change(state: SeriesState) -> SeriesChange | None:
    """Return what is new in `state` since the last call, or None if nothing is or it has no journal."""
    pending = state.pending_history
    if not state.has_journal or state.progress.point_count == pending.drained_position.point_count:
        return None
    state.flush_journal()
    settings = state.compiled_settings
    chunk = Chunk(  # type: ignore[misc]
        settings.model_fingerprint,
        settings.preprocessing_fingerprint,
        *state.get_progress_fields(),  # type: ignore[arg-type]
        incident=state.incident_memory.tobytes().rstrip(b"\0"),
        accumulators=state.buffer[: state.layout.journal_offset].tobytes().rstrip(b"\0"),
        first_entry=pending.drained_position.entry_count,
        entries=bytes(pending.entries),
        ring_size=settings.ring_size,
    )
    encoded_snapshot = None
    if snapshot := pending.snapshot:
        model_state = zlib.compress(snapshot.model_state, _COMPRESSION_LEVEL)
        encoded_snapshot = encode_stored(
            Snapshot(
                snapshot.history_epoch, snapshot.entry_count, snapshot.columns, model_state, pipeline.MODEL_VERSION
            )
        )
    pending.mark_drained(HistoryPosition(chunk.point_count, chunk.entry_count), settings.ring_size)
    return SeriesChange(state.name, encode_stored(chunk), chunk.point_count, encoded_snapshot, pending.keep_from)
