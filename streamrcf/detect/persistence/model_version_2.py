"""A reader of what model version 2 stored: its snapshots, the memory in its pickles, and its incidents.

That model had a table of 1,440 slots for the day and one of 336 for the week, each with a weight. A slot is a float32
whose lowest byte holds flags. Only the fields that a migration needs are declared here, at their byte offsets.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.alerting.incidents import Incident
from streamrcf.detect.model.history import BINS_PER_DAY, BINS_PER_WEEK
from streamrcf.detect.model.seeding import ColumnPrior
from streamrcf.jit.alignment import round_up_to_cache_line
from streamrcf.time_units import WEEK_MS

MODEL_VERSION = 2
HEADER_BYTES = 240


def _declare_record(byte_count: int, **fields: tuple[int, object]) -> np.dtype[np.void]:
    """Return a dtype of `byte_count` bytes with `fields`, each a byte offset and a type."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": byte_count})


_HEADER = _declare_record(HEADER_BYTES, ring_size=(112, "<i8"))
_SUMMARY = _declare_record(336, interval_ms=(8, "<f8"))
_SEASON = _declare_record(
    152,
    level=(0, "<f8"),
    passed_slot_count=(16, "<i8"),
    revisit_count=(24, "<i8"),
    weight=(32, "<f8"),
    phase=(96, "<f8"),
)
_COLUMN = _declare_record(
    1704,
    count=(56, "<i8"),
    level=(104, "<f8"),
    day=(160, _SEASON),
    week=(312, _SEASON),
    mean_error=(472, "<f8"),
    highs=(1440, ("<f8", 2)),
    lows=(1456, ("<f8", 2)),
)
_INCIDENT = _declare_record(
    96,
    kind=(8, "<i4"),
    column=(12, "<i4"),
    started_ms=(16, "<i8"),
    started_rank=(24, "<i8"),
    baseline=(40, "<f8"),
    quarter_width=(48, "<f8"),
    announced_deviation=(56, "<f8"),
    alert_score=(64, "<f8"),
)
INCIDENT_BYTES = _INCIDENT.itemsize
# The bytes for each column of the accumulators, of the journal buffer and of the fixed shingle.
_ACCUMULATOR_BYTES = 40
_JOURNAL_BYTES = 1037
_FIXED_SHINGLE_BYTES = 40
_JOURNAL_SPARE_BYTES = 14
# The slots of the day and of the week, for up to _MAX_NARROW_COLUMNS columns and for more.
_MAX_NARROW_COLUMNS = 64
_NARROW_SLOT_COUNTS = (1440, 336)
_WIDE_SLOT_COUNTS = (96, 168)
_FLAG_MASK = 0xFF
_JOB_FLAG = 0x04
# The alert score whose severity was 0.5.
_HALF_SEVERITY_SCORE = 2


class PickledMemory(NamedTuple):
    """The parts of a pickled series' buffer. Row n modulo its length of `value_ring` is entry n."""

    accumulators: bytes
    model_state: bytes
    value_ring: NDArray[np.float64]


def split_buffer(header: bytes, buffer: bytes, column_count: int, has_fixed_shingle: bool) -> PickledMemory:
    """Return the parts of the `buffer` of a pickled series."""
    ring_size = int(np.frombuffer(header, _HEADER, 1)["ring_size"][0])
    accumulator_bytes = _ACCUMULATOR_BYTES * column_count
    state_offset = round_up_to_cache_line(accumulator_bytes)
    state_offset += round_up_to_cache_line(_JOURNAL_BYTES * column_count + _JOURNAL_SPARE_BYTES)
    ring_offset = state_offset + _get_state_bytes(column_count, has_fixed_shingle)
    value_ring = np.frombuffer(buffer, "<f8", ring_size * column_count, ring_offset).reshape(ring_size, column_count)
    return PickledMemory(buffer[:accumulator_bytes], buffer[state_offset:ring_offset], value_ring)


def read_interval(model_state: bytes) -> float:
    """Return the typical milliseconds between the points of a series."""
    return float(np.frombuffer(model_state, _SUMMARY, 1)["interval_ms"][0])


def read_priors(model_state: bytes, column_count: int) -> list[ColumnPrior]:
    """Return what each column had learned."""
    columns_offset = round_up_to_cache_line(_SUMMARY.itemsize)
    tables_offset = columns_offset + round_up_to_cache_line(_COLUMN.itemsize * column_count)
    day_slot_count, week_slot_count = _get_slot_counts(column_count)
    columns = np.frombuffer(model_state, _COLUMN, column_count, columns_offset)
    tables = np.frombuffer(model_state, "<i4", column_count * (day_slot_count + week_slot_count), tables_offset)
    return [
        _read_prior(column, table[:day_slot_count], table[day_slot_count:])
        for column, table in zip(columns, tables.reshape(column_count, -1), strict=True)
    ]


