"""Calling a Members source's functions, and remembering what each member has given."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import MAX_ITEMS, Members, Selection
from slicekit.controller.cache.dependencies import Call, current_call
from slicekit.controller.kinds import Object
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Problem
from slicekit.controller.sources.feed import Encoded, FeedContext, check_count
from slicekit.controller.sources.membership import Subscriber
from slicekit.controller.sources.records import Records

COMBINED = ""
"""Stands for the call of `combine` or `when_stale`, where a member's key is expected."""


class _MemberCall(Call):
    __slots__ = ("_key", "_subscriber")

    def __init__(self, subscriber: Subscriber, key: str) -> None:
        super().__init__()
        self._subscriber = subscriber
        self._key = key

    def invalidate(self) -> None:
        self._subscriber.member_changed(self._key)


class MemberItems:
    """If a function fails, what its member gave last time stays, unless it withdraws that."""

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
        "_unknown",
        "_warned",
        "is_complete",
        "trigger_time",
    )

    def __init__(
        self,
        context: FeedContext,
        source: Members,
        subscriber: Subscriber,
        owner: Owner[Any],
        selection: Selection,
    ) -> None:
        """`subscriber` hears when something that a member's call has read changes."""
        self.is_complete = False
        """Whether every member has been mapped once."""
        created_at = owner.object["metadata"].get("creationTimestamp")
        self.trigger_time: str | None = created_at if source.changed_at else None
        self._context = context
        self._source = source
        self._subscriber = subscriber
        self._owner = owner
        self._selection = selection
        self._records = Records(context.desired)
        self._calls: dict[str, _MemberCall] = {}
        self._warned: dict[str, _MemberCall] = {}
        # Members whose function has never succeeded. Any stored item may be theirs.
        self._unknown: dict[str, None] = {}
        self._parts: dict[str, list[Item]] = {}  # Each member's items, kept only for `combine`.
        self._encoded: dict[int, tuple[Item, Encoded]] = {}

    @property
    def has_unknown(self) -> bool:
        return bool(self._unknown)

    def members(self) -> set[str]:
        return self._calls.keys() - {COMBINED}

    def problems(self) -> Iterator[Problem]:
        kept = self._records.kept_count
        for key, call in self._warned.items():
            for reason, message in call.warnings or ():
                if kept and key in self._unknown:
                    message += (
                        f"; until it succeeds, {kept} stored items that no other member gives "
                        "are kept, as they may be its own"
                    )
                yield Problem(reason, message)

    def inherit(self, members: Iterable[str]) -> None:
        for key in members:
            self._add_call(key)

    def update(self, owner: Owner[Any], selection: Selection) -> None:
        if bool(selection.combine) != bool(self._selection.combine):
            self._start_over()
        self._owner, self._selection = owner, selection

    def map(self, key: str, member: Object | None, before: Object | None = None) -> None:
        """`member` is None if it is gone or not selected. `before` is as for `member_changed`."""
        if member is not None:
            self._run(key, self._map_member, member, before)
        elif key in self._calls:
            if removed := self._source.removed:
                self._run(key, lambda *_: removed(self._owner, key))
            self._drop(key)

    def map_again(self, key: str, member: Object | None) -> bool:
        """True if that gave other items than the member had."""
        before = self._context.desired.revision, self._parts.get(key)
        self.map(key, member)
        return before != (self._context.desired.revision, self._parts.get(key))

    def finish_round(self) -> None:
        """Call it whenever every changed member has been mapped."""
        if self._selection.combine:
            self._run(COMBINED, self._combine_parts, self._selection.combine)
        elif COMBINED in self._calls:
            self._drop(COMBINED)
            self._parts, self._encoded = {}, {}
        if not self.is_complete:
            self.is_complete = True
            if self._unknown:
                self._records.keep_unexplained(self._context.desired.published())
        if not self._unknown:
            self._unknown.clear()  # This frees the table.
            self._records.drop_kept()

    def replace_with_stale(self) -> bool:
        """Desires what `when_stale` makes of the stored items, and no other. False if it fails."""
        self._run(COMBINED, self._rewrite_published)
        return COMBINED not in self._unknown

    def remove_stray_items(self) -> int:
        """Returns how many items were desired that no member gives."""
        stray = [slot for slot in self._context.desired.slots() if slot not in self._records]
        for slot in stray:
            self._context.desired.remove(slot)
        return len(stray)

    def record_published(self) -> None:
        self.trigger_time = None

    def close(self) -> None:
        for call in self._calls.values():
            call.reset()
        self._calls.clear()
        self._warned.clear()
        del self._subscriber  # It refers back to this object.

    def _map_member(self, key: str, call: Call, member: Object, before: Object | None) -> None:
        source = self._source
        items = list(islice(source.items(self._owner, member), MAX_ITEMS + 1))
        call.check_answered()
        check_count(len(items))
        if source.changed_at and before is not None:
            time = source.changed_at(member)
            if time and time != (before and source.changed_at(before)):
                self.trigger_time = min(self.trigger_time or time, time)
        if self._selection.combine:
            self._parts[key] = items
        else:
            self._records.give(key, self._context.encode(items, call))

    def _combine_parts(self, key: str, call: Call, combine: Callable[..., Iterable[Item]]) -> None:
        parts = list(chain.from_iterable(self._parts[each] for each in sorted(self._parts)))
        # An item that is the same object as last time is not encoded again, unless it was bad.
        known, items = {}, {}
        for item in islice(combine(self._owner, parts), MAX_ITEMS + 1):
            last = self._encoded.get(id(item))
            if encoded := last[1] if last else self._context.encode([item], call):
                known[id(item)] = item, encoded
                items.update(encoded)
        call.check_answered()
        self._records.give(key, items)
        self._encoded = known
        for each in self._records.names():  # What members gave before the owner began to combine.
            if each != COMBINED:
                self._records.give(each, {})

    def _rewrite_published(self, key: str, call: Call) -> None:
        """Starts from what is stored, since after a restart there are no members to start from."""
        assert self._selection.when_stale
        rewritten = map(self._selection.when_stale, self._owner.published())
        items = self._context.encode(rewritten, call)
        call.check_answered()
        self._records.keep_only(items)
        self._start_over()

    def _start_over(self) -> None:
        """Which items are whose is no longer known, as after a restart."""
        self.is_complete = False
        self._unknown.update(dict.fromkeys(self.members()))

    def _add_call(self, key: str) -> _MemberCall:
        call = self._calls[key] = _MemberCall(self._subscriber, key)
        if not self.is_complete:
            self._unknown[key] = None
        return call

    def _run(self, key: str, function: Callable[..., None], *arguments: object) -> None:
        call = self._calls.get(key) or self._add_call(key)
        call.reset()
        token = current_call.set(call)
        try:
            function(key, call, *arguments)
            self._unknown.pop(key, None)
        except BaseException as error:
            if not call.is_waiting:
                self._record_failure(key, call, error)
        finally:
            current_call.reset(token)
        if call.warnings:
            self._warned[key] = call
        else:
            self._warned.pop(key, None)

    def _record_failure(self, key: str, call: Call, error: BaseException) -> None:
        if isinstance(error, NotReady) and error.withdraw:
            self._withdraw(key)
        reason, message = self._context.failures.of(error)
        kind = self._source.kind.name
        call.warn(Problem(reason, f"{kind} {key}: {message}" if key else message))

    def _drop(self, key: str) -> None:
        if call := self._calls.pop(key, None):
            call.reset()
            self._warned.pop(key, None)
            self._withdraw(key)

    def _withdraw(self, key: str) -> None:
        self._records.give(key, {})
        self._parts.pop(key, None)
        self._unknown.pop(key, None)
