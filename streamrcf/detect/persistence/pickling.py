"""The pickled state of a detector: versioned data of built-in types, which names no class of this package.

It holds the memory of each series as it is, so a change of the model or the layout needs a migration.
"""

import re
from collections.abc import Iterable, Mapping
from typing import TypedDict, cast

import numpy as np

from streamrcf.config.detector import DetectorSettings, Rule
from streamrcf.detect.alerting.incidents import Incident
from streamrcf.detect.engine.buffer_layout import BufferLayout, compute_values_fingerprint
from streamrcf.detect.engine.pending_history import HistoryPosition, PendingHistory, PendingSnapshot
from streamrcf.detect.engine.series_state import SeriesState
from streamrcf.detect.model import pipeline
from streamrcf.detect.persistence import model_version_2
from streamrcf.detect.persistence.chunks import Snapshot
from streamrcf.detect.persistence.restore import migrate_pickled_series
from streamrcf.detect.rules import RuleSet
from streamrcf.detect.structs import SeriesHeader
from streamrcf.errors import StreamrcfError, check_format_version
from streamrcf.jit.record_types import ByteArray

PICKLE_FORMAT_VERSION = 2
# The layout of every pickle of model version 2. The own fingerprint of format 1 also covered the names of fields.
_MODEL_2_LAYOUT_FINGERPRINT = 0x128BE1BE
_FORMAT_1_STAMP_PATTERN = re.compile(r"model version (\d+),")
# The settings whose layout is fingerprinted. They give every section of the buffer a size above zero.
_REFERENCE_SETTINGS = DetectorSettings(trees=30, samples=256, window=4096, shingle=4)


class PickledSeries(TypedDict):
    """A `SeriesState`, with the fields of its `PendingHistory`."""

    name: str
    columns: tuple[str, ...]
    header: bytes
    buffer: bytes
    entries: bytes
    snapshot: tuple[int, int, tuple[str, ...], bytes] | None
    drained_position: tuple[int, int]
    truncation_positions: list[tuple[int, int]]
    keep_from: int


class PickledDetector(TypedDict):
    """The state of a `Detector`. A change of these fields needs a new PICKLE_FORMAT_VERSION."""

    format_version: int
    model_version: int
    layout_fingerprint: int
    settings: dict[str, object]
    # Only the fields that each rule sets, since the others do not override the settings.
    rules: list[dict[str, object]]
    journal: bool
    extra_sensitivities: tuple[float, ...]
    series: list[PickledSeries]


class _Format1Series(TypedDict):
    _head: ByteArray
    _memory: ByteArray
    _entries: bytearray
    _snapshot: Snapshot | None
    _stored: tuple[int, int]
    _ends: list[tuple[int, int]]
    keep_from: int


class _Format1Options(TypedDict):
    journal: bool
    also: tuple[float, ...]


class _Format1Detector(TypedDict):
    stamp: str
    settings: tuple[DetectorSettings, tuple[Rule, ...]]
    options: _Format1Options
    series: list[tuple[str, tuple[str, ...], _Format1Series]]


def dump_detector(
    rule_set: RuleSet, has_journal: bool, extra_sensitivities: tuple[float, ...], states: Iterable[SeriesState]
) -> PickledDetector:
    """Return the state of a detector in the current format."""
    return PickledDetector(
        format_version=PICKLE_FORMAT_VERSION,
        model_version=pipeline.MODEL_VERSION,
        layout_fingerprint=compute_layout_fingerprint(),
        settings=_dump_settings(rule_set.settings),
        rules=_dump_rules(rule_set.rules),
        journal=has_journal,
        extra_sensitivities=extra_sensitivities,
        series=[_dump_series(state) for state in states],
    )


def upgrade_pickled_detector(state: Mapping[str, object]) -> PickledDetector:
    """Return the pickled `state` of any release in the current format, or raise StreamrcfError if it cannot load."""
    if "format_version" in state:
        pickled = cast(PickledDetector, state)
    else:
        pickled = _upgrade_format_1(cast(_Format1Detector, state))
    check_format_version("the pickled Detector", pickled["format_version"], PICKLE_FORMAT_VERSION)
    layout_fingerprint = compute_layout_fingerprint()
    known_layouts = {
        pipeline.MODEL_VERSION: layout_fingerprint,
        model_version_2.MODEL_VERSION: _MODEL_2_LAYOUT_FINGERPRINT,
    }
    if known_layouts.get(pickled["model_version"]) != pickled["layout_fingerprint"]:
        raise StreamrcfError(
            f"the Detector was pickled with model version {pickled['model_version']} and memory layout "
            f"{pickled['layout_fingerprint']:08x}, and this release has model version {pipeline.MODEL_VERSION} and "
            f"layout {layout_fingerprint:08x}; state from drain() loads in every later release"
        )
    return pickled


