"""Feeding a planner from watched members. One changed member is one call of `items`."""

from bisect import insort
from collections.abc import Callable
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.reading import Reader
from slicekit.controller.api.sources import Members, Selection
from slicekit.controller.cache.matching import LabelIndex, SelectorIndex
from slicekit.controller.cache.pacing import Pacer
from slicekit.controller.cache.store import Store
from slicekit.controller.engine.wants import Wants, failure
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.planning.items import Item, Slot


def _labels(member: Object) -> dict[str, str]:
    return member["metadata"].get("labels") or {}


class Membership:
    """All of a controller's possible members, and the feeds that select them."""

    def __init__(self, source: Members) -> None:
        self.source = source
        self.store = Store(self._changed)
        self.labels = LabelIndex()
        self.feeds: SelectorIndex[MemberFeed] = SelectorIndex()

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        namespace = split_key(key)[0]
        if not old or not new or _labels(old) != _labels(new):
            if old:
                self.labels.remove(namespace, key, _labels(old))
                for feed in self.feeds.matching(namespace, _labels(old)):
                    feed.member_changed(key)
            if new:
                self.labels.add(namespace, key, _labels(new))
        for feed in self.feeds.matching(namespace, _labels(new)) if new else ():
            feed.member_changed(key, before=old or {})


class _Mapping(Reader):
    """One member of one owner."""

    __slots__ = ("feed", "key", "slots")

    def __init__(self, feed: "MemberFeed", key: str) -> None:
        super().__init__(feed.wants.problems)
        self.feed = feed
        self.key = key
        self.slots: tuple[Slot, ...] = ()

    def stale(self) -> None:
        self.feed.member_changed(self.key)


_COMBINED = ""
"""The key of a mapping that stands for all members when a Selection combines their items."""


