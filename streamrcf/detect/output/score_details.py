"""The fields that only some score records have: the columns of a multivariate point, and the explanation."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import orjson
from numpy.typing import NDArray

from streamrcf.detect.output.alerts import get_named_components
from streamrcf.detect.structs import NO_COLUMN, NOT_SUPPRESSED, SUPPRESSION_NAMES
from streamrcf.jit.record_types import Float64Array
from streamrcf.records import ScoreRecord

_VARYING_FIELDS = ("values", "reference", "components", "threshold", "suppressed_by")
# The resolution is a hundredth of the default threshold.
_DECIMAL_DIGITS = 2
# The `values` of 512 columns with long names would exceed a Kafka record, and multiply the memory of encoded scores.
_MAX_VALUES_BYTES = 4096
# The longest JSON of a float.
_MAX_NUMBER_BYTES = 24
# Series of one source have the same columns, so there are few distinct sets.
_CACHED_COLUMN_SET_COUNT = 64
_DETAIL_FIELDS = ("series_index", "column", "value_offset", "column_count", "is_explained", "reference", "suppression")


def decode_uniform_record(line: bytes) -> ScoreRecord:
    """Return the record `line` without the fields that vary between records, which a data frame cannot infer."""
    record = orjson.loads(line)
    if "components" in record or "values" in record:
        for name in _VARYING_FIELDS:
            record.pop(name, None)
    return record


def encode_details(
    samples: NDArray[np.void], sample_values: Float64Array, columns_by_series: Mapping[int, tuple[str, ...]]
) -> list[bytes]:
    """Return the fields of each of `samples`, which has a column or is explained, as JSON that starts with a comma."""
    fragments = []
    rows = zip(*(samples[name].tolist() for name in (*_DETAIL_FIELDS, "threshold", "components")), strict=True)
    for series_index, column, offset, column_count, is_explained, reference, suppression, threshold, scores in rows:
        fields: dict[str, object] = {}
        if column != NO_COLUMN:
            column_names = columns_by_series[series_index]
            fields["column"] = column_names[column]
            # A later point of the batch can have added columns.
            sample_columns = column_names[:column_count]
            if _are_values_within_limit(sample_columns):
                values = sample_values[offset : offset + column_count].tolist()
                fields["values"] = dict(zip(sample_columns, values, strict=True))
        if is_explained:
            fields["reference"] = reference
            fields["components"] = get_named_components(scores)
            fields["threshold"] = round(threshold, _DECIMAL_DIGITS)
        if suppression != NOT_SUPPRESSED:
            fields["suppressed_by"] = SUPPRESSION_NAMES[suppression]
        fragments.append(b"," + orjson.dumps(fields)[1:-1])
    return fragments


@lru_cache(_CACHED_COLUMN_SET_COUNT)
def _are_values_within_limit(column_names: tuple[str, ...]) -> bool:
    return len(orjson.dumps(column_names)) + len(column_names) * (_MAX_NUMBER_BYTES + len(":")) <= _MAX_VALUES_BYTES
