"""The feed of a Members source. One changed member is one call of `items`."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import MAX_ITEMS, Selection
from slicekit.controller.cache.dependencies import Call, NotCached, current_call
from slicekit.controller.cache.views import Lag
from slicekit.controller.feeds.feed import Change, Encoded, Feed, FeedContext, check_count
from slicekit.controller.feeds.generators import Trigger
from slicekit.controller.feeds.membership import Membership, Subscriber
from slicekit.controller.feeds.records import FALLBACK, Records
from slicekit.controller.kinds import Object
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Hold, Problem, Scope

_MEMBERS_PER_STEP = 100
_COMBINED = ""
"""The key of the record that holds what `combine` returns."""
_MAPPING = Hold("Mapping", "changed members are being turned into items", Scope.OWNER)


class _MemberCall(Call):
    __slots__ = ("_feed", "_key")

    def __init__(self, feed: "MemberFeed", key: str) -> None:
        super().__init__()
        self._feed = feed
        self._key = key

    def invalidate(self) -> None:
        self._feed.member_changed(self._key)


class MemberFeed(Feed, Subscriber):
    __slots__ = (
        "_calls",
        "_changed",
        "_context",
        "_encoded",
        "_is_complete",
        "_is_stale",
        "_membership",
        "_owner",
        "_parts",
        "_records",
        "_refresh_all",
        "_selection",
        "_trigger",
        "_trigger_time",
        "_unknown",
        "_warned",
    )

    def __init__(
        self,
        context: FeedContext,
        membership: Membership,
        owner: Owner[Any],
        selection: Selection,
        refresh_all: Callable[[], None],
    ) -> None:
        """`selection.namespace` is set. `refresh_all` has `select` called again."""
        self._context = context
        self._membership = membership
        self._owner = owner
        self._selection = selection
        self._refresh_all = refresh_all
        self._records = Records(context.desired)
        self._calls: dict[str, _MemberCall] = {}
        self._warned: dict[str, _MemberCall] = {}
        # The members to map again, with what each was before. None until they have been listed.
        self._changed: dict[str, Object | None] | None = None
        self._is_complete = False  # Whether every member has been mapped once.
        # Members whose function has never succeeded. Any stored item may be theirs.
        self._unknown: dict[str, None] = {}
        self._parts: dict[str, list[Item]] = {}  # Each member's items, kept only for `combine`.
        self._encoded: dict[int, tuple[Item, Encoded]] = {}
        generator = membership.source.trigger
        self._trigger = generator and Trigger(context, generator, self._triggered)
        self._is_stale = False  # Whether what is desired is the outcome of `when_stale`.
        self._trigger_time: str | None = None
        membership.subscribe(self, selection)

    @property
    def hold(self) -> Hold | None:
        if self._is_stale:
            return _MAPPING if _COMBINED in self._unknown else None
        lag = self.lag
        if lag and not lag.is_usable:
            return lag.hold
        return _MAPPING if self.is_pending else None

    @property
    def is_pending(self) -> bool:
        return not self._is_stale and (self._changed is None or bool(self._changed))

    @property
    def is_running(self) -> bool:
        hold = self.hold
        return hold is not None and not hold.is_fault and not self._is_stale

    @property
    def lag(self) -> Lag | None:
        return self._membership.lag(self._selection)

    @property
    def overdue_problem(self) -> Problem | None:
        return _MAPPING.problem if self._is_complete and self.is_pending else None

    @property
    def is_guessing(self) -> bool:
        """Whether it keeps items because they were stored, rather than because they are given."""
        return bool(self._unknown) or self._is_stale

    @property
    def trigger_time(self) -> str | None:
        return self._trigger_time

    def problems(self) -> Iterable[Problem]:
        kept = len(self._records.slots_of(FALLBACK))
        for key, call in self._warned.items():
            for reason, message in call.warnings or ():
                if kept and key in self._unknown:
                    message += (
                        f"; until it succeeds, {kept} stored items that no other member gives "
                        "are kept, as they may be its own"
                    )
                yield Problem(reason, message)
        yield from self._trigger.problems() if self._trigger else ()

    def update(self, owner: Owner[Any], selection: Selection, change: Change) -> None:
        """Every member is mapped again, since `items` may use anything that `select` left it."""
        self._membership.unsubscribe(self, self._selection)
        self._membership.subscribe(self, selection)
        self._owner, self._selection, self._changed = owner, selection, None
        self._is_stale = False
        if self._trigger:
            self._trigger.owner_changed(change)

    def member_changed(self, key: str, before: Object | None = None) -> None:
        if self._changed is not None and self._changed.get(key) is None:
            self._changed[key] = before
        self._context.wake()

    def advance(self, now: float) -> float:
        lag, stale_at = self.lag, math.inf
        if lag and lag.failing_since is not None and self._selection.stale_after is not None:
            stale_at = lag.failing_since + self._selection.stale_after
        if now >= stale_at:
            stale_at = math.inf
            if not self._is_stale:
                self._is_stale = True
                self._run(_COMBINED, self._rewrite_published)
        elif not lag or lag.is_usable:
            self._is_stale = False
            self._map_some()
            if self._changed:
                return now
        return min(stale_at, self._trigger.advance(self._owner, now) if self._trigger else math.inf)

    def _map_some(self) -> None:
        if self._changed is None:
            keys = {_COMBINED, *self._calls, *self._membership.candidates(self._selection)}
            self._changed = dict.fromkeys(sorted(keys, reverse=True))
        if self._changed:
            for _ in range(min(_MEMBERS_PER_STEP, len(self._changed))):
                key, before = self._changed.popitem()
                if key != _COMBINED:
                    self._map(key, before)
            if not self._changed:
                self._changed.clear()  # This frees the table.
                self._combine()
                self._keep_what_may_be_desired()

    def record_published(self) -> None:
        self._trigger_time = None

    def resync(self) -> Iterator[str | None]:
        desired = self._context.desired
        keys = [*{*self._calls, *self._membership.candidates(self._selection)} - {_COMBINED}]
        while keys:
            if self._is_stale or self.lag:
                return
            if self.is_pending:  # A change that is on its way is no mistake.
                yield None
                continue
            revision, wrong = desired.revision, None
            for key in keys[-_MEMBERS_PER_STEP:]:
                part = self._parts.get(key)
                self._map(key, None)
                if (revision, part) != (desired.revision, self._parts.get(key)):
                    revision, wrong = desired.revision, f"the items of {key} were out of date"
            del keys[-_MEMBERS_PER_STEP:]
            if wrong:
                self.member_changed(_COMBINED)
            yield wrong
        if stray := [slot for slot in desired.slots() if slot not in self._records]:
            for slot in stray:
                desired.remove(slot)
            yield f"{len(stray)} items were desired that no member gives"

    def close(self) -> None:
        if self._trigger:
            self._trigger.close()
            self._trigger = None
        self._membership.unsubscribe(self, self._selection)
        for call in self._calls.values():
            call.reset()
        self._calls.clear()
        self._warned.clear()

    def _triggered(self, key: object) -> None:
        if isinstance(key, str):
            self.member_changed(key)
        else:
            self._refresh_all()

    def _map(self, key: str, before: Object | None) -> None:
        member = self._membership.selected(key, self._selection)
        if member is not None:
            self._run(key, self._map_member, member, before)
        elif key in self._calls:
            if removed := self._membership.source.removed:
                self._run(key, lambda *_: removed(self._owner, key))
            self._drop(key)

    def _map_member(self, key: str, call: Call, member: Object, before: Object | None) -> None:
        source = self._membership.source
        items = list(islice(source.items(self._owner, member), MAX_ITEMS + 1))
        check_count(len(items))
        if source.changed_at and before is not None:
            time = source.changed_at(member)
            if time and time != (before and source.changed_at(before)):
                self._trigger_time = min(self._trigger_time or time, time)
        if self._selection.combine:
            self._parts[key] = items
        else:
            self._records.give(key, self._context.encode(items, call))

    def _combine(self) -> None:
        if self._selection.combine:
            self._run(_COMBINED, self._combine_parts, self._selection.combine)
        elif _COMBINED in self._calls:
            self._drop(_COMBINED)
            self._parts, self._encoded = {}, {}

    def _combine_parts(self, key: str, call: Call, combine: Callable[..., Iterable[Item]]) -> None:
        parts = list(chain.from_iterable(self._parts[each] for each in sorted(self._parts)))
        # An item that is the same object as last time is not encoded again, unless it was bad.
        known, items = {}, {}
        for item in islice(combine(self._owner, parts), MAX_ITEMS + 1):
            last = self._encoded.get(id(item))
            if encoded := last[1] if last else self._context.encode([item], call):
                known[id(item)] = item, encoded
                items.update(encoded)
        self._records.give(key, items)
        self._encoded = known
        for each in self._records.names():  # What members gave before the owner began to combine.
            if each not in (_COMBINED, FALLBACK):
                self._records.give(each, {})

    def _rewrite_published(self, key: str, call: Call) -> None:
        """Starts from what is stored, since after a restart there are no members to start from."""
        assert self._selection.when_stale
        rewritten = map(self._selection.when_stale, self._owner.published())
        self._records.give(FALLBACK, self._context.encode(rewritten, call))
        for each in self._records.names():
            if each != FALLBACK:
                self._records.give(each, {})
        self._changed, self._is_complete = None, False

    def _run(self, key: str, function: Callable[..., None], *arguments: object) -> None:
        """If `function` fails, what the record gave last time stays, unless it withdraws that."""
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = _MemberCall(self, key)
            if not self._is_complete:
                self._unknown[key] = None
        call.reset()
        token = current_call.set(call)
        try:
            function(key, call, *arguments)
            self._unknown.pop(key, None)
        except NotCached:
            pass
        except BaseException as error:
            if isinstance(error, NotReady) and error.withdraw:
                self._withdraw(key)
            reason, message = self._context.failures.of(error)
            kind = self._membership.source.kind.name
            call.warn(Problem(reason, f"{kind} {key}: {message}" if key else message))
        finally:
            current_call.reset(token)
        if call.warnings:
            self._warned[key] = call
        else:
            self._warned.pop(key, None)

    def _drop(self, key: str) -> None:
        if call := self._calls.pop(key, None):
            call.reset()
            self._warned.pop(key, None)
            self._withdraw(key)

    def _withdraw(self, key: str) -> None:
        self._records.give(key, {})
        self._parts.pop(key, None)
        self._unknown.pop(key, None)

    def _keep_what_may_be_desired(self) -> None:
        if not self._is_complete:
            self._is_complete = True
            if self._membership.source.changed_at:
                self._trigger_time = self._owner.object["metadata"].get("creationTimestamp")
            if self._unknown:
                given = {(to.shape, to.name, key) for to, key in self._records.slots()}
                stored = self._context.desired.published()
                kept = {
                    (to, key): (data, "")
                    for (to, key), data in stored
                    if (to.shape, to.name, key) not in given
                }
                self._records.give(FALLBACK, kept)
        if not self._unknown:
            self._unknown.clear()  # This frees the table.
            self._records.give(FALLBACK, {})