class MemberFeed:
    """One owner's members."""

    def __init__(self, membership: Membership, wants: Wants, wake: Callable[[], None]) -> None:
        self.wants = wants
        self.is_known = False
        self.trigger_time: str | None = None
        """The earliest `changed_at` that is not yet written."""
        self._membership = membership
        self._wake = wake
        self._selected: tuple[Owner[Any], str, Selection] | None = None
        self._stale: dict[str, Object | None] = {}  # With the member as it was, if it changed.
        self._mappings: dict[str, _Mapping] = {}
        # Of several members that give one item, the first by key decides its value.
        self._giver: dict[Slot, str] = {}
        self._next_givers: dict[Slot, list[str]] = {}
        self._parts: dict[str, list[Item]] = {}  # Each member's items, kept only for `combine`.
        self._encoded: dict[int, tuple[Item, dict[Slot, bytes]]] = {}
        # A member whose function has never succeeded may be the source of any stored item.
        self._unknown: set[str] = set()
        self._unclaimed: set[Slot] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._stale)

    def start(self, owner: Owner[Any], namespace: str, selection: Selection) -> None:
        """Begins, or begins again with a changed owner."""
        self._deselect()
        self._selected = owner, namespace, selection
        self._membership.feeds.add(self, namespace, selection.selector)
        candidates = self._membership.labels.candidates(namespace, selection.selector)
        self._stale = dict.fromkeys(sorted({_COMBINED, *self._mappings, *candidates}, reverse=True))

    def stop(self) -> None:
        self._deselect()
        for mapping in self._mappings.values():
            mapping.forget()

    def member_changed(self, key: str, before: Object | None = None) -> None:
        """`before` is empty for a new member, and None if the change is to something it read."""
        if self._stale.get(key) is None:
            self._stale[key] = before
        self._wake()

    async def advance(self, may_poll: bool) -> None:
        """Maps every member that has changed."""
        if not self._selected or not self._stale:
            return
        owner, _, selection = self._selected
        pacer = Pacer()
        while self._stale:
            key, before = self._stale.popitem()
            if key != _COMBINED:
                self._map(key, before)
            if pacer.is_due():
                await pacer.pause()
        if selection.combine or _COMBINED in self._mappings:
            self._combine(owner, selection)
            for key in list(self._stale):  # Members that have just inherited a shared item.
                self._map(key, None)
        self._stale.clear()
        if not self.is_known:
            self.is_known = True
            if self._unknown:
                self._keep_what_may_be_wanted()
            if self._membership.source.changed_at:
                self.trigger_time = owner.object["metadata"].get("creationTimestamp")
        if not self._unknown:
            self._unknown.clear()  # Only this frees the table of an emptied set or dict.
            while self._unclaimed:
                self.wants.unwant(self._unclaimed.pop())

    def _map(self, key: str, before: Object | None) -> None:
        assert self._selected
        owner, namespace, selection = self._selected
        source = self._membership.source
        member = self._membership.store.get(key)
        is_near = not namespace or split_key(key)[0] == namespace
        if not (member and is_near and selection.selector.matches(_labels(member))):
            self._drop(key)
            return
        mapping = self._mapping(key)
        with mapping:
            try:
                items = list(source.items(owner, member))
                if source.changed_at and before is not None:
                    self._note_time(source.changed_at(member), before and source.changed_at(before))
            except Exception as error:
                self._failed(mapping, error)
                return
        self._unknown.discard(key)
        if selection.combine:
            self._parts[key] = items
        else:
            self._give(mapping, self.wants.encode(items, mapping))

    def _note_time(self, now: str | None, before: object) -> None:
        if now and now != before:
            self.trigger_time = min(self.trigger_time or now, now)

    def _combine(self, owner: Owner[Any], selection: Selection) -> None:
        if not selection.combine:
            self._drop(_COMBINED)
            self._parts, self._encoded = {}, {}
            return
        mapping = self._mapping(_COMBINED)
        with mapping:
            try:
                parts = [item for key in sorted(self._parts) for item in self._parts[key]]
                items = list(selection.combine(owner, parts))
            except Exception as error:
                self._failed(mapping, error)
                return
        self._unknown.discard(_COMBINED)
        # An item that is the same object as last time is not encoded again, unless it was bad.
        before, self._encoded, entries = self._encoded, {}, {}
        for item in items:
            encoded = (
                before[id(item)][1] if id(item) in before else self.wants.encode([item], mapping)
            )
            if encoded:
                self._encoded[id(item)] = item, encoded
                entries.update(encoded)
        self._give(mapping, entries)
        for key in self._parts:  # What they gave directly, before the owner began to combine.
            if self._mappings[key].slots:
                self._give(self._mappings[key], {})

    def _give(self, mapping: _Mapping, entries: dict[Slot, bytes]) -> None:
        key = mapping.key
        for slot in mapping.slots:
            if slot not in entries:
                self._take_back(slot, key)
        had = set(mapping.slots)
        for slot, data in entries.items():
            if slot not in had:
                first = self._giver.setdefault(slot, key)
                if first != key:
                    self._giver[slot] = min(first, key)
                    insort(self._next_givers.setdefault(slot, []), max(first, key))
                self._unclaimed.discard(slot)
            if self._giver[slot] == key:
                self.wants.want(slot, data)
        if had != entries.keys():
            mapping.slots = tuple(entries)

    def _take_back(self, slot: Slot, key: str) -> None:
        heirs = self._next_givers.pop(slot, None)
        if not heirs:
            del self._giver[slot]
            self.wants.unwant(slot)
            return
        if self._giver[slot] == key:
            self._giver[slot] = heir = heirs.pop(0)
            self._stale.setdefault(heir, None)
        else:
            heirs.remove(key)
        if heirs:
            self._next_givers[slot] = heirs

    def _mapping(self, key: str) -> _Mapping:
        if key not in self._mappings:
            self._mappings[key] = _Mapping(self, key)
            if not self.is_known:
                self._unknown.add(key)
        return self._mappings[key]

    def _failed(self, mapping: _Mapping, error: Exception) -> None:
        """What the member gave last time stays, unless the function withdraws it."""
        if isinstance(error, NotReady) and error.withdraw:
            self._give(mapping, {})
            self._parts.pop(mapping.key, None)
            self._unknown.discard(mapping.key)
        reason, message = failure(self.wants.controller, error)
        kind = self._membership.source.kind.name
        mapping.warn(reason, f"{kind} {mapping.key}: {message}" if mapping.key else message)

    def _drop(self, key: str) -> None:
        if mapping := self._mappings.pop(key, None):
            self._give(mapping, {})
            mapping.forget()
            self._parts.pop(key, None)
            self._unknown.discard(key)

    def _keep_what_may_be_wanted(self) -> None:
        given = {key for _, key in self._giver}
        for piece in self.wants.planner.slices.values():
            for key, data in list(piece.stored.items()):
                if key not in given and not piece.closed:
                    self._unclaimed.add((piece.pool.group, key))
                    self.wants.want((piece.pool.group, key), data)

    def _deselect(self) -> None:
        if self._selected:
            _, namespace, selection = self._selected
            self._membership.feeds.remove(self, namespace, selection.selector)
            self._selected = None
