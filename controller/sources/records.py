"""Desired items that come from many records, such as members or the keys of a catalog."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Protocol

from slicekit.controller.planning.items import ItemId, Slot, item_id
from slicekit.controller.sources.feed import Encoded, check_count


class ItemTable(Protocol):
    """Where the items go: the desired items themselves, or the guard in front of them."""

    def get(self, slot: Slot) -> bytes | None: ...
    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None: ...
    def remove(self, slot: Slot) -> None: ...


class Records:
    """Merges the items of many records.

    An item is desired while any record gives it. The first record by key decides its value.

    Items can also be *kept*, without a record. One stops being kept when a record gives it, in any
    group, so that from then on it goes with that record.
    """

    def __init__(self, table: ItemTable) -> None:
        self._table = table
        # Most records give one item, and a list for each would take 10 MB in a large cluster.
        self._slots: dict[str, Slot | list[Slot]] = {}
        self._deciders: dict[Slot, str] = {}
        # Only for items that several records give: the other records, sorted, and their values.
        self._others: dict[Slot, tuple[list[str], dict[str, bytes]]] = {}
        self._kept: dict[ItemId, list[Slot]] = {}

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._deciders or slot in self._kept.get(item_id(slot), ())

    @property
    def kept_count(self) -> int:
        return len(self._kept)

    def names(self) -> list[str]:
        return list(self._slots)

    def slots(self) -> Iterator[Slot]:
        return chain(self._deciders, *self._kept.values())

    def slots_of(self, key: str) -> list[Slot]:
        slots = self._slots.get(key, [])
        return slots if isinstance(slots, list) else [slots]

    def give(self, key: str, items: Encoded) -> None:
        """Replaces the items of one record. Raises NotReady if the owner would have too many."""
        before = self.slots_of(key)
        check_count(len(self._deciders) - len(before) + len(items))
        for slot, (data, cohort) in items.items():
            self._add(key, slot, data, cohort)
            for kept in self._kept.pop(item_id(slot), ()) if self._kept else ():
                if kept != slot:
                    self._table.remove(kept)
        if before == list(items):
            return
        for slot in before:
            if slot not in items:
                self._take_back(key, slot)
        if not items:
            del self._slots[key]
        else:
            self._slots[key] = list(items) if len(items) > 1 else next(iter(items))

    def keep_unattributed(self, stored: Iterable[tuple[Slot, bytes]]) -> None:
        """Keeps the stored items that no record gives, nor has moved to another group."""
        known = {*map(item_id, self._deciders), *self._kept}
        self._keep({slot: (data, "") for slot, data in stored if item_id(slot) not in known})

    def keep_only(self, items: Encoded) -> None:
        """Keeps these items and no others, and forgets every record."""
        for slot in [slot for slot in self.slots() if slot not in items]:
            self._table.remove(slot)
        self._slots, self._deciders, self._others, self._kept = {}, {}, {}, {}
        self._keep(items)

    def drop_kept(self) -> None:
        """Removes the items that no record has given since they were kept."""
        for slot in chain.from_iterable(self._kept.values()):
            self._table.remove(slot)
        self._kept = {}

    def _keep(self, items: Encoded) -> None:
        for slot, (data, cohort) in items.items():
            self._kept.setdefault(item_id(slot), []).append(slot)
            self._table.put(slot, data, cohort)

    def _add(self, key: str, slot: Slot, data: bytes, cohort: str) -> None:
        decider = self._deciders.setdefault(slot, key)
        if key > decider:
            self._set_aside(slot, key, data)
            return
        if key < decider:
            self._set_aside(slot, decider, self._table.get(slot) or data)
            self._deciders[slot] = key
        self._table.put(slot, data, cohort)

    def _set_aside(self, slot: Slot, key: str, data: bytes) -> None:
        order, values = self._others.setdefault(slot, ([], {}))
        if key not in values:
            insort(order, key)
        values[key] = data

    def _take_back(self, key: str, slot: Slot) -> None:
        if slot not in self._others:
            del self._deciders[slot]
            self._table.remove(slot)
            return
        order, values = self._others[slot]
        if self._deciders[slot] == key:
            self._deciders[slot] = successor = order.pop(0)
            self._table.put(slot, values.pop(successor))
        else:
            del order[bisect_left(order, key)], values[key]
        if not order:
            del self._others[slot]
