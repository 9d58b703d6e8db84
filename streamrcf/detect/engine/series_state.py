"""The state of one series in memory."""

import struct
from functools import cached_property

import numpy as np
import orjson
from numpy.typing import NDArray

from streamrcf.detect.alerting.incidents import Incident
from streamrcf.detect.engine.buffer_layout import (
    SERIES_OBJECT_BYTES,
    BufferLayout,
    CompiledSettings,
    get_scratch_buffer,
)
from streamrcf.detect.engine.pending_history import PendingHistory, PendingSnapshot
from streamrcf.detect.engine.scoring import fit_series
from streamrcf.detect.engine.slabs import MemoryBlock
from streamrcf.detect.model import pipeline
from streamrcf.detect.structs import SeriesHeader, SeriesProgress, view_record
from streamrcf.jit.record_types import ByteArray
from streamrcf.records import build_series_fields, compute_id_key

# The columns of a series whose points are single numbers. Compared by identity.
SCALAR_COLUMNS = ("",)
# The name that output records give to that column once the series has named columns too.
_SCALAR_COLUMN_NAME = "value"
_HEADER_BYTES = SeriesHeader.dtype.itemsize
_INCIDENT_BYTES = Incident.dtype.itemsize
_PROGRESS_FORMAT = struct.Struct(f"{len(SeriesProgress.dtype.names or ())}q")


