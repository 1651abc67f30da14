"""A Members source. One changed member is one call of `items`.

A member's change goes through this file from top to bottom:

1. `Membership` hears of it from the cache, and tells the owners that select the member.
2. Each owner's `MemberFeed` notes its key, and has it mapped at the owner's next reconcile.
3. `MemberItems` calls `items`, and puts the result in place of what the member gave before.
"""

import enum
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Protocol

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import Members, Selection
from slicekit.controller.cache.dependencies import Call, current_call
from slicekit.controller.cache.matching import SelectorIndex
from slicekit.controller.cache.views import Caches, Lag
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.planning.items import Item, item_id
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.sources.desired import check_count
from slicekit.controller.sources.feed import (
    APPLYING,
    REPEAT_SECONDS,
    Change,
    FeedContext,
    Memo,
    Part,
    SourceFeed,
    items_of,
    lookup_problem,
)
from slicekit.controller.sources.generators import Trigger
from slicekit.controller.sources.records import Records
from slicekit.labels import Selector

_WHOLE_OWNER = ""
"""Stands for the call that gives all of an owner's items, where a member's key is expected."""

_MEMBERS_PER_BATCH = 100
_NOT_REWRITTEN = Hold("SourceFailed", "`when_stale` or `when_unreadable` has failed")


class Subscriber(Protocol):
    def member_changed(self, key: str, before: Object | None = None) -> None:
        """Notes that a member has to be mapped again.

        `before` is empty for a new member, and None if the member itself is gone or the same.
        """


class Membership:
    """Which owners select which members, in one cluster. Only selected namespaces are watched."""

    def __init__(
        self,
        source: Members,
        caches: Caches,
        cluster: str,
        on_lag: Callable[[], None],
        is_lookup_lagging: Callable[[str], bool],
    ) -> None:
        """`is_lookup_lagging` says so of the lookups in a namespace of that cluster."""
        self.source = source
        self.is_lookup_lagging = is_lookup_lagging
        self._on_lag = on_lag
        self._lags: dict[str | None, Lag | None] = {}  # Every reconcile asks several times.
        self.view = caches.view(source.kind, self._changed, self._lag_changed, cluster=cluster)
        # Asking once now has the labels indexed as the objects arrive, not all at once later.
        self.view.candidates("", Selector())
        self._subscribers: SelectorIndex[Subscriber] = SelectorIndex()

    def subscribe(self, subscriber: Subscriber, selection: Selection) -> None:
        self.view.acquire(selection.namespace or "")
        self._lags.clear()
        self._subscribers.add(subscriber, selection.namespace or "", selection.selector)

    def unsubscribe(self, subscriber: Subscriber, selection: Selection) -> None:
        self._subscribers.remove(subscriber, selection.namespace or "", selection.selector)
        self.view.release(selection.namespace or "")
        self._lags.clear()

    def lag(self, selection: Selection) -> Lag | None:
        if selection.namespace not in self._lags:
            self._lags[selection.namespace] = self.view.lag(selection.namespace or "")
        return self._lags[selection.namespace]

    def candidates(self, selection: Selection) -> Iterable[str]:
        return self.view.candidates(selection.namespace or "", selection.selector)

    def selected(self, key: str, selection: Selection) -> Object | None:
        """The member, if it exists and the selection has it."""
        if selection.namespace and split_key(key)[0] != selection.namespace:
            return None
        member = self.view.get(key)
        return member if member and selection.selector.matches(_labels(member)) else None

    def _lag_changed(self) -> None:
        self._lags.clear()
        self._on_lag()

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        namespace = split_key(key)[0]
        old_labels = _labels(old) if old else None
        new_labels = _labels(new) if new else None
        if old_labels is not None and old_labels != new_labels:
            for subscriber in self._subscribers.matching(namespace, old_labels):
                subscriber.member_changed(key)
        if new_labels is not None:
            for subscriber in self._subscribers.matching(namespace, new_labels):
                subscriber.member_changed(key, before=old or {})


def _labels(member: Object) -> dict[str, str]:
    return member["metadata"].get("labels") or {}


class _State(enum.Enum):
    UNLISTED = enum.auto()
    """All its members are to be found and mapped, once their cache is usable."""
    FILLING = enum.auto()
    """A long list is arriving. It maps a full batch of members whenever that many have come."""
    FOLLOWING = enum.auto()
    """It maps the members that have changed."""
    STALE = enum.auto()
    """The members cannot be read, and `when_stale` or `when_unreadable` gives the items."""
    STALE_AND_FAILED = enum.auto()
    """The same, but that function has failed or waits for a lookup, and is to be called again."""


