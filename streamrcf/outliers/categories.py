"""The encoding of a text column as two features: the rarity of each cell's category, and a code for the category."""

import numpy as np

from streamrcf.files.text_table import TableColumn, TextTable, build_cell_list_sql
from streamrcf.jit.record_types import Float64Array, Int64Array

FEATURES_PER_TEXT_COLUMN = 2
# Normally distributed numbers span about six standard deviations; the codes of common categories span as much.
_CODE_RANGE = 6
# A category with at least this fraction of the rows has a code of its own.
_MIN_COMMON_FRACTION = 0.02
# Bounds the memory of the counts, over all columns. A smaller category is treated as a unique value.
_MAX_CATEGORY_COUNT = 2**21
# A 64-bit hash without this many low bits is exact as a float64.
_DROPPED_HASH_BITS = 12
# A column is free text, such as names or comments, if its unique values exceed all three: a count, a fraction of all
# rows, and a fraction of the rows outside the largest category, which may be the empty cell.
_FREE_TEXT_UNIQUE_COUNT = 10
_FREE_TEXT_FRACTION_OF_ALL = 0.1
_FREE_TEXT_FRACTION_OF_REMAINDER = 0.5


def build_key_list_sql(columns: list[TableColumn]) -> str:
    """Return SQL for the list of a row's category keys in `columns`. The empty cell is a category too."""
    return f"[(hash(coalesce(text, '')) >> {_DROPPED_HASH_BITS})::DOUBLE FOR text IN {build_cell_list_sql(columns)}]"


class CategoryEncoder:
    """Maps the category keys of one text column to features."""

    def __init__(self, keys: Float64Array, counts: Int64Array, row_count: int) -> None:
        """`keys` and `counts` describe the categories that occur more than once in `row_count` rows, largest first."""
        common_count = np.count_nonzero(counts >= _MIN_COMMON_FRACTION * row_count)
        # Rare categories share the middle code, 0.
        codes = np.zeros(len(keys))
        codes[:common_count] = np.linspace(-_CODE_RANGE / 2, _CODE_RANGE / 2, common_count)
        max_count = counts.max(initial=1)
        # An extra last entry stands for every value that occurs once.
        key_order = np.r_[keys.argsort(), len(keys)]
        self._sorted_keys = np.r_[keys, np.inf][key_order]
        self._features = np.c_[np.log(max_count / np.r_[counts, 1]), np.r_[codes, 0]][key_order]
        self.is_free_text = row_count - int(counts.sum()) > max(
            _FREE_TEXT_UNIQUE_COUNT,
            _FREE_TEXT_FRACTION_OF_ALL * row_count,
            _FREE_TEXT_FRACTION_OF_REMAINDER * (row_count - max_count),
        )

    def encode(self, keys: Float64Array) -> Float64Array:
        """Return one row of (rarity, code) for each of `keys`."""
        indices = self._sorted_keys.searchsorted(keys)
        return self._features[np.where(self._sorted_keys[indices] == keys, indices, -1)]


def fit_category_encoders(table: TextTable, columns: list[TableColumn]) -> dict[TableColumn, CategoryEncoder]:
    """Count the categories of each of `columns` over the well-formed rows of `table`."""
    categories = table.workspace.fetch_arrays(
        f"""SELECT column_index, key, count(*) AS size FROM (
            SELECT unnest({build_key_list_sql(columns)}) AS key, unnest(range({len(columns)})) AS column_index
            FROM cells WHERE row_error IS NULL)
        GROUP BY column_index, key HAVING size > 1 ORDER BY size DESC, key, column_index LIMIT {_MAX_CATEGORY_COUNT}"""
    )
    row_count = table.workspace.fetch_value("SELECT count(*) - count(row_error) FROM cells", int)
    encoders = {}
    for column_index, column in enumerate(columns):
        is_in_column = categories["column_index"] == column_index
        encoders[column] = CategoryEncoder(categories["key"][is_in_column], categories["size"][is_in_column], row_count)
    return encoders
