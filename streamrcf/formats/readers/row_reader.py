"""Reads points from a row of named fields: a JSON object, an Avro record or a database row."""

import sys
from collections.abc import Iterator, Mapping

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import TimestampedRecord
from streamrcf.formats.numeric_values import parse_number, parse_vector
from streamrcf.formats.readers.field_paths import FieldGetter, create_field_getter, create_tuple_getter
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.row_layout import DEFAULT_VALUE_PATHS, Row, RowLayout, infer_row_layout, is_layout_type_dependent
from streamrcf.formats.series_catalog import CACHE_ENTRY_BYTES, SKIPPED_ID
from streamrcf.formats.text_values import decode_utf8, format_excerpt, format_name_part, truncate_name_part
from streamrcf.formats.timestamps import SchemaTimeType, TimeParser, get_record_time
from streamrcf.rejection_causes import RejectionCause

# The series id, the value's getter, the metric and the label suffix. A plain tuple unpacks faster than a NamedTuple.
_ValueBinding = tuple[int, FieldGetter, str, str]

# Estimates of the memory of a _RowMapping, and of each field or getter in it.
_MAPPING_BYTES = 1000
_MAPPED_FIELD_BYTES = 200
_MAX_LISTED_PATHS = 5


class RowReader:
    """Adds the values of rows to a batch. `time_types` has each field that a schema declares as a time."""

    def __init__(self, context: ReaderContext, time_types: Mapping[str, SchemaTimeType] | None = None) -> None:
        self._context = context
        self._time_types = time_types or {}
        self._parsers_by_type = {
            time_type: context.create_time_parser(time_type.unit, time_type.is_local)
            for time_type in {SchemaTimeType(), *self._time_types.values()}
        }
        self._is_type_dependent = is_layout_type_dependent(context.settings)
        self._mappings_by_shape: dict[tuple[object, ...], _RowMapping] = {}

    def add_row(self, row: Row, record: TimestampedRecord, batch: BatchBuilder) -> None:
        shape = (*row, *map(type, row.values())) if self._is_type_dependent else tuple(row)
        mapping = self._mappings_by_shape.get(shape) or self._create_mapping(shape, row)
        identity = record.key if mapping.is_named_by_key else mapping.get_identity(row)
        try:
            bindings = mapping.bindings_by_identity.get(identity)
        except TypeError:
            # A label is a list or an object, which is not hashable.
            bindings = None
        bindings = bindings or mapping.resolve_bindings(identity, row, record, batch)
        time = mapping.get_time(row)
        time_ms = get_record_time(record) if time is None else mapping.parse_time(time)
        has_value = False
        for series_id, get_value, metric, label_suffix in bindings:
            value = get_value(row)
            if type(value) is float:
                batch.fields += series_id, time_ms, value
            elif series_id == SKIPPED_ID:
                batch.skip_point()
            elif value is not None:
                self._add_non_float(series_id, metric, label_suffix, time_ms, value, batch)
            elif has_value or (has_value := _has_any_value(bindings, row)):
                batch.skip_point()
            else:
                raise mapping.create_missing_value_error()

    def _add_non_float(
        self, series_id: int, metric: str, label_suffix: str, time_ms: int, value: object, batch: BatchBuilder
    ) -> None:
        """Add an integer, a number in text or an object of numbers, or reject this one point."""
        try:
            if type(value) is dict:
                series_id = self._context.catalog.register_series(metric, label_suffix, columns=tuple(value))
                batch.add_vector(series_id, time_ms, parse_vector(value))
            else:
                batch.fields += series_id, time_ms, parse_number(value)
        except InvalidDataError as error:
            detail = f"{format_excerpt(metric + label_suffix)}: {error.detail}"
            batch.reject_point(InvalidDataError(error.cause, detail))

    def _create_mapping(self, shape: tuple[object, ...], row: Row) -> "_RowMapping":
        context = self._context
        layout = infer_row_layout(row, context.settings, self._time_types)
        # Reserve first: a row can have a million fields.
        field_count = len(row) + len(layout.value_paths) + len(layout.label_paths)
        context.catalog.reserve_bytes(_MAPPING_BYTES + _MAPPED_FIELD_BYTES * field_count + sum(map(len, row)))
        parse_time = self._parsers_by_type[self._time_types.get(layout.time_path or "", SchemaTimeType())]
        mapping = _RowMapping(context, layout, row, parse_time)
        if not layout.value_paths:
            raise mapping.create_missing_value_error()

        def has_value(path: str) -> bool:
            return create_field_getter(row, path)(row) is not None

        if any(map(has_value, layout.value_paths)):
            context.diagnostics.inspect_layout(layout, lambda path: path in row or has_value(path))
        self._mappings_by_shape[shape] = mapping
        return mapping


