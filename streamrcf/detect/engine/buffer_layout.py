"""The settings of a series in the form that kernels read, and the layout of its buffer."""

import threading
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.config.detector import ModelSettings, PreprocessingSettings
from streamrcf.detect.alerting.severity import compute_alert_threshold
from streamrcf.detect.engine.journal import get_max_entry_bytes
from streamrcf.detect.engine.preprocessing import AGGREGATE_NAMES, ColumnAccumulator
from streamrcf.detect.model import pipeline
from streamrcf.detect.rules import ResolvedSettings
from streamrcf.detect.structs import DECLARED_KIND, KernelSettings, view_record
from streamrcf.jit.alignment import CACHE_LINE_BYTES, allocate_aligned_bytes, round_up_to_cache_line
from streamrcf.jit.record_types import ByteArray
from streamrcf.points import MetricKind
from streamrcf.time_units import SECOND_MS

# An estimate of the memory of the Python objects that belong to one series.
SERIES_OBJECT_BYTES = 2000
# The journal buffer holds about 100 entries, so the scoring kernel seldom stops to have it flushed.
_JOURNAL_BYTES_PER_COLUMN = 1024
_METRIC_KINDS = {"auto": DECLARED_KIND, "gauge": MetricKind.GAUGE, "counter": MetricKind.COUNTER}
_DIRECTIONS = {"both": 0, "up": 1, "down": -1}
_thread_state = threading.local()
# The scratch sizes of all layouts that this process has created.
_scratch_sizes = {CACHE_LINE_BYTES}


class BufferSection(NamedTuple):
    """An array within the buffer of a series. `dtype` includes its shape."""

    dtype: np.dtype[np.void]
    byte_offset: int


class BufferLayout:
    """The sections of the buffer of a series, each on a cache line. Pickles store buffers in this layout.

    For each section, `SeriesHeader` has a field with its address. Until its first fit, a series has no forest.
    """

    def __init__(self, settings: ModelSettings, column_count: int, has_forest: bool) -> None:
        self.column_count = column_count
        self.has_forest = has_forest
        self.model = pipeline.get_model_layout(settings, column_count, has_forest)
        self.journal_limit = _JOURNAL_BYTES_PER_COLUMN * column_count
        _scratch_sizes.add(self.model.scratch_bytes)
        dtype_by_section = {
            "accumulators": np.dtype((ColumnAccumulator.dtype, (column_count,))),
            "journal": np.dtype((np.uint8, (self.journal_limit + get_max_entry_bytes(column_count),))),
            **self.model.snapshot_sections,
            **self.model.derived_sections,
        }
        self.sections: dict[str, BufferSection] = {}
        self.nbytes = 0
        for name, dtype in dtype_by_section.items():
            self.sections[name] = BufferSection(dtype, self.nbytes)
            self.nbytes += round_up_to_cache_line(dtype.itemsize)
        self.journal_offset = self.sections["journal"].byte_offset
        # The bytes that a snapshot stores.
        self.model_state_slice = slice(
            self.sections[next(iter(self.model.snapshot_sections))].byte_offset,
            self.sections[next(iter(self.model.derived_sections))].byte_offset,
        )


class CompiledSettings:
    """All that the engine derives from one `ResolvedSettings`: the `KernelSettings`, fingerprints and layouts."""

    def __init__(self, resolved: ResolvedSettings) -> None:
        # Keeps alive the tables whose addresses the kernel settings hold.
        self.resolved = resolved
        self.settings = settings = resolved.settings
        self._kernel_settings = _build_kernel_settings(resolved)
        self.address: int = self._kernel_settings.ctypes.data
        self.ring_size = pipeline.get_ring_size(settings)
        self.max_column_count = pipeline.get_max_column_count(settings)
        # Chunks store both fingerprints. A series whose fingerprint differs relearns, or restarts.
        self.model_fingerprint = compute_values_fingerprint(
            pipeline.MODEL_VERSION, *(getattr(settings, name) for name in ModelSettings.model_fields)
        )
        unused_names = {"interval"} if settings.aggregate == "none" else set()
        self.preprocessing_fingerprint = compute_values_fingerprint(
            *(getattr(settings, name) for name in PreprocessingSettings.model_fields if name not in unused_names)
        )
        self._layouts: dict[tuple[int, bool], BufferLayout] = {}

    def get_layout(self, column_count: int, has_forest: bool) -> BufferLayout:
        """Return the layout that all series with these settings, `column_count` and `has_forest` share."""
        key = (column_count, has_forest)
        if key not in self._layouts:
            self._layouts[key] = BufferLayout(self.settings, column_count, has_forest)
        return self._layouts[key]


def estimate_series_bytes(resolved: ResolvedSettings, column_count: int = 1) -> int:
    """Return the memory of a loaded series that has `column_count` columns and a forest."""
    return BufferLayout(resolved.settings, column_count, has_forest=True).nbytes + SERIES_OBJECT_BYTES


def get_scratch_buffer() -> ByteArray:
    """Return working memory that suffices for every layout so far. All detectors of a thread share it."""
    # The copy to a tuple is atomic, and another thread can add a size meanwhile.
    byte_count = max(tuple(_scratch_sizes))
    if len(getattr(_thread_state, "scratch", ())) < byte_count:
        _thread_state.scratch = allocate_aligned_bytes(byte_count)
    return _thread_state.scratch


def compute_values_fingerprint(*values: object) -> int:
    """Return a 32-bit checksum of the `repr` of `values`."""
    return zlib.crc32(repr(values).encode())


def _build_kernel_settings(resolved: ResolvedSettings) -> NDArray[np.void]:
    """Return an array with the one `KernelSettings` record of `resolved`."""
    settings = resolved.settings
    array = np.zeros(1, KernelSettings.dtype)
    record = view_record(array, 0, KernelSettings)
    record.alert_threshold = compute_alert_threshold(settings.sensitivity)
    record.min_change = settings.min_change
    record.min_relative_change = settings.min_relative_change
    record.direction = _DIRECTIONS[settings.direction]
    record.consecutive = settings.consecutive
    record.metric_kind = _METRIC_KINDS[settings.kind]
    record.aggregate = AGGREGATE_NAMES.index(settings.aggregate)
    record.interval_ms = round(settings.interval * SECOND_MS)
    record.shingle = settings.shingle
    record.trees = settings.trees
    record.samples = settings.samples
    record.window = pipeline.get_window_size(settings)
    record.clock_changes_address = resolved.clock_changes.ctypes.data
    record.clock_change_count = len(resolved.clock_changes)
    record.maintenance_address = resolved.maintenance_windows.ctypes.data
    record.maintenance_count = len(resolved.maintenance_windows)
    record.holidays_address = resolved.holidays.days.ctypes.data
    record.holiday_count = len(resolved.holidays.days)
    record.rest_weekday = resolved.holidays.rest_weekday
    return array