def convert_incident(stored: bytes) -> bytes:
    """Return the bytes of the `Incident` that continues the `stored` one, which can lack its trailing zeros."""
    old = np.frombuffer(stored.ljust(INCIDENT_BYTES, b"\0"), _INCIDENT, 1)
    new = np.zeros(1, Incident.dtype)
    if old["kind"][0]:
        for name in "kind", "column", "started_ms", "started_rank", "baseline", "announced_deviation":
            new[name] = old[name]
        new["half_width"] = 2 * old["quarter_width"]
        new["max_deviation"] = old["announced_deviation"]
        severity = 1 - _HALF_SEVERITY_SCORE / (old["alert_score"] + _HALF_SEVERITY_SCORE)
        new["announced_severity"] = new["max_severity"] = severity
    return new.tobytes()


def _get_slot_counts(column_count: int) -> tuple[int, int]:
    return _NARROW_SLOT_COUNTS if column_count <= _MAX_NARROW_COLUMNS else _WIDE_SLOT_COUNTS


def _get_state_bytes(column_count: int, has_fixed_shingle: bool) -> int:
    table_bytes = np.dtype(np.float32).itemsize * sum(_get_slot_counts(column_count))
    column_sections = (_COLUMN.itemsize, table_bytes, _FIXED_SHINGLE_BYTES * has_fixed_shingle)
    column_bytes = sum(round_up_to_cache_line(byte_count * column_count) for byte_count in column_sections)
    return round_up_to_cache_line(_SUMMARY.itemsize) + column_bytes


def _read_prior(column: np.void, day_table: NDArray[np.int32], week_table: NDArray[np.int32]) -> ColumnPrior:
    """Return the forecast of version 2 for each bin of a week, relative to its level, and its other statistics."""
    day = column["day"]
    week = column["week"]
    day_slots = np.nan_to_num(_read_slots(day_table, day, column["level"])).reshape(BINS_PER_DAY, -1)
    day_means = day_slots.mean(axis=1)
    day_extremes = np.take_along_axis(day_slots, np.abs(day_slots).argmax(axis=1)[:, None], axis=1)[:, 0]
    day_has_job = (day_table & _JOB_FLAG).reshape(BINS_PER_DAY, -1).any(axis=1)
    means, extremes, has_job = (np.resize(values, BINS_PER_WEEK) for values in (day_means, day_extremes, day_has_job))
    daily = day["weight"] * means
    week_slots = _read_slots(week_table, week, column["level"])
    weekly = _interpolate_slots(week_slots, week["phase"])
    profile = np.where(np.isnan(weekly), daily, daily + week["weight"] * (weekly - daily))
    is_weekly = bool(week["weight"] > 0.5)
    if is_weekly:
        # A job can take some days off. Its slot of the week then lacks most of it.
        slot_means = means.reshape(len(week_slots), -1).mean(axis=1)
        has_job &= np.repeat(~(np.abs(week_slots) < np.abs(slot_means) / 2), BINS_PER_WEEK // len(week_slots))
    return ColumnPrior(
        value_count=int(column["count"]),
        age_ms=float(week["passed_slot_count"] * WEEK_MS / len(week_table)),
        level=float(column["level"]),
        mean_error=float(column["mean_error"]),
        low=float(column["lows"].min()),
        high=float(column["highs"].max()),
        means=np.where(has_job, means, profile) if day["revisit_count"] or week["revisit_count"] else None,
        extreme_offsets=np.where(has_job, extremes - means, np.nan),
        is_weekly=is_weekly,
    )


def _read_slots(table: NDArray[np.int32], season: np.void, level: float) -> NDArray[np.float64]:
    """Return the slots of `season` relative to `level`, with NaN for those that it has not learned."""
    values = (table & ~_FLAG_MASK).view(np.float32).astype(np.float64) + (season["level"] - level)
    return np.where((table & _FLAG_MASK != 0) & (season["revisit_count"] > 0), values, np.nan)


def _interpolate_slots(slots: NDArray[np.float64], phase: float) -> NDArray[np.float64]:
    """Return the week's `slots` for each bin, with the gentler of the slopes on either side of a slot."""
    steps_before = np.nan_to_num(slots - np.roll(slots, 1))
    slopes = np.median([steps_before, np.roll(steps_before, -1), np.zeros(len(slots))], axis=0)
    bins_per_slot = BINS_PER_WEEK // len(slots)
    positions = (np.arange(bins_per_slot) + phase) / bins_per_slot - phase
    return (slots[:, None] + slopes[:, None] * positions).ravel()
