"""Restoration of a series from its stored snapshot and chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.calendar import to_local_time, to_local_times
from streamrcf.detect.engine.batch import run_scoring_kernel
from streamrcf.detect.engine.buffer_layout import CompiledSettings
from streamrcf.detect.engine.pending_history import HistoryPosition, PendingHistory
from streamrcf.detect.engine.series_state import SCALAR_COLUMNS, SeriesState
from streamrcf.detect.model import pipeline
from streamrcf.detect.model.column import Column
from streamrcf.detect.model.seeding import ColumnPrior, restore_week, seed_column
from streamrcf.detect.persistence import model_version_2
from streamrcf.detect.persistence.chunks import (
    Chunk,
    CorruptHistoryError,
    DecodedHistory,
    Snapshot,
    decode_history,
    decode_retained_history,
    decode_stored,
    decompress_model_state,
    merge_decoded_chunks,
)
from streamrcf.detect.structs import Sample, SeriesHeader, SeriesProgress, view_record
from streamrcf.jit.record_types import ByteArray
from streamrcf.points import MIN_TIMESTAMP_MS


class RestoredSeries(NamedTuple):
    """A loaded series. `has_relearned` is True if its stored model state did not fit the settings or the model."""

    state: SeriesState
    has_relearned: bool


class _StoredSeries(NamedTuple):
    chunks: list[Chunk]
    merged_chunk: Chunk
    snapshot: Snapshot | None
    columns: tuple[str, ...]


def restore_series(
    encoded_snapshot: bytes | None,
    encoded_chunks: Iterable[bytes],
    settings: CompiledSettings,
    create_state: Callable[[tuple[str, ...]], SeriesState],
) -> RestoredSeries:
    """Restore a series exactly if possible, and else relearn it, with the seasons of an earlier model version.

    `create_state` makes an empty one from its columns.
    """
    chunks, chunk, snapshot, columns = _decode_series(encoded_snapshot, encoded_chunks)
    state = create_state(columns[: settings.max_column_count])
    has_same_preprocessing = chunk.preprocessing_fingerprint == settings.preprocessing_fingerprint
    has_same_settings = chunk.model_fingerprint == settings.model_fingerprint
    can_replay = has_same_preprocessing and _has_needed_entries(snapshot, chunk, settings.ring_size)
    can_replay = can_replay and (has_same_settings or _is_model_reusable(snapshot, state))
    history = (decode_history if can_replay else decode_retained_history)(chunk, len(columns))
    if can_replay:
        _replay_history(state, snapshot, chunk, history)
        _mark_stored(state, [stored for stored in chunks if stored.history_epoch == chunk.history_epoch])
        if not has_same_settings:
            _refit_from_history(state, history, chunk.first_entry)
    else:
        priors: list[ColumnPrior] = []
        if snapshot and snapshot.model_version == model_version_2.MODEL_VERSION:
            priors = model_version_2.read_priors(decompress_model_state(snapshot), len(columns))
            chunk = msgspec.structs.replace(chunk, incident=model_version_2.convert_incident(chunk.incident))
        if has_same_preprocessing:
            _relearn_history(state, chunk, history, priors)
        else:
            _restart_history(state, chunk)
    _copy_stored_bytes(state.incident_memory, chunk.incident)
    state.incident.column %= len(state.columns)
    if has_same_preprocessing:
        _restore_preprocessing(state, chunk)
    return RestoredSeries(state, has_relearned=not (can_replay and has_same_settings))


def migrate_pickled_series(state: SeriesState, header: bytes, buffer: bytes) -> None:
    """Fill the empty `state` from the `header` and `buffer` of a series that was pickled with model version 2.

    A pickle has the retained values without their times, so these are estimated from the series' interval.
    """
    column_count = len(state.columns)
    memory = model_version_2.split_buffer(header, buffer, column_count, state.compiled_settings.settings.shingle > 0)
    progress_fields = np.frombuffer(header, SeriesProgress.dtype, 1).item()
    chunk = Chunk(0, 0, *progress_fields, b"", memory.accumulators, 0, b"")  # type: ignore[call-arg]
    entries = np.arange(max(chunk.entry_count - len(memory.value_ring), 0), chunk.entry_count)
    ages_ms = (chunk.entry_count - 1 - entries) * model_version_2.read_interval(memory.model_state)
    values = memory.value_ring[entries % len(memory.value_ring)]
    zeros = np.zeros(len(entries), np.float32)
    time_ms = np.maximum(chunk.last_entry_ms - np.rint(ages_ms).astype(np.int64), MIN_TIMESTAMP_MS)
    history = DecodedHistory(time_ms, values, np.zeros(values.shape, np.float32), zeros, zeros)
    priors = model_version_2.read_priors(memory.model_state, column_count)
    _relearn_history(state, chunk, history, priors)
    if len(entries):
        for column, prior, local_ms, column_values in _iter_seeded_columns(state, history, priors):
            restore_week(column, prior, local_ms, column_values)
        state.fit_model()
    offsets = range(model_version_2.HEADER_BYTES, len(header), model_version_2.INCIDENT_BYTES)
    incidents = b"".join(model_version_2.convert_incident(header[offset:]) for offset in offsets)
    _copy_stored_bytes(state.header_memory[SeriesHeader.dtype.itemsize :], incidents)
    _restore_preprocessing(state, chunk)


def continue_series(state: SeriesState, encoded_snapshot: bytes | None, encoded_chunks: Sequence[bytes]) -> None:
    """Make `state`, which has learned history, take the place of a stored series that has the same settings.

    It learns that series' retained entries after its own, and takes over its incident and its position in time.
    """
    # No incident of the history was published.
    state.incident_memory[:] = 0
    state.progress.point_count += 1
    if not encoded_chunks:
        return
    _, chunk, _, columns = _decode_series(encoded_snapshot, encoded_chunks)
    history = decode_retained_history(chunk, len(columns))
    values = np.full((len(history.time_ms), len(state.columns)), np.nan)
    for index, column in enumerate(state.columns):
        if column in columns:
            values[:, index] = history.values[:, columns.index(column)]
    earlier_rows = np.flatnonzero(history.time_ms <= state.progress.last_entry_ms)
    start_row = int(earlier_rows[-1]) + 1 if len(earlier_rows) else 0
    state.progress.point_count += len(values) - start_row
    _learn_entries(state, history._replace(values=values), start_row, is_replay=False)
    _copy_stored_bytes(state.incident_memory, chunk.incident)
    incident_column = columns[state.incident.column % len(columns)]
    state.incident.column = state.columns.index(incident_column) if incident_column in state.columns else 0
    if chunk.time_ms >= state.progress.time_ms:
        state.get_section("accumulators").view(np.uint8)[:] = 0
        has_same_columns = state.columns[: len(columns)] == columns
        _restore_preprocessing(state, chunk if has_same_columns else msgspec.structs.replace(chunk, accumulators=b""))


def find_first_retained_time(encoded_snapshot: bytes | None, encoded_chunks: Sequence[bytes]) -> int | None:
    """Return the time of the oldest entry from which a stored series relearns, or None if it has no entry."""
    if not encoded_chunks:
        return None
    _, chunk, _, columns = _decode_series(encoded_snapshot, encoded_chunks)
    times_ms = decode_retained_history(chunk, len(columns)).time_ms
    return int(times_ms[0]) if len(times_ms) else None


def _decode_series(encoded_snapshot: bytes | None, encoded_chunks: Iterable[bytes]) -> _StoredSeries:
    chunks = [decode_stored(chunk, Chunk) for chunk in encoded_chunks]
    if not chunks:
        raise CorruptHistoryError("it has no chunk")
    chunk = merge_decoded_chunks(chunks)
    snapshot = decode_stored(encoded_snapshot, Snapshot) if encoded_snapshot else None
    columns = snapshot.columns if snapshot else SCALAR_COLUMNS
    return _StoredSeries(chunks, chunk, snapshot, columns)


def _has_needed_entries(snapshot: Snapshot | None, chunk: Chunk, ring_size: int) -> bool:
    """Return True if `chunk` has the entries from `ring_size` before `snapshot` on.

    Of a smaller ring, a store can have more by chance, on which the result must not depend.
    """
    snapshot_entry_count = snapshot.entry_count if snapshot else 0
    return (
        (snapshot is None or snapshot.history_epoch == chunk.history_epoch)
        and min(ring_size, snapshot_entry_count) <= chunk.ring_size
        and chunk.first_entry <= max(snapshot_entry_count - ring_size, 0)
        and snapshot_entry_count <= chunk.entry_count
    )


def _is_model_reusable(snapshot: Snapshot | None, state: SeriesState) -> bool:
    """Return True if `snapshot`, which has other settings, has the layout and the local time of the empty `state`."""
    if snapshot is None or snapshot.model_version != pipeline.MODEL_VERSION or snapshot.columns != state.columns:
        return False
    model_state = decompress_model_state(snapshot)
    if len(model_state) != len(state.model_state):
        return False
    time_ms, local_ms = pipeline.read_last_times(model_state)
    return bool(to_local_time(state.compiled_settings.resolved.clock_changes, time_ms) == local_ms)


def _refit_from_history(state: SeriesState, history: DecodedHistory, first_entry: int) -> None:
    """Take a snapshot under the new settings, from which a later load continues with the stored `history`."""
    progress = state.progress
    progress.point_count += 1
    _fill_rings(state, history, first_entry, progress.entry_count)
    pipeline.forget_distances(state.model_state)
    state.fit_model()


def _replay_history(state: SeriesState, snapshot: Snapshot | None, chunk: Chunk, history: DecodedHistory) -> None:
    """Bring the model of the empty `state` to the end of `chunk`."""
    if snapshot:
        _load_snapshot(state, snapshot, history, chunk.first_entry)
    progress = state.progress
    _learn_entries(state, history, start_row=progress.entry_count - chunk.first_entry, is_replay=True)
    progress.point_count = chunk.point_count
    progress.history_epoch = chunk.history_epoch
    progress.entry_count = chunk.entry_count
    progress.entry_bytes = chunk.entry_bytes
    progress.last_entry_ms = chunk.last_entry_ms


def _load_snapshot(state: SeriesState, snapshot: Snapshot, history: DecodedHistory, first_entry: int) -> None:
    """Bring `state` to just after the fit that followed `snapshot`. Row 0 of `history` is entry `first_entry`."""
    entry_count = snapshot.entry_count
    if entry_count >= pipeline.FIRST_FIT_COUNT:
        state.reallocate_buffer(has_forest=True)
    model_state = decompress_model_state(snapshot)
    if len(model_state) != len(state.model_state):
        raise CorruptHistoryError(
            f"its snapshot has {len(model_state)} bytes of model state, not {len(state.model_state)}"
        )
    state.model_state[:] = np.frombuffer(model_state, np.uint8)
    _fill_rings(state, history, first_entry, entry_count)
    progress = state.progress
    progress.entry_count = entry_count
    state.fit_model()


def _fill_rings(state: SeriesState, history: DecodedHistory, first_entry: int, entry_count: int) -> None:
    """Fill the ring buffers with the newest of the first `entry_count` entries. Row 0 of `history` is `first_entry`."""
    ring_size = state.layout.model.ring_size
    oldest_entry = max(entry_count - ring_size, 0)
    # The first entry in row 0 of the ring. The entries before it and those from it on are each contiguous.
    wrap_entry = min(oldest_entry + -oldest_entry % ring_size, entry_count)
    for section_name, source in ("values", history.values), ("residuals", history.residuals):
        ring = state.get_section(section_name)
        for start, end in (oldest_entry, wrap_entry), (wrap_entry, entry_count):
            ring_row = start % ring_size
            ring[ring_row : ring_row + end - start] = source[start - first_entry : end - first_entry]


def _mark_stored(state: SeriesState, chunks: list[Chunk]) -> None:
    """Record that `chunks`, all of the current history epoch, hold everything in `state`."""
    positions = [HistoryPosition(chunk.point_count, chunk.entry_count) for chunk in chunks]
    state.pending_history = PendingHistory(
        drained_position=max(positions),
        truncation_positions=positions,
        keep_from=max(state.progress.history_epoch - 1, 0),
    )


def _relearn_history(state: SeriesState, chunk: Chunk, history: DecodedHistory, priors: list[ColumnPrior]) -> None:
    """Start the empty `state` from the `priors` of its columns, if it has any, and learn `history` again."""
    for column, prior, local_ms, values in _iter_seeded_columns(state, history, priors):
        seed_column(column, prior, local_ms, values)
    _restart_history(state, chunk)
    _learn_entries(state, history, start_row=0, is_replay=False)


def _iter_seeded_columns(
    state: SeriesState, history: DecodedHistory, priors: list[ColumnPrior]
) -> Iterator[tuple[Column, ColumnPrior, NDArray[np.int64], NDArray[np.float64]]]:
    """Yield each column of `state` that has a prior, with that prior and the local times and values of `history`."""
    local_ms = to_local_times(state.compiled_settings.resolved.clock_changes, history.time_ms)
    columns = state.get_section("columns").view(Column.dtype)
    for index, prior in enumerate(priors[: len(columns)]):
        yield view_record(columns, index, Column), prior, local_ms, history.values[:, index]


def _restart_history(state: SeriesState, chunk: Chunk) -> None:
    """Start a history that replaces the one up to `chunk`, whose residuals and distances belong to another model."""
    progress = state.progress
    progress.point_count = progress.history_epoch = chunk.point_count + 1
    state.pending_history = PendingHistory(keep_from=chunk.point_count)
    state.fit_model()


def _learn_entries(state: SeriesState, history: DecodedHistory, start_row: int, is_replay: bool) -> None:
    """Pass the entries of `history` from `start_row` on through the model of `state`."""
    column_count = len(state.columns)
    sample_values = np.ascontiguousarray(history.values[start_row:, :column_count]).reshape(-1)
    samples = np.zeros(len(history.time_ms) - start_row, Sample.dtype)
    samples["header_address"] = state.header_address
    samples["time_ms"] = history.time_ms[start_row:]
    samples["value_offset"] = np.arange(len(samples)) * column_count
    samples["standard_error"] = history.standard_errors[start_row:]
    if is_replay:
        samples["distance"] = history.distances[start_row:]
    run_scoring_kernel(samples, sample_values, [state], is_replay)


def _restore_preprocessing(state: SeriesState, chunk: Chunk) -> None:
    """Restore the position in time, the counter readings and the open aggregation interval."""
    progress = state.progress
    progress.time_ms = chunk.time_ms
    progress.tie_count = chunk.tie_count
    progress.rewind_count = chunk.rewind_count
    progress.time_jump_ms = chunk.time_jump_ms
    progress.since_time_jump_ms = chunk.since_time_jump_ms
    _copy_stored_bytes(state.get_section("accumulators").view(np.uint8), chunk.accumulators)


def _copy_stored_bytes(target: ByteArray, stored: bytes) -> None:
    """Copy `stored` to the zeroed `target`. It lacks its trailing zeros, and can have more columns than `target`."""
    target[: len(stored)] = np.frombuffer(stored, np.uint8)[: len(target)]
