"""The stored state of the derive stage: tables of members and families, and the samples that wait for their turn."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.plan import FamilyKey, Membership
from streamrcf.derive.structs import NO_ROW, UNSET_MS, Family, Member, PendingSample
from streamrcf.detect.structs import view_record
from streamrcf.jit.record_types import KernelRecord

_ElementT = TypeVar("_ElementT", bound=np.generic)

# A member takes one unit of capacity, and one more for each multiple of this in its name and its history.
_BYTES_PER_UNIT = 256
# Tables grow by this factor. Their spare rows are stored too.
_GROWTH_FACTOR = 1.25


def create_table(record_type: type[KernelRecord], row_count: int = 0) -> NDArray[np.int64]:
    """Return `row_count` records of zeros as a matrix, which can be stored and which numpy copies faster."""
    return np.zeros((row_count, record_type.dtype.itemsize // np.int64().itemsize), np.int64)


def view_table(table: NDArray[np.int64], record_type: type[KernelRecord]) -> NDArray[np.void]:
    """Return a result of `create_table` as an array of records, by reference."""
    return table.reshape(-1).view(record_type.dtype)


def reserve_rows(table: NDArray[_ElementT], row_count: int) -> NDArray[_ElementT]:
    """Return `table`, or if it has fewer than `row_count` rows a copy that is extended with zeros."""
    if row_count <= len(table):
        return table
    extended = np.zeros((int(row_count * _GROWTH_FACTOR), *table.shape[1:]), table.dtype)
    extended[: len(table)] = table
    return extended


class DeriveState(msgspec.Struct, dict=True, forbid_unknown_fields=True):
    """Row i of `member_table` belongs to `member_names[i]`, and of `family_table` to `family_keys[i]`.

    The two lists are only appended to or replaced, so a reference to one stays valid for the rows that it had.
    """

    # `DerivePlan.fingerprint` of the settings that assigned the families and roles.
    fingerprint: str = ""
    member_names: list[str] = []
    member_table: np.ndarray = msgspec.field(default_factory=lambda: create_table(Member))
    family_keys: list[FamilyKey] = []
    family_table: np.ndarray = msgspec.field(default_factory=lambda: create_table(Family))
    history: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0))
    history_length: int = 0
    capacity_used: int = 0
    # Tables of PendingSample, in the order of arrival.
    pending_tables: list[np.ndarray] = []
    # The input points that have been added, and those of them that are settled whatever their arrival time.
    point_count: int = 0
    settled_point_count: int = 0
    # The earliest arrival time of a sample that is not settled, by topic index.
    min_arrival_ms_by_topic: dict[int, int] = {}
    last_close_ms: int = 0

    @cached_property
    def row_by_name(self) -> dict[str, int]:
        """The first row of each member series."""
        return dict(zip(reversed(self.member_names), reversed(range(len(self.member_names))), strict=True))

    @cached_property
    def _family_by_key(self) -> dict[FamilyKey, int]:
        return {key: index for index, key in enumerate(self.family_keys)}

    @property
    def members(self) -> NDArray[np.void]:
        """The `Member` records, by reference. Adding or removing a member invalidates the result."""
        return view_table(self.member_table[: len(self.member_names)], Member)

    @property
    def families(self) -> NDArray[np.void]:
        """The `Family` records, by reference. Adding or removing a member invalidates the result."""
        return view_table(self.family_table[: len(self.family_keys)], Family)

    @property
    def pending_count(self) -> int:
        return sum(map(len, self.pending_tables))

    def has_family(self, key: FamilyKey) -> bool:
        return key in self._family_by_key

    def merge_pending_tables(self) -> NDArray[np.int64]:
        """Join the pending samples into one table, and return it."""
        if len(self.pending_tables) != 1:
            self.pending_tables = [np.concatenate([create_table(PendingSample), *self.pending_tables])]
        return self.pending_tables[0]

    def add_series(self, name: str, memberships: Sequence[Membership]) -> int:
        """Add a row for each of the `memberships` of the new series `name`, and return the first."""
        first_row = self.row_by_name[name] = len(self.member_names)
        self.member_table = reserve_rows(self.member_table, first_row + len(memberships))
        name_bytes = name.encode(errors="surrogatepass")
        for index, membership in enumerate(memberships):
            self.member_names.append(name)
            member = view_record(self.member_table.view(np.uint8), first_row + index, Member)
            member.name_hash = crc32(name_bytes)
            member.family = self._get_or_add_family(membership.family)
            member.next_row = NO_ROW
            member.row_count = len(memberships) - index
            member.role = membership.role
            member.flags = membership.flags
            member.lower_bound = membership.lower_bound
            member.upper_bound = membership.upper_bound
            member.selector = membership.selector
            member.history_offset = self.history_length
            member.history_length = membership.history_length
            self.history_length += membership.history_length
            self.capacity_used += 1 + (len(name) + membership.history_length * self.history.itemsize) // _BYTES_PER_UNIT
        self.history = reserve_rows(self.history, self.history_length)
        return first_row

    def remove_expired_members(self, min_arrival_ms: int, min_removed_share: float) -> list[FamilyKey]:
        """Remove the members that have expired, and those of families with no arrival since `min_arrival_ms`.

        Since that rebuilds the tables, it waits until `min_removed_share` of the members, or a family, can be removed.
        Returns the removed families.
        """
        members = self.members
        families = self.families
        is_idle = families["last_arrival_ms"] < min_arrival_ms
        is_needed = members["is_linked"] & ~is_idle[members["family"]]
        pending_rows = view_table(self.merge_pending_tables(), PendingSample)["row"]
        is_needed[pending_rows] |= ~is_idle[members["family"][pending_rows]]
        # The rows of a series stay together, and they all give the same row as their end.
        series_ends = np.arange(len(members)) + members["row_count"]
        is_kept = np.bincount(series_ends, is_needed)[series_ends] > 0
        is_family_kept = np.bincount(members["family"][is_kept], minlength=len(families)) > 0
        if is_family_kept.all() and np.count_nonzero(~is_kept) <= min_removed_share * len(members):
            return []
        # An idle family can keep a row through a series that it shares with another family; it then starts again.
        for family_index in np.flatnonzero(is_idle & is_family_kept).tolist():
            self._reset_family(family_index)
        members["is_linked"] &= ~is_idle[members["family"]]
        removed_keys = [self.family_keys[index] for index in np.flatnonzero(~is_family_kept).tolist()]
        self._keep_rows(is_kept, is_family_kept)
        return removed_keys

    def _keep_rows(self, is_kept: NDArray[np.bool_], is_family_kept: NDArray[np.bool_]) -> None:
        """Keep only the marked members and families, and renumber every reference to them."""
        # The extra element maps NO_ROW to itself.
        new_rows = np.append(np.where(is_kept, is_kept.cumsum() - 1, NO_ROW), NO_ROW)
        pending_table = self.merge_pending_tables()
        pending_table = pending_table[is_kept[view_table(pending_table, PendingSample)["row"]]]
        pending = view_table(pending_table, PendingSample)
        pending["row"] = new_rows[pending["row"]]
        self.pending_tables = [pending_table]

        self.history = self.history[: self.history_length][np.repeat(is_kept, self.members["history_length"])]
        self.history_length = len(self.history)
        self.member_table = self.member_table[np.flatnonzero(is_kept)]
        self.member_names = [self.member_names[row] for row in np.flatnonzero(is_kept).tolist()]
        self.family_table = self.family_table[np.flatnonzero(is_family_kept)]
        self.family_keys = [self.family_keys[index] for index in np.flatnonzero(is_family_kept).tolist()]
        members = self.members
        members["next_row"] = new_rows[members["next_row"]]
        members["family"] = (is_family_kept.cumsum() - 1)[members["family"]]
        members["history_offset"] = members["history_length"].cumsum() - members["history_length"]
        for field_name in "first_row", "last_row":
            self.families[field_name] = new_rows[self.families[field_name]]
        name_lengths = np.fromiter(map(len, self.member_names), np.int64)
        sizes = name_lengths + members["history_length"] * self.history.itemsize
        self.capacity_used = int((1 + sizes // _BYTES_PER_UNIT).sum())
        self.__dict__.clear()

    def _get_or_add_family(self, key: FamilyKey) -> int:
        index = self._family_by_key.setdefault(key, len(self.family_keys))
        if index == len(self.family_keys):
            self.family_keys.append(key)
            self.family_table = reserve_rows(self.family_table, index + 1)
            self._reset_family(index)
        return index

    def _reset_family(self, index: int) -> None:
        self.family_table[index] = 0
        family = view_record(self.family_table.view(np.uint8), index, Family)
        family.first_row = family.last_row = NO_ROW
        family.clock_ms = family.last_heartbeat_ms = family.open_end_ms = family.last_end_ms = UNSET_MS
        family.rate = family.level = np.nan
