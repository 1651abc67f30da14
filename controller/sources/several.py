"""Several sources or selections for one owner. Each has a feed of its own, as if it were alone.

A feed sees only its `_Share` of the desired items, and the shares are merged. Each child notes
which share its items come from, so that after a restart each feed starts from its own. For an
item whose value depends on several shares it notes each one's value too, unless that is a secret.

An item whose share is not known is *unclaimed*. Every feed that may own it keeps it, until one of
them gives it, or each has found that it does not. It returns to its last share if that comes back,
as selections do once `select` works again.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Protocol

import attrs

from slicekit.controller.api.owner import Owner
from slicekit.controller.cache.views import Lag
from slicekit.controller.planning.items import BadItem, Destination, Entries, ItemId, Slot, item_id
from slicekit.controller.problems import Hold, Problem, Wait
from slicekit.controller.sources.desired import Desired
from slicekit.controller.sources.feed import (
    APPLYING,
    Batches,
    Change,
    Feed,
    FeedContext,
    Part,
    SourceFeed,
)
from slicekit.controller.sources.merge import Merge, conflict
from slicekit.controller.sources.origins import Values, read_note, read_values, write_note

_NO_ANSWER = Hold("SourceFailed", "no source has answered")


class NotedDesired(Desired, Protocol):
    """The desired items, in children that carry a note."""

    describe: Callable[[Destination, Entries], str | None] | None
    """Gives the note for a child with these entries."""

    def stored(self) -> Iterator[tuple[Destination, Entries, str]]:
        """Each child's items, and its note."""

    def record_origin_change(self, slot: Slot) -> None:
        """Has the note of the child that stores this item checked."""


class _Share:
    """Implements `Desired`, for one feed."""

    feed: SourceFeed

    def __init__(self, shares: "_Shares", part: Part) -> None:
        self.part = part
        self.has_offer = False
        """Whether it has been offered unclaimed items."""
        self.values: dict[Destination, Entries] = {}
        self._noted: dict[Slot, bytes] = {}
        self.codec, self.encode = shares.desired.codec, shares.desired.encode
        self.record_undesired_since = shares.desired.record_undesired_since
        self._shares = shares

    @property
    def revision(self) -> int:
        return self._shares.desired.revision

    def is_kept(self, slot: Slot) -> bool:
        """Until the feed answers, a noted value counts as given, like that of a failing poll."""
        records = self.feed.records
        is_noted = slot in self._noted and self._noted[slot] == self.get(slot)
        return records.is_kept(slot) and (records.is_known or not is_noted)

    def inherit(self, stored: dict[Slot, bytes], noted: dict[str, Any]) -> None:
        """Keeps stored items of one child, each with this share's own value if that is noted."""
        for slot in [each for each in stored if each[1] in noted]:
            item = self.codec(slot).item_at(slot, stored[slot])
            with suppress(BadItem):
                (_, key), data = self.encode(attrs.evolve(item, value=noted[slot[1]]))
                if key == slot[1]:
                    stored[slot] = self._noted[slot] = data
        self.feed.records.adopt(stored)

    def get(self, slot: Slot) -> bytes | None:
        values = self.values.get(slot[0])
        return values.get(slot[1]) if values else None

    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None:
        values = self.values.setdefault(slot[0], {})
        is_new, values[slot[1]] = slot[1] not in values, data
        self._shares.put(self, slot, data, cohort, is_new)

    def remove(self, slot: Slot) -> None:
        values = self.values.get(slot[0], {})
        if values.pop(slot[1], None):
            self._noted.pop(slot, None)
            if not values:
                del self.values[slot[0]]
            self._shares.remove(self, slot)

    def slots(self) -> Iterator[Slot]:
        return ((destination, key) for destination, keys in self.values.items() for key in keys)

    def published(self) -> Iterator[tuple[Slot, bytes]]:
        """Nothing, since `_Shares` hands out what is stored."""
        return iter(())


