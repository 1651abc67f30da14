"""Desired items that come from many records, such as members or the keys of a catalog."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Protocol

from slicekit.controller.feeds.feed import Encoded, check_count
from slicekit.controller.planning.items import Slot

FALLBACK = "\U0010ffff"
"""A record that sorts after every other, and so decides only what no other gives."""


class Target(Protocol):
    def get(self, slot: Slot) -> bytes | None: ...
    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None: ...
    def remove(self, slot: Slot) -> None: ...


class Records:
    """An item is desired while any record gives it. The first record by key decides its value."""

    __slots__ = ("_deciders", "_others", "_slots", "_target")

    def __init__(self, target: Target) -> None:
        self._target = target
        self._slots: dict[str, tuple[Slot, ...]] = {}
        self._deciders: dict[Slot, str] = {}
        # Only for items that several records give: the other records, sorted, and their values.
        self._others: dict[Slot, tuple[list[str], dict[str, bytes]]] = {}

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._deciders

    def names(self) -> list[str]:
        return list(self._slots)

    def slots(self) -> Iterator[Slot]:
        return iter(self._deciders)

    def slots_of(self, key: str) -> tuple[Slot, ...]:
        return self._slots.get(key, ())

    def give(self, key: str, items: Encoded) -> None:
        """Replaces the items of one record. Raises NotReady if the owner would have too many."""
        before = self._slots.get(key, ())
        check_count(len(self._deciders) - len(before) + len(items))
        for slot, (data, cohort) in items.items():
            self._add(key, slot, data, cohort)
        dropped = [slot for slot in before if slot not in items]
        for slot in dropped:
            self._take_back(key, slot)
        if not items:
            self._slots.pop(key, None)
        elif dropped or len(before) != len(items):
            self._slots[key] = tuple(items)

    def _add(self, key: str, slot: Slot, data: bytes, cohort: str) -> None:
        decider = self._deciders.setdefault(slot, key)
        if key > decider:
            self._set_aside(slot, key, data)
            return
        if key < decider:
            self._set_aside(slot, decider, self._target.get(slot) or data)
            self._deciders[slot] = key
        self._target.put(slot, data, cohort)

    def _set_aside(self, slot: Slot, key: str, data: bytes) -> None:
        order, values = self._others.setdefault(slot, ([], {}))
        if key not in values:
            insort(order, key)
        values[key] = data

    def _take_back(self, key: str, slot: Slot) -> None:
        if slot not in self._others:
            del self._deciders[slot]
            self._target.remove(slot)
            return
        order, values = self._others[slot]
        if self._deciders[slot] == key:
            self._deciders[slot] = successor = order.pop(0)
            self._target.put(slot, values.pop(successor))
        else:
            del order[bisect_left(order, key)], values[key]
        if not order:
            del self._others[slot]
