"""A table with one row of integers for each series."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

# Keeps the capacity above zero, so that doubling it adds rows.
_MIN_SPARE_ROWS = 4


class SeriesTable(msgspec.Struct, dict=True, forbid_unknown_fields=True):
    """Row i belongs to `names[i]`. The encoded field names are stored in the changelog."""

    names: list[str]
    # An int64 matrix with spare rows at the end, so that it can grow by doubling.
    all_rows: np.ndarray = msgspec.field(name="store")

    @classmethod
    def create_empty(cls, column_count: int) -> Self:
        """Return a table with no series."""
        return cls([], np.zeros((_MIN_SPARE_ROWS, column_count), np.int64))

    @cached_property
    def row_by_name(self) -> dict[str, int]:
        """The row index of each series."""
        return {name: row for row, name in enumerate(self.names)}

    @property
    def used_rows(self) -> NDArray[np.int64]:
        """A view of the rows that belong to a series. Adding or removing a series invalidates it."""
        return self.all_rows[: len(self.names)]

    def get_row_indices(self, names: Collection[str]) -> NDArray[np.int64]:
        """Return the row index of each of `names`, after adding a row of zeros for each new one."""
        try:
            return np.fromiter(map(self.row_by_name.__getitem__, names), np.int64, len(names))
        except KeyError:
            return np.fromiter(map(self.add_series, names), np.int64, len(names))

    def add_series(self, name: str) -> int:
        """Return the row index of `name`, after adding a row of zeros if it is new."""
        row = self.row_by_name.setdefault(name, len(self.names))
        if row == len(self.names):
            self.names.append(name)
            if row == len(self.all_rows):
                self.all_rows = np.concatenate([self.all_rows, np.zeros_like(self.all_rows)])
        return row

    def remove_series(self, names: Iterable[str]) -> None:
        """Remove the rows of those `names` that are in the table. The remaining rows get new indices."""
        removed_rows = [self.row_by_name[name] for name in names if name in self.row_by_name]
        remaining_rows = np.delete(np.arange(len(self.names)), removed_rows)
        spare_rows = np.zeros((_MIN_SPARE_ROWS, self.all_rows.shape[1]), np.int64)
        self.all_rows = np.concatenate([self.all_rows[remaining_rows], spare_rows])
        self.names = [self.names[row] for row in remaining_rows.tolist()]
        self.__dict__.pop("row_by_name", None)
