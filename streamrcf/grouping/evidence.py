"""Evidence: the samples and alerts that the grouper needs, as columns. The field names are stored."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.records import AlertKind
from streamrcf.time_units import HOUR_MS

# Upper bounds of the encoded size of a row's numbers and of the field names.
_ROW_BYTES = 72
_HEADER_BYTES = 256
_KEY_BYTES = 8
_COLUMN_DTYPES = {
    "series_index": np.int32,
    "incident_index": np.int32,
    "row_type": np.int32,
    "time_ms": np.int64,
    "interval_ms": np.int64,
    "value": np.float64,
    "expected": np.float64,
    "strength": np.float64,
    "deviation": np.float64,
    "severity": np.float64,
}
# In `Evidence.incident_index`: the row is a sample and not an alert.
NO_INCIDENT = -1
# Each series reports its existence this often, which at one sample a minute is 1 sample in 60.
CENSUS_PERIOD_MS = HOUR_MS
# In alert thresholds or half widths of the normal range: a sample below it is no evidence. For normal noise it is
# 2.5 standard deviations, which 1 sample in 80 reaches.
MIN_SURPRISE = 0.6


class RowType(IntEnum):
    """What a row of evidence reports. The numbers are stored, and order the rows of one series and time."""

    # The first sample of a series in a census period.
    CENSUS = 0
    # A firing alert.
    FIRING = 1
    # An abnormal sample of an open incident.
    ANOMALY = 2
    # An unusual sample outside an incident.
    DEVIATION = 3
    # A resolved alert.
    RESOLVED = 4


class IncidentDetails(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """The fields of an alert that a sample does not have. The field order is stored.

    `incident_id` and `summary` are empty for an incident that is known only from its samples.
    """

    incident_id: str
    kind: AlertKind
    started_ms: int
    summary: str
    column: str | None


class EvidenceRow(NamedTuple):
    """One row of `Evidence`. `value` and `expected` are NaN for a silence."""

    time_ms: int
    series: str
    row_type: int
    interval_ms: int
    value: float
    expected: float
    strength: float
    deviation: float
    severity: float
    incident: IncidentDetails | None


class Evidence(msgspec.Struct, forbid_unknown_fields=True):
    """Rows of evidence in no particular order. Row i belongs to `series[series_index[i]]`."""

    series: list[str]
    incidents: list[IncidentDetails]
    series_index: np.ndarray
    incident_index: np.ndarray
    row_type: np.ndarray
    time_ms: np.ndarray
    # The usual time between the samples of the series, or 0 if it is unknown.
    interval_ms: np.ndarray
    value: np.ndarray
    expected: np.ndarray
    # The alert score as a multiple of the series' alert threshold.
    strength: np.ndarray
    # The signed distance from `expected`, in half widths of the normal range.
    deviation: np.ndarray
    severity: np.ndarray

    @classmethod
    def from_columns(
        cls, series: list[str], incidents: list[IncidentDetails], **columns: Sequence[float] | NDArray[np.generic]
    ) -> Self:
        """Return the evidence with `columns`, converted to their stored types. With no `columns` it is empty."""
        arrays = {name: np.asarray(columns[name] if columns else (), dtype) for name, dtype in _COLUMN_DTYPES.items()}
        return cls(series, incidents, **arrays)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the rows of all `batches` in order, with each series listed once."""
        if len(batches) <= 1:
            return batches[0] if batches else cls.from_columns([], [])
        index_by_name: dict[str, int] = {}
        incidents: list[IncidentDetails] = []
        parts = {name: [getattr(batch, name) for batch in batches] for name in _COLUMN_DTYPES}
        for batch_index, batch in enumerate(batches):
            new_indices = [index_by_name.setdefault(name, len(index_by_name)) for name in batch.series]
            parts["series_index"][batch_index] = np.array(new_indices, np.int32)[batch.series_index]
            has_incident = batch.incident_index != NO_INCIDENT
            parts["incident_index"][batch_index] = batch.incident_index + has_incident * len(incidents)
            incidents += batch.incidents
        columns = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        return cls.from_columns(list(index_by_name), incidents, **columns)

    def __len__(self) -> int:
        return len(self.time_ms)

    def get_columns(self) -> dict[str, np.ndarray]:
        """Return the arrays by field name, as `from_columns` takes them."""
        return {name: getattr(self, name) for name in _COLUMN_DTYPES}

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """Return the selected `rows`, with only the series and incidents that they refer to."""
        columns = {name: column[rows] for name, column in self.get_columns().items()}
        used_series, columns["series_index"] = np.unique(columns["series_index"], return_inverse=True)
        has_incident = columns["incident_index"] != NO_INCIDENT
        incidents = [self.incidents[index] for index in columns["incident_index"][has_incident].tolist()]
        columns["incident_index"] = np.where(has_incident, has_incident.cumsum() - 1, NO_INCIDENT)
        return self.from_columns([self.series[index] for index in used_series.tolist()], incidents, **columns)

    def split(self, max_bytes: int) -> Iterator[Self]:
        """Yield all rows in order, in pieces whose encoding has at most `max_bytes`, or a single row."""
        text_bytes = len(msgspec.msgpack.encode([self.series, self.incidents]))
        if len(self) > 1 and _HEADER_BYTES + text_bytes + _ROW_BYTES * len(self) > max_bytes:
            yield from self.take(slice(len(self) // 2)).split(max_bytes)
            yield from self.take(slice(len(self) // 2, None)).split(max_bytes)
        elif len(self):
            yield self

    def remove_muted(self, is_muted: Callable[[str, int], bool]) -> Self:
        """Return the rows for whose series and time `is_muted` is false, and all census rows and resolutions."""
        is_kept = [
            row.row_type in (RowType.CENSUS, RowType.RESOLVED) or not is_muted(row.series, row.time_ms)
            for row in self.iter_rows()
        ]
        return self.take(np.array(is_kept, np.bool_))

    def compute_row_keys(self) -> NDArray[np.int64]:
        """Return a hash of each row's content that is the same in every process."""
        digests = (blake2b(msgspec.msgpack.encode(row), digest_size=_KEY_BYTES).digest() for row in self.iter_rows())
        return np.frombuffer(b"".join(digests), "<i8").copy()

    def sort_rows(self) -> NDArray[np.intp]:
        """Return the row indices by time, then series, type and size: an order that does not depend on arrival."""
        name_ranks = np.empty(len(self.series), np.int64)
        name_ranks[sorted(range(len(self.series)), key=self.series.__getitem__)] = np.arange(len(self.series))
        return np.lexsort((self.value, self.strength, self.row_type, name_ranks[self.series_index], self.time_ms))

    def iter_rows(self) -> Iterator[EvidenceRow]:
        """Yield the rows in order."""
        return map(
            EvidenceRow,
            self.time_ms.tolist(),
            map(self.series.__getitem__, self.series_index.tolist()),
            self.row_type.tolist(),
            self.interval_ms.tolist(),
            self.value.tolist(),
            self.expected.tolist(),
            self.strength.tolist(),
            self.deviation.tolist(),
            self.severity.tolist(),
            (None if index == NO_INCIDENT else self.incidents[index] for index in self.incident_index.tolist()),
        )