class SeriesState:
    """A header with the incidents, which never moves, and a buffer, which is replaced when the series outgrows it."""

    def __init__(
        self,
        name: str,
        columns: tuple[str, ...],
        compiled_settings: CompiledSettings,
        has_journal: bool,
        sensitivity_count: int,
    ) -> None:
        self.name = name
        self._set_columns(columns)
        self.compiled_settings = compiled_settings
        self.has_journal = has_journal
        self.pending_history = PendingHistory()
        # The memory that `update_nbytes` last reported.
        self.nbytes = 0
        self.header_memory = np.zeros(_HEADER_BYTES + sensitivity_count * _INCIDENT_BYTES, np.uint8)
        self.header_address: int = self.header_memory.ctypes.data
        self._header = view_record(self.header_memory, 0, SeriesHeader)
        self._header.seed = compute_id_key(name, f"seed {compiled_settings.settings.seed}")[0] >> 1
        self._header.next_fit_count = pipeline.FIRST_FIT_COUNT
        self.progress = self._header.progress
        # The last argument and result of `find_column_indices`.
        self._cached_columns: tuple[str, ...] = ()
        self._cached_column_indices: list[int] = []
        self._allocate_buffer(compiled_settings.get_layout(len(columns), has_forest=False))
        if self.columns is not SCALAR_COLUMNS:
            self._take_snapshot()  # Only a snapshot stores the column names.

    @property
    def incident_memory(self) -> ByteArray:
        """The bytes of the `Incident` at the series' own sensitivity."""
        return self.header_memory[_HEADER_BYTES : _HEADER_BYTES + _INCIDENT_BYTES]

    @property
    def incident(self) -> Incident:
        """The incident at the series' own sensitivity."""
        return view_record(self.incident_memory, 0, Incident)

    @property
    def model_state(self) -> ByteArray:
        """The bytes that a snapshot stores."""
        return self.buffer[self.layout.model_state_slice]

    @cached_property
    def score_prefix(self) -> bytes:
        """The 16 bytes that key the ids of the series' scores, followed by the JSON fields that name the series."""
        name_fields = orjson.dumps(build_series_fields(self.name))[1:-1]
        return struct.pack("<QQ", *compute_id_key(self.name, "score")) + name_fields

    def get_progress_fields(self) -> tuple[int, ...]:
        """Return the fields of `progress` in their order."""
        return _PROGRESS_FORMAT.unpack_from(self.header_memory.data)

    def get_section(self, name: str) -> NDArray[np.generic]:
        """Return the section `name` of the buffer, by reference."""
        dtype, byte_offset = self.layout.sections[name]
        return np.ndarray(dtype.shape, dtype.base, self.buffer, byte_offset)

    def update_nbytes(self) -> int:
        """Recompute `nbytes`, and return its increase."""
        previous_nbytes = self.nbytes
        self.nbytes = self.layout.nbytes + SERIES_OBJECT_BYTES + self.pending_history.nbytes
        return self.nbytes - previous_nbytes

    def find_column_indices(self, columns: tuple[str, ...]) -> list[int] | None:
        """Return the index in the series of each of a point's `columns`, or None if one of them is new."""
        if columns != self._cached_columns:
            index_by_column = {column: index for index, column in enumerate(self.columns)}
            if not all(column in index_by_column for column in columns):
                return None
            self._cached_columns = columns
            self._cached_column_indices = [index_by_column[column] for column in columns]
        return self._cached_column_indices

    def extend_columns(self, columns: tuple[str, ...]) -> None:
        """Change to `columns`, which start with the current ones. A replay cannot cross this, so a snapshot follows."""
        self._set_columns(columns)
        self.progress.point_count += 1
        self.reallocate_buffer(self.layout.has_forest)
        self.fit_model()

    def restart_model(self) -> None:
        """Discard the model and the history, since later samples have another unit. Preprocessing state is kept."""
        accumulators = self.get_section("accumulators").copy()
        self._allocate_buffer(self.compiled_settings.get_layout(len(self.columns), has_forest=False))
        self.get_section("accumulators")[:] = accumulators
        self._header.journal_bytes = 0
        self._header.next_fit_count = pipeline.FIRST_FIT_COUNT
        progress = self.progress
        self.pending_history = PendingHistory(keep_from=progress.point_count)
        progress.point_count += 1
        progress.history_epoch = progress.point_count
        progress.entry_count = progress.entry_bytes = progress.last_entry_ms = 0
        self._take_snapshot()

    def flush_and_fit(self) -> None:
        """Handle `StopReason.FLUSH_OR_FIT_DUE`."""
        self.flush_journal()
        if self.progress.entry_count == self._header.next_fit_count:
            self.fit_model()

    def flush_journal(self) -> None:
        """Move the entries in the journal buffer to `pending_history`."""
        if byte_count := self._header.journal_bytes:
            offset = self.layout.journal_offset
            self.pending_history.append_entries(self.buffer.data[offset : offset + byte_count])
            self._header.journal_bytes = 0

    def fit_model(self) -> None:
        """Take a snapshot and then, if the series has enough entries, fit its model and schedule the next fit."""
        self._take_snapshot()
        if (entry_count := self.progress.entry_count) >= pipeline.FIRST_FIT_COUNT:
            if not self.layout.has_forest:
                self.reallocate_buffer(has_forest=True)
            fit_series(self.header_address, get_scratch_buffer())
            self._header.next_fit_count = pipeline.get_next_fit_count(entry_count, self._header.seed)

    def reallocate_buffer(self, has_forest: bool) -> None:
        """Copy the series to a buffer that fits its columns, and a forest if `has_forest`. The forest is not copied."""
        self.flush_journal()
        old_sections = {name: self.get_section(name) for name in self.layout.sections}
        old_layout = self.layout
        old_block = self._block
        self._allocate_buffer(self.compiled_settings.get_layout(len(self.columns), has_forest))
        self.get_section("values")[:, old_layout.column_count :] = np.nan
        del old_sections["journal"], old_sections["forest"]
        for name, section in old_sections.items():
            self.get_section(name)[tuple(map(slice, section.shape))] = section
        del old_block  # The old sections were valid up to here.

    def load_memory(self, header_memory: bytes, buffer: bytes, pending_history: PendingHistory) -> None:
        """Replace the state by that of a pickled series with the same settings and columns."""
        self.header_memory[:] = np.frombuffer(header_memory, np.uint8)
        self._allocate_buffer(self.compiled_settings.get_layout(len(self.columns), bool(self._header.has_forest)))
        self.buffer[:] = np.frombuffer(buffer, np.uint8)
        self.pending_history = pending_history

    def _set_columns(self, columns: tuple[str, ...]) -> None:
        self.columns = SCALAR_COLUMNS if columns == SCALAR_COLUMNS else columns
        # The columns as output records name them.
        self.column_names = tuple(column or _SCALAR_COLUMN_NAME for column in columns) if "" in columns else columns

    def _allocate_buffer(self, layout: BufferLayout) -> None:
        """Replace the buffer by zeros in `layout`, and point the header to it."""
        self.layout = layout
        self._block = MemoryBlock(layout.nbytes)
        self.buffer = self._block.memory
        header = self._header
        header.settings_address = self.compiled_settings.address
        header.has_named_columns = self.columns is not SCALAR_COLUMNS
        header.has_forest = layout.has_forest
        header.column_count = layout.column_count
        header.feature_count = layout.model.feature_count
        header.ring_size = layout.model.ring_size
        header.journal_limit = layout.journal_limit if self.has_journal else 0
        buffer_address = self.buffer.ctypes.data
        for name, section in layout.sections.items():
            setattr(header, f"{name}_address", buffer_address + section.byte_offset)

    def _take_snapshot(self) -> None:
        if self.has_journal:
            progress = self.progress
            self.pending_history.replace_snapshot(
                PendingSnapshot(progress.history_epoch, progress.entry_count, self.columns, self.model_state.tobytes())
            )
