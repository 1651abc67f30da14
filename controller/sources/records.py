"""What one source gives, by record: a member, a key of a feed, or an item of a poll."""

from collections.abc import Collection, Hashable, Iterator
from itertools import chain

from slicekit.controller.api.sources import Source
from slicekit.controller.planning.items import Slot, item_id
from slicekit.controller.sources.desired import Desired, Encoded, Flaws, Retained, check_count
from slicekit.controller.sources.merge import Merge
from slicekit.controller.sources.removals import WHOLE_ANSWER, Given, Removals


class Records:
    """An item is desired while any record gives it. After that, `removals` decides.

    An answer is *inferred* if it says what there is, as a poll does, and not what has gone.
    """

    __slots__ = (
        "_desired",
        "_given",
        "_may_wait",
        "_merge",
        "_removals",
        "_retained",
        "_slots",
        "_source",
        "conflicts",
        "has_inherited",
        "is_known",
    )

    def __init__(
        self, desired: Desired, source: Source, retained: Retained, *, may_wait: bool
    ) -> None:
        self.is_known = False
        """Whether the source has given one whole answer."""
        self.has_inherited = False
        """Whether the stored items are accounted for, so that the desired ones may be written."""
        self._desired = desired
        self._source, self._retained, self._may_wait = source, retained, may_wait
        self._given = Given()
        # It takes 2 kB, and most owners keep nothing most of the time.
        self._removals: Removals | None = None
        self._merge: Merge[Hashable] = Merge(desired)
        self.conflicts = self._merge.conflicts
        # Most records give one item, and a list for each would take 10 MB in a large cluster.
        self._slots: dict[Hashable, Slot | list[Slot]] = {}

    @property
    def removals(self) -> Removals:
        if self._removals is None:
            self._removals = Removals(
                self._desired, self._given, self._source, self._retained, may_wait=self._may_wait
            )
        return self._removals

    @property
    def is_in_doubt(self) -> bool:
        return self._removals is not None and self._removals.is_in_doubt

    @property
    def is_removing(self) -> bool:
        """Whether there are items to remove at once."""
        return self._removals is not None and self._removals.is_busy

    def is_kept(self, slot: Slot) -> bool:
        return self._removals is not None and slot in self._removals

    def undecided(self) -> Removals | None:
        """`removals`, if it has something to decide."""
        if self._removals and self._removals.is_empty:
            self._removals = None
        return None if not self._removals or self._removals.is_idle else self._removals

    def keys(self) -> set[Hashable]:
        if not (removals := self._removals):
            return set(self._slots)
        return {*self._slots, *removals.flaws, *removals.unknown, *removals.unreadable}

    def slots_of(self, key: Hashable) -> Slot | list[Slot] | None:
        return self._slots.get(key)

    def given(self) -> Iterator[Slot]:
        return iter(self._merge)

    def slots(self) -> Iterator[Slot]:
        """Those that are given or kept."""
        return chain(self._merge, self._removals or ())

    def give(
        self, key: Hashable, items: Encoded, flaws: Flaws = (), *, is_inferred: bool = False
    ) -> Collection[Slot]:
        """Replaces the items of one record, and returns those that no record gives any more.

        Raises NotReady if the owner would have too many.
        """
        found, slots, lost = self._slots.get(key, []), list(items), []
        before = found if isinstance(found, list) else [found]
        left_out_by = key if is_inferred else None
        if before != slots:
            check_count(len(self._merge) - len(before) + len(slots))
            for slot in before:
                if slot not in items and self._merge.take(key, slot):
                    self._given.remove(slot)
                    self.removals.record_lost(slot, left_out_by)
                    lost.append(slot)
            for slot in slots:
                if slot not in self._merge:
                    self._given.add(slot)
                    if self._removals:
                        self._removals.record_given(slot)
            if slots:
                self._slots[key] = slots if len(slots) > 1 else slots[0]
            else:
                del self._slots[key]
        for slot, (data, cohort) in items.items():
            self._merge.add(key, slot, data, cohort)
        if flaws or self._removals:
            removals = self.removals
            if flaws or key in removals.flaws:
                removals.record_flaws(key, flaws, lost, left_out_by)
            removals.unknown.discard(key)
            removals.unreadable.discard(key)
        return lost

    def record_unreadable(self, key: Hashable) -> None:
        """Notes that a record's items cannot be told. Those that it gave before stay."""
        if key not in self._slots:
            self.removals.unreadable.add(key)
        if not self.is_known:
            self.removals.unknown.add(key)

    def inherit(self) -> None:
        """Keeps what is stored and not given, unless that has been done."""
        if self.has_inherited:
            return
        self.has_inherited = True
        count, others = 0, {}
        for slot, data in self._desired.published():
            count += 1
            if slot not in self._merge:
                others[slot] = data
        if others:
            # An item that is given, and stored in another group only, has moved.
            stored = {slot for slot, _ in self._desired.published()}
            moved = {item_id(slot) for slot in self._merge if slot not in stored}
            others = {slot: data for slot, data in others.items() if item_id(slot) not in moved}
        self.removals.inherit(others.items(), count)

    def adopt(self, items: dict[Slot, bytes]) -> None:
        """Keeps items that may be this source's, until its first answer."""
        self.removals.inherit(items.items())

    def record_whole_answer(self, *, is_inferred: bool) -> None:
        """Notes that every record has been given, or found unreadable."""
        if not self.is_known:
            self.inherit()
            self.is_known = True
            self.removals.record_first_answer(WHOLE_ANSWER if is_inferred else None)

    def items(self) -> dict[Slot, bytes]:
        """Those that are given or kept."""
        return {slot: data for slot in self.slots() if (data := self._desired.get(slot))}

    def start_over(self, items: dict[Slot, bytes]) -> None:
        """Forgets every record, as a restart would, and keeps these items and no others."""
        self.withdraw_all()
        self.removals.inherit(items.items())
        self.is_known = False

    def withdraw(self, key: Hashable) -> None:
        """Removes one record's items with no wait."""
        self.removals.withdraw(self.give(key, {}))

    def withdraw_all(self) -> None:
        for key in self.keys():
            self.withdraw(key)
        self.removals.withdraw(self.removals)
        self.is_known = self.has_inherited = True

    def mend(self) -> bool:
        """Removes the desired items that are neither given nor kept. True if any differed."""
        desired, known = set(self._desired.slots()), set(self.slots())
        for slot in desired - known:
            self._desired.remove(slot)
        return desired != known
