"""Assigns an integer id to each series that a decoder reads, so that a name is built, checked and filtered once."""

import fnmatch
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import TypeVar

from streamrcf.config.input import TopicSettings
from streamrcf.formats.decode_errors import InvalidDataError, RecordLimitError, RejectionError
from streamrcf.formats.record_limits import MAX_CACHE_BYTES_PER_RECORD
from streamrcf.formats.text_values import format_excerpt, format_name_part, truncate_name_part
from streamrcf.points import MAX_COLUMNS, MAX_NAME_BYTES, MetricKind, Series
from streamrcf.rejection_causes import RejectionCause
from streamrcf.series_names import MEMBER_LABEL, compile_name_matcher, format_series_name, remove_member_label

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")
# Returns the `kind` setting of a series name, after the rules: "auto", "gauge" or "counter".
KindLookup = Callable[[str], str]

# The id of points that are skipped. Lower ids stand for errors, and ids from 0 for series.
SKIPPED_ID = -1
# Prometheus reserves these for counters and the parts of histograms.
COUNTER_SUFFIXES = ("_total", "_sum", "_count", "_bucket")
# Holds about 200,000 series.
MAX_CACHE_BYTES = 128 * 2**20
# Estimates of CPython's memory: a dict entry with a small key and value, and a str without its characters.
CACHE_ENTRY_BYTES = 250
_STRING_BYTES = 60
# Two of 10,000 members of one series have the same hash less than once in a million.
_MEMBER_HASH_BYTES = 6


def compile_glob_matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """Return a function whose result is truthy if a whole text matches any of the shell-style `globs`."""
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