_STALE = (_State.STALE, _State.STALE_AND_FAILED)


class MemberFeed(SourceFeed):
    """Decides which of one owner's members to map, and when."""

    __slots__ = (
        "_arrivals",
        "_changed",
        "_failing_since",
        "_items",
        "_membership",
        "_owner",
        "_repeat_at",
        "_reread_owner",
        "_selection",
        "_state",
        "_trigger",
        "_wake",
    )

    def __init__(
        self,
        context: FeedContext,
        membership: Membership,
        owner: Owner[Any],
        selection: Selection,
        reread_owner: Callable[[], None],
    ) -> None:
        """`selection.namespace` must be set."""
        super().__init__(context, membership.source)
        self._wake = context.wake
        self._membership = membership
        self._owner = owner
        self._selection = selection
        self._reread_owner = reread_owner
        self._state = _State.UNLISTED
        self._arrivals = 0  # How many member events have come while none was being mapped.
        self._changed: dict[str, Object | None] = {}  # With each member as it was before.
        self._repeat_at = math.inf  # When to repeat the calls that are stuck.
        self._failing_since: float | None = None  # What `when_unreadable` was last told.
        self._items = MemberItems(context, self.records, membership.source, self, owner, selection)
        generator = membership.source.trigger
        self._trigger = generator and Trigger(context, generator, self._triggered)
        membership.subscribe(self, selection)

    @property
    def hold(self) -> Hold | None:
        if self.records.is_removing:
            return APPLYING
        if self._state in _STALE:
            return None if self._items.is_rewritten else _NOT_REWRITTEN
        lag = self._membership.lag(self._selection)
        if lag and not lag.is_usable:
            return lag.hold
        return APPLYING if self._changed or self._state is not _State.FOLLOWING else None

    @property
    def is_pending(self) -> bool:
        return self._state in (_State.UNLISTED, _State.FILLING) or bool(self._changed)

    @property
    def is_running(self) -> bool:
        hold = self.hold
        return hold is not None and not hold.is_fault and self._state not in _STALE

    @property
    def is_in_doubt(self) -> bool:
        """Another leader may have seen members that this process has missed.

        A local list soon settles that. A remote's may not come, or be empty by accident.
        """
        if super().is_in_doubt:
            return True
        if not (self._selection.cluster or self._selection.when_stale):
            return False
        return {slot for slot, _ in self._context.desired.published()} != set(self.records.slots())

    @property
    def lag(self) -> Lag | None:
        return self._membership.lag(self._selection)

    @property
    def lags(self) -> tuple[Lag, ...]:
        lag = self._membership.lag(self._selection)
        return (lag,) if lag else ()

    @property
    def overdue_problem(self) -> Problem | None:
        if self._items.waiting:
            return next(iter(self._items.waiting.values()))
        if self.records.is_known and self.is_pending:
            return APPLYING.problem
        return self._trigger.lookup_problem if self._trigger else None

    @property
    def trigger_time(self) -> str | None:
        return self._items.trigger_time

    def own_problems(self) -> Iterable[Problem]:
        problems = self._items.problems()
        return chain(problems, self._trigger.problems()) if self._trigger else problems

    def members(self) -> dict[str, set[str]]:
        return {"": self._items.members()}

    def inherit(self, members: Iterable[str]) -> None:
        """Takes the `members` of the owner's earlier feed. Call it before `advance`."""
        self._items.inherit(members)

    def update(self, owner: Owner[Any], parts: Sequence[Part], change: Change) -> None:
        """Has every member mapped again, since `items` may use anything that `select` left it."""
        selection = parts[0].selection
        assert selection
        self._membership.unsubscribe(self, self._selection)
        self._membership.subscribe(self, selection)
        self._owner, self._selection, self._state = owner, selection, _State.UNLISTED
        self._items.update(owner, selection)
        if self._trigger:
            self._trigger.owner_changed(change)

    def member_changed(self, key: str, before: Object | None = None) -> None:
        if self._selection.cluster and before is None and self._is_relisted(key):
            self._items.relisted[key] = None
        if self._state is _State.FOLLOWING:
            if self._changed.get(key) is None:
                self._changed[key] = before
            self._wake()
        elif self._state is _State.FILLING:
            self._changed[key] = None
            if len(self._changed) >= _MEMBERS_PER_BATCH:
                self._wake()
        elif self._state in _STALE and key == _WHOLE_OWNER:
            self._repeat_at = 0
            self._wake()
        else:  # All members will be mapped once their cache is usable.
            self._arrivals += 1
            if self._arrivals == _MEMBERS_PER_BATCH and self._may_fill():
                self._state = _State.FILLING

    def advance(self, now: float) -> float:
        is_repeat_due = now >= self._repeat_at
        if is_repeat_due:
            self._repeat_at = math.inf
            if self._state is _State.FOLLOWING:
                self._changed = dict.fromkeys(self._items.waiting) | self._changed
        lag, stale_at = self._membership.lag(self._selection), math.inf
        failing_since = lag.failing_since if lag else None
        if failing_since is not None and self._selection.stale_after is not None:
            stale_at = failing_since + self._selection.stale_after
        elif lag and self._selection.when_unreadable:
            stale_at = math.inf if lag.is_usable and failing_since is None else now
            is_repeat_due |= failing_since != self._failing_since
            self._failing_since = failing_since
        if now >= stale_at:
            stale_at = math.inf
            if self._state not in _STALE or is_repeat_due:
                self._changed.clear()
                has_succeeded = self._items.replace_with_stale(failing_since)
                self._state = _State.STALE if has_succeeded else _State.STALE_AND_FAILED
        elif not lag or lag.is_usable:
            if self._state is not _State.FOLLOWING:
                self._start_following()
            if self._changed:
                self._map_batch()
                if self._changed:
                    return now
                self._changed = {}  # An emptied dict keeps its size.
                self._items.finish_round()
        elif self._state is _State.FILLING:
            self._map_batch()
            if len(self._changed) >= _MEMBERS_PER_BATCH:
                return now
        is_stuck = self._items.waiting or self._state is _State.STALE_AND_FAILED
        self._repeat_at = min(self._repeat_at, now + REPEAT_SECONDS) if is_stuck else math.inf
        trigger_at = self._trigger.advance(self._owner, now) if self._trigger else math.inf
        # A new list may yet take away more members, or bring others in their place.
        judge_at = self._judge(now, None if lag else now, not lag)
        return min(stale_at, self._repeat_at, trigger_at, judge_at)

    def record_published(self) -> None:
        self._items.trigger_time = None

    def resync(self) -> Iterator[str | None]:
        keys = list(self._all_keys())
        while True:
            if self._state in _STALE or self.lag:
                return
            if self.is_pending:  # A change that is on its way is no mistake.
                yield None
            elif keys:
                batch, keys[-_MEMBERS_PER_BATCH:] = keys[-_MEMBERS_PER_BATCH:], []
                members = {key: self._membership.selected(key, self._selection) for key in batch}
                failing = set(filter(self._items.has_problem, batch))
                changed = [key for key in batch if self._items.map_again(key, members[key])]
                if changed:
                    self.member_changed(_WHOLE_OWNER)
                wrong = [key for key in changed if key not in failing]
                yield f"the items of {wrong[0]} were out of date" if wrong else None
            else:
                yield "items were desired that no member gives" if self.records.mend() else None
                return

    def close(self) -> None:
        if self._trigger:
            self._trigger.close()
            self._trigger = None
        self._membership.unsubscribe(self, self._selection)
        self._items.close()

    def retire(self) -> None:
        for key in self._items.members() if self._membership.source.removed else ():
            self._items.map(key, None)
        self.close()

    @property
    def _failing(self) -> Collection[Hashable]:
        return self._items.waiting

    def _all_keys(self) -> set[str]:
        return self._items.members().union(self._membership.candidates(self._selection))

    def _is_relisted(self, key: str) -> bool:
        """Whether a remote member, or something that it read, may be missing from a new list."""
        membership, selection = self._membership, self._selection
        if self.lag:
            return True
        is_member = membership.selected(key, selection) is not None
        return is_member and membership.is_lookup_lagging(selection.namespace or "")

    def _may_fill(self) -> bool:
        """Whether to map members before their list has ended.

        That is safe only on a first list: when it ends, mapped members are not mapped again.
        """
        return self._state is _State.UNLISTED and not self._items.members()

    def _start_following(self) -> None:
        """Counts every member as changed, but for those that were mapped as their list arrived."""
        keys = self._all_keys()
        if self._state is _State.FILLING:
            keys -= self._items.members() - self._changed.keys()
        self._state = _State.FOLLOWING
        # _WHOLE_OWNER is there so that a round ends even if there is no member.
        self._changed = dict.fromkeys(sorted({_WHOLE_OWNER, *keys}, reverse=True))

    def _map_batch(self) -> None:
        for _ in range(min(_MEMBERS_PER_BATCH, len(self._changed))):
            key, before = self._changed.popitem()
            if key != _WHOLE_OWNER:
                self._items.map(key, self._membership.selected(key, self._selection), before)

    def _triggered(self, key: object) -> None:
        if isinstance(key, str):
            self.member_changed(key)
        else:
            self._reread_owner()