class _RowMapping:
    """The getters for all rows with the same fields as `example_row`, and the series that such rows have named.

    The identity of a row is the content of its metric and label fields, or the record key.
    """

    def __init__(self, context: ReaderContext, layout: RowLayout, example_row: Row, parse_time: TimeParser) -> None:
        self._context = context
        self._layout = layout
        self._has_key_fallback = context.settings.format == "plain_json" and layout.value_paths == DEFAULT_VALUE_PATHS
        self._get_metric = create_field_getter(example_row, layout.metric_path)
        self._label_getters = {path: create_field_getter(example_row, path) for path in layout.label_paths}
        self._value_getters = {path: create_field_getter(example_row, path) for path in layout.value_paths}
        identity_paths = [path for path in (layout.metric_path, *layout.label_paths) if path]
        self.is_named_by_key = self._has_key_fallback and not identity_paths
        self.get_identity = create_tuple_getter(example_row, identity_paths)
        self.get_time = create_field_getter(example_row, layout.time_path)
        self.parse_time = parse_time
        self.bindings_by_identity: dict[object, list[_ValueBinding]] = {}

    def resolve_bindings(
        self, identity: object, row: Row, record: TimestampedRecord, batch: BatchBuilder
    ) -> list[_ValueBinding]:
        """Return the bindings of a row whose `identity` is not itself a key of `bindings_by_identity`."""
        metric = truncate_name_part(format_name_part(self._get_metric(row)))
        uses_key = self._has_key_fallback and not metric
        identity_parts = identity if type(identity) is tuple else (identity,)
        if uses_key and not self.is_named_by_key:
            identity = repr(identity), record.key
        elif any(type(part) in (dict, list) or part in (0, 1) for part in identity_parts):
            # A container is not hashable, and True equals 1. The two Nones keep this key apart from all others.
            identity = repr(identity), None, None
        if bindings := self.bindings_by_identity.get(identity):
            return bindings
        batch.check_point_limit(len(self._value_getters))
        if uses_key:
            metric = truncate_name_part(decode_utf8(record.key or b""))
        label_suffix = self._format_label_suffix(row)
        catalog = self._context.catalog
        bindings = []
        for value_metric, get_value in self._iter_named_getters(metric):
            catalog.reserve_bytes(CACHE_ENTRY_BYTES + sys.getsizeof(value_metric))
            bindings.append(
                (catalog.register_series(value_metric, label_suffix), get_value, value_metric, label_suffix)
            )
        size_bytes = len(repr(identity)) + sys.getsizeof(label_suffix)
        return catalog.add_to_cache(self.bindings_by_identity, identity, bindings, size_bytes)

    def create_missing_value_error(self) -> InvalidDataError:
        paths = ", ".join(map(format_excerpt, self._layout.value_paths[:_MAX_LISTED_PATHS])) or "any field"
        detail = f"there is no number in {paths} (input.values names the fields)"
        return InvalidDataError(RejectionCause.MISSING_VALUE, detail)

    def _format_label_suffix(self, row: Row) -> str:
        labels: Row = {}
        for path, get_label in self._label_getters.items():
            value = get_label(row)
            labels |= value if type(value) is dict else {path: value}
        return self._context.catalog.format_label_suffix(labels)

    def _iter_named_getters(self, metric: str) -> Iterator[tuple[str, FieldGetter]]:
        """Yield the metric name and the value getter of each series in a row whose metric field holds `metric`."""
        settings = self._context.settings
        getters = self._value_getters
        if not metric and (self._layout.metric_path or self.is_named_by_key):
            field_name = format_excerpt(self._layout.metric_path or "series")
            detail = f"the series has no name: the field {field_name} is missing or empty"
            raise InvalidDataError(RejectionCause.MISSING_SERIES, detail)
        if settings.multivariate:
            yield metric or self._context.topic, lambda row: {path: getter(row) for path, getter in getters.items()}
        elif metric and (len(settings.values or ()) == 1 or tuple(getters) == DEFAULT_VALUE_PATHS):
            [getter] = getters.values()
            yield metric, getter
        else:
            for path, getter in getters.items():
                yield f"{metric}.{path}" if metric else path, getter


def _has_any_value(bindings: list[_ValueBinding], row: Row) -> bool:
    return any(get_value(row) is not None for _, get_value, _, _ in bindings)