class SeriesCatalog:
    """The series and errors of one topic by id, and the memory accounting for all caches of its reader."""

    def __init__(self, settings: TopicSettings, get_configured_kind: KindLookup | None = None) -> None:
        self._get_configured_kind = get_configured_kind
        self.series: list[Series] = []
        # True above MAX_CACHE_BYTES. The decoder then replaces the catalog and the reader.
        self.is_full = False
        self._errors: list[RejectionError] = []
        self._ids_by_series: dict[Series, int] = {}
        self._size_bytes = 0
        self._finished_records: Sized | None = None
        self._record_index = -1
        self._record_start_bytes = 0
        self._is_included = compile_name_matcher(*settings.include)
        self._is_excluded = compile_name_matcher(*settings.exclude)
        self._is_dropped_label = compile_glob_matcher(settings.drop_labels)

    def track_records(self, finished_records: Sized) -> None:
        """Apply MAX_CACHE_BYTES_PER_RECORD from now on. `finished_records` grows by one item after each record.

        Its length is read only on a cache miss, which is cheaper than a call for each record.
        """
        self._finished_records = finished_records
        self._record_index = -1

    def reserve_bytes(self, size_bytes: int) -> None:
        """Count `size_bytes` of cached data, and raise RecordLimitError if the current record has added too much."""
        if self._finished_records is not None:
            if len(self._finished_records) != self._record_index:
                self._record_index = len(self._finished_records)
                self._record_start_bytes = self._size_bytes
            if self._size_bytes + size_bytes - self._record_start_bytes > MAX_CACHE_BYTES_PER_RECORD:
                detail = f"the record's new series need over {MAX_CACHE_BYTES_PER_RECORD} bytes of memory"
                raise RecordLimitError(RejectionCause.TOO_LARGE, detail)
        self._add_size(size_bytes)

    def add_to_cache(self, cache: dict[KeyT, ValueT], key: KeyT, value: ValueT, size_bytes: int) -> ValueT:
        """Store `value` in a reader's `cache` and return it. `size_bytes` estimates what `key` and `value` hold."""
        self.reserve_bytes(CACHE_ENTRY_BYTES + size_bytes)
        cache[key] = value
        return value

    def is_selected(self, *names: str) -> bool:
        """Return True if `include` matches any of the `names` of one series, and `exclude` matches none."""
        names = tuple(map(remove_member_label, names))
        return any(map(self._is_included, names)) and not any(map(self._is_excluded, names))

    def register_series(
        self,
        metric: str,
        label_suffix: str = "",
        kind: MetricKind = MetricKind.GAUGE,
        columns: tuple[str, ...] = (),
        is_selected: bool = False,
    ) -> int:
        """Return the id of a series, SKIPPED_ID if it is excluded, or the id of an error if it is invalid.

        `label_suffix` is a result of `format_label_suffix`. With `is_selected`, the caller has applied `include`
        and `exclude`.
        """
        name = metric + label_suffix
        if MEMBER_LABEL in label_suffix:
            merged_name = metric + remove_member_label(label_suffix)
            if columns or not self._is_summed(merged_name, metric, kind):
                name = merged_name
        series = Series(name, kind, columns)
        if (series_id := self._ids_by_series.get(series)) is not None:
            return series_id
        if metric and not is_selected and not self.is_selected(name):
            return SKIPPED_ID
        try:
            _validate_series(metric, series)
        except InvalidDataError as error:
            return self.register_error(error)
        size_bytes = sys.getsizeof(name) + sum(_STRING_BYTES + len(column) for column in columns)
        series_id = self.add_to_cache(self._ids_by_series, series, len(self.series), size_bytes)
        self.series.append(series)
        return series_id

    def register_error(self, error: RejectionError) -> int:
        """Return an id whose points are rejected with `error`."""
        # Store a copy, since the traceback of the original refers to the record.
        self._errors.append(RejectionError(error.cause, error.detail))
        self._add_size(2 * CACHE_ENTRY_BYTES + len(error.detail))
        return SKIPPED_ID - len(self._errors)

    def get_error(self, error_id: int) -> RejectionError:
        return self._errors[SKIPPED_ID - 1 - error_id]

    def normalize_labels(self, labels: Mapping[str, object]) -> dict[str, str]:
        """Return `labels` as text, with MEMBER_LABEL in place of those in `drop_labels`.

        A null or empty label is absent, as in Prometheus.
        """
        normalized = {}
        dropped_labels = []
        length = 0
        for key, value in labels.items():
            if not (text := format_name_part(value)):
                continue
            if key != MEMBER_LABEL and self._is_dropped_label(key):
                dropped_labels.append((key, text))
                continue
            normalized[key] = truncate_name_part(text)
            length += len(key) + len(text)
            if length > MAX_NAME_BYTES:
                # The name is too long already, and more labels would only take memory.
                break
        if dropped_labels:
            # An OTLP data point adds its dropped labels to the hash of those of its resource.
            identity = ascii((normalized.get(MEMBER_LABEL), sorted(dropped_labels))).encode()
            normalized[MEMBER_LABEL] = hashlib.blake2b(identity, digest_size=_MEMBER_HASH_BYTES).hexdigest()
        return normalized

    def format_label_suffix(self, labels: Mapping[str, object]) -> str:
        """Return `labels` as the end of a series name, such as {host="a"}."""
        try:
            return truncate_name_part(format_series_name("", self.normalize_labels(labels)))
        except TypeError:
            raise InvalidDataError(RejectionCause.NOT_UTF8, "a label contains an unpaired surrogate") from None

    def _is_summed(self, name: str, metric: str, kind: MetricKind) -> bool:
        """Return True if the series that `drop_labels` merges into `name` are counters, and not gauges."""
        configured_kind = self._get_configured_kind(name) if self._get_configured_kind else "auto"
        if configured_kind == "auto":
            return kind != MetricKind.GAUGE or metric.endswith(COUNTER_SUFFIXES)
        return configured_kind == "counter"

    def _add_size(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        self.is_full = self._size_bytes > MAX_CACHE_BYTES


def _validate_series(metric: str, series: Series) -> None:
    if not metric:
        raise InvalidDataError(RejectionCause.MISSING_SERIES, "the series name is missing or empty")
    if len(series.columns) > MAX_COLUMNS:
        detail = f"{format_excerpt(metric)} has {len(series.columns)} columns, over {MAX_COLUMNS}"
        raise InvalidDataError(RejectionCause.TOO_MANY_COLUMNS, detail)
    for name in series.name, *series.columns:
        try:
            size_bytes = len(name.encode())
        except UnicodeEncodeError:
            detail = f"the name {format_excerpt(name)} contains an unpaired surrogate"
            raise InvalidDataError(RejectionCause.NOT_UTF8, detail) from None
        if size_bytes > MAX_NAME_BYTES:
            detail = f"the name {format_excerpt(name)} is over {MAX_NAME_BYTES} bytes"
            raise InvalidDataError(RejectionCause.NAME_TOO_LONG, detail)