class _MemberCall(Call):
    """The call of `items` for one member. A large cluster has 150,000, hence the slots."""

    __slots__ = ("_key", "_subscriber")

    def __init__(self, subscriber: Subscriber, key: str) -> None:
        super().__init__()
        self._subscriber = subscriber
        self._key = key

    def invalidate(self) -> None:
        self._subscriber.member_changed(self._key)


class MemberItems:
    """Calls the source's functions, and remembers what each member has given.

    If a function fails, what its member gave last time stays, unless it withdraws that.
    """

    __slots__ = (
        "_calls",
        "_context",
        "_encoded",
        "_owner",
        "_parts",
        "_records",
        "_selection",
        "_source",
        "_subscriber",
        "_warned",
        "is_rewritten",
        "relisted",
        "trigger_time",
        "waiting",
    )

    def __init__(
        self,
        context: FeedContext,
        records: Records,
        source: Members,
        subscriber: Subscriber,
        owner: Owner[Any],
        selection: Selection,
    ) -> None:
        """`subscriber` hears when something that a member's call has read changes."""
        self.is_rewritten = False
        """Whether `when_stale` or `when_unreadable` has succeeded since a member was mapped."""
        self.relisted: dict[str, None] = {}
        """The changed members whose loss of items only a new list of a remote shows."""
        self.waiting: dict[str, Problem] = {}
        """The members whose calls wait for a lookup, and why."""
        created_at = owner.object["metadata"].get("creationTimestamp")
        self.trigger_time: str | None = created_at if source.changed_at else None
        self._context = context
        self._source = source
        self._subscriber = subscriber
        self._owner = owner
        self._selection = selection
        self._records = records
        self._calls: dict[str, _MemberCall] = {}
        self._warned: dict[str, _MemberCall] = {}
        self._parts: dict[str, list[Item]] = {}  # Each member's items, kept only for `combine`.
        self._encoded: Memo = {}

    def has_problem(self, key: str) -> bool:
        return key in self._warned

    def members(self) -> set[str]:
        return self._calls.keys() - {_WHOLE_OWNER}

    def problems(self) -> Iterator[Problem]:
        return chain.from_iterable(call.warnings or () for call in self._warned.values())

    def inherit(self, members: Iterable[str]) -> None:
        for key in members:
            self._calls[key] = _MemberCall(self._subscriber, key)

    def update(self, owner: Owner[Any], selection: Selection) -> None:
        if bool(selection.combine) != bool(self._selection.combine) and self._records.keys():
            self._records.inherit()
            self._records.start_over(self._records.items())
        self._owner, self._selection = owner, selection

    def map(self, key: str, member: Object | None, before: Object | None = None) -> None:
        """Calls `items`, or drops the items of a member that is None: gone, or not selected.

        `before` is as for `member_changed`.
        """
        if member is not None:
            self._run(key, self._map_member, member, before)
        elif key in self._calls:
            if removed := self._source.removed:
                self._run(key, lambda *_: removed(self._owner, key))
            self._drop(key)

    def map_again(self, key: str, member: Object | None) -> bool:
        """Maps a member that has not changed. True if that gave other items than it had."""
        before = self._outcome(key)
        self.map(key, member)
        return before != self._outcome(key)

    def finish_round(self) -> None:
        """Does what needs all members at once. Call it when the changed ones have been mapped."""
        if self._selection.combine:
            self._run(_WHOLE_OWNER, self._combine_parts, self._selection.combine)
        elif _WHOLE_OWNER in self._calls:
            self._drop(_WHOLE_OWNER)
            self._parts, self._encoded = {}, {}
        self.is_rewritten = False
        self.relisted.clear()
        if not self._records.is_known:
            # What `combine` makes of members that do exist is the controller's own word.
            is_meant = self._selection.combine and self._parts
            is_inferred = bool(self._selection.cluster) and not is_meant
            self._records.record_whole_answer(is_inferred=is_inferred)

    def replace_with_stale(self, failing_since: float | None) -> bool:
        """Desires only what `when_stale` or `when_unreadable` gives. False if that fails."""
        return self._run(_WHOLE_OWNER, self._rewrite_published, failing_since)

    def close(self) -> None:
        for call in self._calls.values():
            call.reset()
        self._calls.clear()
        self._warned.clear()
        del self._subscriber  # It refers back to this object.

    def _map_member(self, key: str, call: Call, member: Object, before: Object | None) -> None:
        source = self._source
        function = self._selection.items or source.items
        assert function
        items = items_of(function, function(self._owner, member), call)
        call.check_answered()
        check_count(len(items))
        if source.changed_at and before is not None:
            time = source.changed_at(member)
            if time and time != (before and source.changed_at(before)):
                self.trigger_time = min(self.trigger_time or time, time)
        if self._selection.combine:
            self._parts[key] = items
            self._records.give(key, {})
        else:
            encoded, flaws = self._context.encode(items, call)
            self._records.give(key, encoded, flaws, is_inferred=key in self.relisted)

    def _outcome(self, key: str) -> object:
        return self._context.desired.revision, self._records.slots_of(key), self._parts.get(key)

    def _combine_parts(self, key: str, call: Call, combine: Callable[..., Iterable[Item]]) -> None:
        parts = list(chain.from_iterable(self._parts[each] for each in sorted(self._parts)))
        # An item that is the same object as last time is not encoded again, unless it was bad.
        combined = items_of(combine, combine(self._owner, parts), call)
        known: Memo = {}
        items, flaws = self._context.encode(combined, call, self._encoded, known)
        call.check_answered()
        self._records.give(key, items, flaws, is_inferred=bool(self.relisted) and not self._parts)
        self._encoded = known

    def _rewrite_published(self, key: str, call: Call, failing_since: float | None) -> None:
        """`when_stale` gets the stored items too, since after a restart there are no others."""
        records, codec = self._records, self._context.desired.codec
        records.inherit()
        before = records.items()
        if function := self._selection.when_unreadable:
            rewritten = items_of(function, function(self._owner, failing_since), call)
        else:
            when_stale = self._selection.when_stale
            assert when_stale
            items = (codec(slot).item_at(slot, data) for slot, data in before.items())
            rewritten = items_of(when_stale, map(when_stale, items), call)
        encoded, flaws = self._context.encode(rewritten, call)
        call.check_answered()
        malformed = set(flaws)
        last_good = {slot: data for slot, data in before.items() if item_id(slot) in malformed}
        records.start_over(last_good | {slot: data for slot, (data, _) in encoded.items()})
        self.is_rewritten = True

    def _run(self, key: str, function: Callable[..., None], *arguments: object) -> bool:
        """Runs a function as the call of that key, and returns whether it succeeded."""
        call = self._calls.get(key)
        if not call:
            call = self._calls[key] = _MemberCall(self._subscriber, key)
        call.reset()
        self.waiting.pop(key, None)
        token = current_call.set(call)
        try:
            function(key, call, *arguments)
        except BaseException as error:
            self._records.record_unreadable(key)
            if call.is_waiting:
                self.waiting[key] = lookup_problem(error)
            else:
                self._record_failure(key, call, error)
            return False
        else:
            return True
        finally:
            current_call.reset(token)
            if call.warnings:
                self._warned[key] = call
            else:
                self._warned.pop(key, None)

    def _record_failure(self, key: str, call: Call, error: BaseException) -> None:
        if isinstance(error, NotReady) and error.withdraw:
            if key == _WHOLE_OWNER:
                self._records.withdraw_all()
            self._records.withdraw(key)
            self._parts.pop(key, None)
        problem = self._context.failures.of(error)
        call.warn(problem.about(f"{self._source.kind.name} {key}") if key else problem)

    def _drop(self, key: str) -> None:
        if call := self._calls.pop(key, None):
            call.reset()
            self._warned.pop(key, None)
            self.waiting.pop(key, None)
            self._records.give(key, {}, is_inferred=key in self.relisted)
            self._parts.pop(key, None)
