"""One value for each item, however many givers it has and in whatever order they come."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.items import Slot
from slicekit.controller.problems import Problem
from slicekit.controller.sources.desired import Desired

Giver = TypeVar("Giver", bound=Hashable)
Candidate = tuple[int, bytes]
"""A value with its rank. The least is published."""
_KEPT_RANK = 100


def conflict(slot: Slot) -> Problem:
    words = "is given with different values; the one that sorts first is published"
    return Problem.of("ItemConflict", f"item {slot[1][:120]!r} {words}")


def resolve(codec: Codec, slot: Slot, order: list[Candidate]) -> tuple[bytes, bool]:
    """The value to publish, of these sorted ones, and whether it was an arbitrary choice."""
    best = order[0]
    following = bisect_right(order, best)
    if following == len(order):
        return best[1], False
    if codec.shape.merge:
        merged = codec.merged(slot[1], list(dict.fromkeys(data for _, data in order)))
        return merged or best[1], merged is None
    return best[1], order[following][0] == best[0]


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


class Merge(Generic[Giver]):
    """Desires each item with the value of the lowest rank, and of those the least.

    A shape with a `merge` function makes one value of them all instead.
    """

    __slots__ = ("_givers", "_is_kept", "_table", "conflicts")

    def __init__(
        self, table: Desired, is_kept: Callable[[Giver, Slot], bool] | None = None
    ) -> None:
        """A value that `is_kept`, and no longer given, yields to any that is given."""
        self._table = table
        self._is_kept = is_kept
        self._givers: dict[Slot, Giver | _Candidates[Giver]] = {}
        self.conflicts: dict[Slot, None] = {}

    def __len__(self) -> int:
        return len(self._givers)

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._givers

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._givers)

    def is_shared(self, slot: Slot) -> bool:
        return isinstance(self._givers.get(slot), _Candidates)

    def add(self, giver: Giver, slot: Slot, data: bytes, cohort: str) -> None:
        """Sets one giver's value."""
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

    def _rank(self, giver: Giver, slot: Slot, data: bytes) -> int:
        is_kept = self._is_kept and self._is_kept(giver, slot)
        return self._table.codec(slot).rank(data) + (_KEPT_RANK if is_kept else 0)

    def _decide(self, slot: Slot, candidates: _Candidates[Giver]) -> bytes:
        data, is_conflict = resolve(self._table.codec(slot), slot, candidates.order)
        if is_conflict:
            self.conflicts[slot] = None
        else:
            self.conflicts.pop(slot, None)
        return data
