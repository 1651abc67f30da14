"""The records of a SliceIndex. Only the index changes them."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import islice

import attrs

from slicekit.controller.planning.items import Entries, Group
from slicekit.controller.planning.limits import weight


@attrs.define(eq=False)
class Slice:
    """One stored child.

    It names its group rather than pointing to the GroupState. A reference cycle would keep a
    deleted owner's items in memory until the next full garbage collection.
    """

    name: str
    group: Group
    stored: Entries = attrs.Factory(dict)
    assigned: Entries = attrs.Factory(dict)
    """The desired items that belong in this slice, with their desired values.

    While the slice is right, this is the very dict `stored`, which saves its memory.
    """
    size: int = 0
    """The weight of `assigned`."""
    cohort: str = ""
    """That of the item that joined it last."""
    is_outdated: bool = False
    """It needs a write whatever its items are."""
    is_closed: bool = False
    """It is assigned nothing, and is deleted as soon as no desired item depends on it."""


class Backlog:
    """The desired items of one group that no slice stores yet, oldest first."""

    __slots__ = ("_cohorts", "_counts", "_last_cohort", "entries", "size")

    def __init__(self) -> None:
        self.entries: OrderedDict[str, bytes] = OrderedDict()
        self.size = 0
        self._cohorts: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._last_cohort = ""

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def cohort_count(self) -> int:
        return len(self._counts)

    @property
    def first_cohort(self) -> str:
        return self.cohort_of(next(iter(self.entries)))

    def cohort_of(self, key: str) -> str:
        return self._cohorts.get(key, "")

    def count(self, cohort: str | None) -> int:
        """None stands for every cohort, here and in `items`."""
        if cohort is None:
            return len(self.entries)
        return self._counts[cohort] if cohort else len(self.entries) - len(self._cohorts)

    def items(self, cohort: str | None) -> Iterator[tuple[str, bytes]]:
        count, found = self.count(cohort), iter(self.entries.items())
        if count == len(self.entries):
            return found
        return islice((each for each in found if self.cohort_of(each[0]) == cohort), count)

    def add(self, key: str, data: bytes, cohort: str) -> None:
        self.entries[key] = data
        self.size += weight(data)
        if cohort:
            # At a cold start every item is here, and each comes with a copy of the string.
            if cohort != self._last_cohort:
                self._last_cohort = cohort
            self._cohorts[key] = self._last_cohort
            self._counts[cohort] += 1

    def pop(self, key: str) -> bytes:
        data = self.entries.pop(key)
        self.size -= weight(data)
        if cohort := self._cohorts.pop(key, None):
            self._counts[cohort] -= 1
            if not self._counts[cohort]:
                del self._counts[cohort]
        if not self.entries:
            # An emptied dict keeps its table, which is large after a cold start, until cleared.
            self.entries.clear()
            self._cohorts.clear()
            self._counts.clear()
        return data


@attrs.define(eq=False)
class GroupState:
    """The desired items and the slices of one group."""

    group: Group
    holders: dict[str, Slice] = attrs.Factory(dict)
    """For each stored key, the slice that it is assigned to, or else one that stores it."""
    unassigned: Backlog = attrs.Factory(Backlog)
    withheld: Entries = attrs.Factory(dict)
    """Desired items that are left out of every write, because the server may refuse them."""
    count: int = 0
    """The number of desired items: assigned, unassigned and withheld."""
    size: int = 0
    """Their weight."""
    occupied: int = 0
    """The number of slices that are assigned something."""
    by_count: dict[int, dict[Slice, None]] = attrs.Factory(dict)
    """Every slice, by the number of items that it stores."""
    dirty: dict[Slice, None] = attrs.Factory(dict)
    """The slices that may need a write."""

    def desired(self, key: str) -> bytes | None:
        holder = self.holders.get(key)
        return (
            (holder and holder.assigned.get(key))
            or self.unassigned.entries.get(key)
            or self.withheld.get(key)
        )

    def slices(self) -> Iterator[Slice]:
        return (slice_ for bucket in self.by_count.values() for slice_ in bucket)


Job = Slice | GroupState
"""What may need a write: a slice to correct, or a group with unassigned items."""