class _Shares:
    """Which share has which item."""

    def __init__(self, desired: NotedDesired) -> None:
        self.desired = desired
        self.by_name: dict[str, _Share] = {}
        self.merge: Merge[_Share] = Merge(desired, _Share.is_kept)
        self._unclaimed: dict[ItemId, list[Slot]] = {}
        self._last_shares: dict[Slot, tuple[str, ...]] = {}  # Of unclaimed items, by name.
        desired.describe = self._describe

    def put(self, share: _Share, slot: Slot, data: bytes, cohort: str, is_new: bool) -> None:
        # Sources change independently, so each is given slices of its own where there is a choice.
        self.merge.add(share, slot, data, cohort or share.part.name)
        if self._unclaimed and item_id(slot) in self._unclaimed and not share.is_kept(slot):
            self._claim(share, item_id(slot))
        if is_new or self.merge.is_shared(slot):
            self.desired.record_origin_change(slot)

    def remove(self, share: _Share, slot: Slot) -> None:
        if not self.merge.take(share, slot):
            self.desired.record_origin_change(slot)
            return
        self.desired.remove(slot)
        self._forget_unclaimed(slot)

    def _forget_unclaimed(self, slot: Slot) -> None:
        self._last_shares.pop(slot, None)
        if slot in (slots := self._unclaimed.get(item_id(slot), [])):
            slots.remove(slot)
            if not slots:
                del self._unclaimed[item_id(slot)]

    def inherit(self) -> Batches:
        """Gives each stored item to the shares in its note, or else to any that may own it."""
        stored = [
            (destination, entries, read_note(entries, note), read_values(note))
            for destination, entries, note in self.desired.stored()
        ]
        named = {name for _, _, origins, _ in stored for name in origins}
        # A share that no child names may be an earlier one under a new name.
        new = [share for name, share in self.by_name.items() if name not in named]
        everyone = list(self.by_name.values())
        for destination, entries, origins, values in stored:
            rest = dict(entries)
            for name in origins.keys() & self.by_name.keys():
                items = {(destination, key): entries[key] for key in origins[name]}
                self.by_name[name].inherit(items, values.get(name, {}))
                for key in origins[name]:
                    rest.pop(key, None)
            for name in origins.keys() - self.by_name.keys():
                self._record_last_share(
                    name, [(destination, k) for k in origins[name] if k in rest]
                )
            renamed = set(chain.from_iterable(origins.values())) & rest.keys() if new else set()
            self.offer({(destination, key): rest.pop(key) for key in renamed}, new)
            self.offer({(destination, key): data for key, data in rest.items()}, everyone)
            yield

    def offer(self, items: dict[Slot, bytes], shares: Sequence[_Share]) -> None:
        """Has these shares keep items that are not known to be any one's."""
        for slot in items if shares else ():
            slots = self._unclaimed.setdefault(item_id(slot), [])
            slots += [slot] if slot not in slots else []
        for share in shares:
            share.has_offer |= bool(items)
            share.feed.records.adopt(items)

    def hand_down(self, share: _Share, heirs: Sequence[_Share]) -> None:
        """Offers the heirs what a share that goes has, unless another is known to have it too."""
        if not heirs:
            return
        items = share.feed.records.items()
        unclaimed = {slot for slot in items if slot in self._unclaimed.get(item_id(slot), ())}
        own = {slot for slot in items.keys() - unclaimed if not self.merge.is_shared(slot)}
        self._record_last_share(share.part.name, own)
        self.offer({s: data for s, data in items.items() if s in own or s in unclaimed}, heirs)

    def give_back(self, new: Sequence[_Share]) -> None:
        """Returns unclaimed items to those of the new shares that had them last."""
        by_name = {share.part.name: share for share in new}
        for slot, names in list(self._last_shares.items()) if new else ():
            owners = [by_name[name] for name in names if name in by_name]
            if owners and (data := self.desired.get(slot)):
                for share in owners:
                    share.feed.records.adopt({slot: data})
                self._assign(slot, owners)

    def _record_last_share(self, name: str, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self._last_shares[slot] = (*self._last_shares.get(slot, ()), name)

    def _claim(self, claimant: _Share, identity: ItemId) -> None:
        for slot in list(self._unclaimed[identity]):
            self._assign(slot, [claimant])

    def _assign(self, slot: Slot, owners: Sequence[_Share]) -> None:
        self._forget_unclaimed(slot)
        self.desired.record_origin_change(slot)
        for share in self.by_name.values():
            if share.has_offer and share not in owners:
                share.feed.records.removals.disown(slot)

    def _describe(self, destination: Destination, entries: Entries) -> str | None:
        shares = [(name, each.values.get(destination)) for name, each in self.by_name.items()]
        values = self._own_values(destination, entries)
        if not self._unclaimed:
            keys = ((name, own.keys()) for name, own in shares if own)
            return write_note(entries.keys(), keys, values)
        claimed = {key for key in entries if item_id((destination, key)) not in self._unclaimed}
        origins = {name: own.keys() & claimed for name, own in shares if own}
        for key in entries.keys() - claimed:
            for name in self._last_shares.get((destination, key), ()):
                origins.setdefault(name, set()).add(key)
        return write_note(entries.keys(), origins.items(), values)

    def _own_values(self, destination: Destination, entries: Entries) -> Values:
        """What each share has for those items whose stored value will not tell."""
        shares = [each for each in self.by_name.values() if destination in each.values]
        codec = self.desired.codec((destination, ""))
        values: Values = {}
        for key in entries if len(shares) > 1 and not codec.is_secret else ():
            slot = destination, key
            if not self.merge.is_shared(slot) or item_id(slot) in self._unclaimed:
                continue
            own = {
                share.part.name: data
                for share in shares
                if (data := share.get(slot)) and (codec.shape.merge or not share.is_kept(slot))
            }
            # A whole object is stored with our marks, so even equal values are not what it holds.
            if codec.shape.merge or len(set(own.values())) > 1:
                for name, data in own.items():
                    values.setdefault(name, {})[key] = codec.value(data)
        return values


class _UnknownFeed(SourceFeed):
    """Stands in for a part that cannot run. It keeps its items, unless they are withdrawn."""

    def __init__(self, context: FeedContext, part: Part) -> None:
        super().__init__(context, part.source)
        self._part = part

    @property
    def hold(self) -> Hold | None:
        if self.records.is_removing:
            return APPLYING
        return None if self._part.is_withdrawn else _NO_ANSWER

    @property
    def is_pending(self) -> bool:
        return False

    @property
    def overdue_problem(self) -> Problem | None:
        return self._part.problem if self._part.is_waiting else None

    def own_problems(self) -> Iterable[Problem]:
        return () if self._part.is_waiting else filter(None, [self._part.problem])

    def update(self, owner: Owner[Any], parts: Sequence[Part], change: Change) -> None:
        (self._part,) = parts

    def advance(self, now: float) -> float:
        if self._part.is_withdrawn:
            self.records.withdraw_all()
        return self._judge(now, None, False)

    def close(self) -> None:
        pass


class SeveralFeeds(Feed):
    """No feed that is unknown holds back another. Writes wait only while one applies an answer."""

    def __init__(
        self,
        context: FeedContext,
        desired: NotedDesired,
        new_feed: Callable[[FeedContext, Owner[Any], Part], SourceFeed],
        owner: Owner[Any],
        parts: Sequence[Part],
    ) -> None:
        self._context = context
        self._new_feed = new_feed
        self._shares = _Shares(desired)
        self._feeds: list[SourceFeed] = []
        self._inheriting: Batches | None = self._shares.inherit()
        self._has_started = False
        self.update(owner, parts, Change.NONE)

    @property
    def hold(self) -> Hold | None:
        holds = [feed.hold for feed in self._feeds]
        if self._inheriting or any(each is APPLYING for each in holds):
            return APPLYING
        # An empty placeholder would say that there are no items, which nobody has said.
        return holds[0] if holds and all(holds) and not self._has_items_or_answer() else None

    @property
    def is_pending(self) -> bool:
        waited_for = (feed for feed in self._feeds if feed.is_pending)
        return bool(self._inheriting) or any(not _is_failing(feed) for feed in waited_for)

    @property
    def is_running(self) -> bool:
        return any(feed.is_running for feed in self._feeds)

    @property
    def may_release_waiters(self) -> bool:
        return True

    @property
    def lags(self) -> tuple[Lag, ...]:
        return tuple([lag for feed in self._feeds for lag in feed.lags])

    @property
    def overdue_problem(self) -> Problem | None:
        for share in self._shares.by_name.values():
            if problem := share.feed.overdue_problem:
                return problem.about(share.part.title)
            if share.feed.lags and share.feed.is_pending:
                return share.feed.lags[0].hold.problem
        return None

    @property
    def trigger_time(self) -> str | None:
        return min(filter(None, [feed.trigger_time for feed in self._feeds]), default=None)

    def problems(self) -> Iterable[Problem]:
        return chain(
            *[feed.problems() for feed in self._feeds], map(conflict, self._shares.merge.conflicts)
        )

    def waits(self) -> Iterator[Wait]:
        for share in self._shares.by_name.values():
            for wait in share.feed.waits():
                yield wait._replace(problem=wait.problem.about(share.part.title))

    def end_waits(self) -> bool:
        has_ended = [feed.end_waits() for feed in self._feeds]
        return any(has_ended)

    def members(self) -> dict[str, set[str]]:
        shares = self._shares.by_name.items()
        return {name: keys for name, share in shares for keys in share.feed.members().values()}

    def poll_in(self, seconds: float) -> None:
        for feed in self._feeds:
            feed.poll_in(seconds)

    def update(self, owner: Owner[Any], parts: Sequence[Part], change: Change) -> None:
        """A part that has gone leaves its items to the new ones, which may be its successors."""
        if self._has_started and self._inheriting:
            deque(self._inheriting, maxlen=0)
            self._inheriting = None
        before, new = self._shares.by_name, []
        self._shares.by_name = shares = {}
        for part in parts:
            share = before.get(part.name)
            if share and (share.part.problem is None) == (part.problem is None):
                del before[part.name]
                share.part = part
                share.feed.update(owner, [part], change)
            else:
                share = self._new_share(owner, part)
                new.append(share)
            shares[part.name] = share
        self._feeds = [share.feed for share in shares.values()]
        self._shares.give_back(new)
        for name, share in before.items():
            self._retire(share, shares.get(name), new)

    def advance(self, now: float) -> float:
        self._has_started = True
        if self._inheriting:
            if next(self._inheriting, self) is not self:
                return now
            self._inheriting = None
        wake_at = min([feed.advance(now) for feed in self._feeds], default=math.inf)
        # One feed's claim to an item gives the others something to remove.
        return now if any(feed.records.is_removing for feed in self._feeds) else wake_at

    def record_published(self) -> None:
        for feed in self._feeds:
            feed.record_published()

    def resync(self) -> Iterator[str | None]:
        feeds = self._feeds
        for feed in feeds:
            for mistake in feed.resync():
                yield mistake
                if self._feeds is not feeds:  # The owner has changed, and this feed may be closed.
                    return
        desired, merge = self._shares.desired, self._shares.merge
        if strays := [slot for slot in desired.slots() if slot not in merge]:
            for slot in strays:
                desired.remove(slot)
            yield "items were desired that no source gives"

    def close(self) -> None:
        for share in self._shares.by_name.values():
            share.feed.close()
            del share.feed  # These refer back to the shares.
        self._shares.by_name, self._inheriting, self._feeds = {}, None, []
        self._shares.desired.describe = None
        del self._shares.merge

    def _new_share(self, owner: Owner[Any], part: Part) -> _Share:
        share = _Share(self._shares, part)
        context = attrs.evolve(self._context, desired=share)
        is_unknown = part.problem is not None
        share.feed = (
            _UnknownFeed(context, part) if is_unknown else self._new_feed(context, owner, part)
        )
        share.feed.records.has_inherited = True
        return share

    def _retire(self, share: _Share, successor: _Share | None, new: Sequence[_Share]) -> None:
        if successor:
            successor.has_offer = share.has_offer
            successor.feed.records.adopt(share.feed.records.items())
        else:
            heirs = [each for each in new if each.part.source is share.part.source]
            self._shares.hand_down(share, heirs)
        share.feed.retire()
        for slot in list(share.slots()):
            share.remove(slot)
        del share.feed

    def _has_items_or_answer(self) -> bool:
        return len(self._shares.merge) > 0 or any(feed.records.is_known for feed in self._feeds)


def _is_failing(feed: Feed) -> bool:
    return any(lag.hold.is_fault for lag in feed.lags)
