"""One value for each item, however many givers it has and in whatever order they come."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, Protocol, TypeVar

from slicekit.controller.planning.items import Slot
from slicekit.controller.problems import Problem

Giver = TypeVar("Giver", bound=Hashable)
Candidate = tuple[int, bytes]
"""A value with its rank. The least is published."""


class ItemTable(Protocol):
    """Where the items go."""

    def get(self, slot: Slot) -> bytes | None: ...
    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None: ...
    def remove(self, slot: Slot) -> None: ...


def conflict(slot: Slot) -> Problem:
    words = "is given with different values; the one that sorts first is published"
    return Problem.of("ItemConflict", f"item {slot[1][:120]!r} {words}")


class _Candidates(Generic[Giver]):
    """Those of an item that has several givers."""

    __slots__ = ("by_giver", "order")

    def __init__(self, giver: Giver, candidate: Candidate) -> None:
        self.by_giver = {giver: candidate}
        self.order = [candidate]

    def add(self, giver: Giver, candidate: Candidate) -> None:
        self.discard(giver)
        self.by_giver[giver] = candidate
        insort(self.order, candidate)

    def discard(self, giver: Giver) -> None:
        if candidate := self.by_giver.pop(giver, None):
            del self.order[bisect_left(self.order, candidate)]

    @property
    def is_conflict(self) -> bool:
        """Whether the rank leaves more than one value."""
        best = self.order[0]
        position = bisect_right(self.order, best)
        return position < len(self.order) and self.order[position][0] == best[0]


class Merge(Generic[Giver]):
    """Puts each item into a table, with the value of the lowest rank, and of those the least."""

    __slots__ = ("_conflicts", "_givers", "_rank", "_table")

    def __init__(self, table: ItemTable, rank: Callable[[Giver, Slot, bytes], int]) -> None:
        self._table = table
        self._rank = rank
        self._givers: dict[Slot, Giver | _Candidates[Giver]] = {}
        self._conflicts: dict[Slot, None] = {}

    def __len__(self) -> int:
        return len(self._givers)

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._givers

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._givers)

    def problems(self) -> Iterator[Problem]:
        return map(conflict, self._conflicts)

    def add(self, giver: Giver, slot: Slot, data: bytes, cohort: str) -> bool:
        """Sets one giver's value. Returns whether the item had no giver."""
        found = self._givers.get(slot)
        if found is None:
            self._givers[slot] = giver
        elif found != giver:
            if not isinstance(found, _Candidates):
                first = self._table.get(slot) or data
                found = _Candidates(found, (self._rank(found, slot, first), first))
                self._givers[slot] = found
            found.add(giver, (self._rank(giver, slot, data), data))
            data = self._decide(slot, found)
        self._table.put(slot, data, cohort)
        return found is None

    def take(self, giver: Giver, slot: Slot) -> bool:
        """Takes one giver's value back. True if it was the last: the table then still has it."""
        found = self._givers[slot]
        if not isinstance(found, _Candidates):
            del self._givers[slot]
            return True
        found.discard(giver)
        self._table.put(slot, self._decide(slot, found))
        if len(found.by_giver) == 1:
            (self._givers[slot],) = found.by_giver
        return False

    def _decide(self, slot: Slot, candidates: _Candidates[Giver]) -> bytes:
        if candidates.is_conflict:
            self._conflicts[slot] = None
        else:
            self._conflicts.pop(slot, None)
        return candidates.order[0][1]