def load_series(state: SeriesState, pickled: PickledSeries, model_version: int) -> None:
    """Fill the new `state` from `pickled`, which has `model_version`."""
    if model_version == model_version_2.MODEL_VERSION:
        migrate_pickled_series(state, pickled["header"], pickled["buffer"])
        return
    pending_history = PendingHistory(
        entries=bytearray(pickled["entries"]),
        snapshot=PendingSnapshot(*pickled["snapshot"]) if pickled["snapshot"] else None,
        drained_position=HistoryPosition(*pickled["drained_position"]),
        truncation_positions=[HistoryPosition(*position) for position in pickled["truncation_positions"]],
        keep_from=pickled["keep_from"],
    )
    state.load_memory(pickled["header"], pickled["buffer"], pending_history)


def compute_layout_fingerprint() -> int:
    """Return a checksum of the offsets and types in the memory of a series. Field names do not affect it."""
    sections = BufferLayout(_REFERENCE_SETTINGS, column_count=2, has_forest=True).sections.values()
    dtypes = [SeriesHeader.dtype, Incident.dtype, *(section.dtype for section in sections)]
    return compute_values_fingerprint(*map(_describe_layout, dtypes))


def _describe_layout(dtype: np.dtype[np.generic]) -> object:
    """Return the size, shapes, offsets and scalar types of `dtype` as nested tuples."""
    if dtype.shape:
        return dtype.shape, _describe_layout(dtype.base)
    if dtype.fields:
        return dtype.itemsize, tuple((offset, _describe_layout(field)) for field, offset, *_ in dtype.fields.values())
    return dtype.str


def _dump_settings(settings: DetectorSettings) -> dict[str, object]:
    return settings.model_dump(mode="json", include=set(DetectorSettings.model_fields))


def _dump_rules(rules: Iterable[Rule]) -> list[dict[str, object]]:
    return [rule.model_dump(mode="json", exclude_unset=True) for rule in rules]


def _dump_series(state: SeriesState) -> PickledSeries:
    pending = state.pending_history
    return PickledSeries(
        name=str(state.name),
        columns=state.columns,
        header=state.header_memory.tobytes(),
        buffer=state.buffer.tobytes(),
        entries=bytes(pending.entries),
        # The slices turn named tuples into plain ones.
        snapshot=pending.snapshot[:] if pending.snapshot else None,
        drained_position=pending.drained_position[:],
        truncation_positions=[position[:] for position in pending.truncation_positions],
        keep_from=pending.keep_from,
    )


def _upgrade_format_1(state: _Format1Detector) -> PickledDetector:
    """Convert format 1, which has no version field and holds settings objects, arrays and `Snapshot` objects."""
    settings, rules = state["settings"]
    stamp = _FORMAT_1_STAMP_PATTERN.match(state["stamp"])
    return PickledDetector(
        format_version=PICKLE_FORMAT_VERSION,
        model_version=int(stamp[1]) if stamp else 0,
        layout_fingerprint=_MODEL_2_LAYOUT_FINGERPRINT,
        settings=_dump_settings(settings),
        rules=_dump_rules(rules),
        journal=state["options"]["journal"],
        extra_sensitivities=state["options"]["also"],
        series=[_upgrade_format_1_series(*series) for series in state["series"]],
    )


def _upgrade_format_1_series(name: str, columns: tuple[str, ...], series: _Format1Series) -> PickledSeries:
    snapshot = series["_snapshot"]
    return PickledSeries(
        name=name,
        columns=columns,
        header=series["_head"].tobytes(),
        buffer=series["_memory"].tobytes(),
        entries=bytes(series["_entries"]),
        # In a pickle of format 1, the model state of a `Snapshot` is not compressed.
        snapshot=(snapshot.history_epoch, snapshot.entry_count, snapshot.columns, snapshot.model_state)
        if snapshot
        else None,
        drained_position=series["_stored"],
        truncation_positions=series["_ends"],
        keep_from=series["keep_from"],
    )
