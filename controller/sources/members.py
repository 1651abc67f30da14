"""The feed of a Members source. One changed member is one call of `items`."""

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from slicekit.controller.api.owner import Owner
from slicekit.controller.api.sources import Selection
from slicekit.controller.cache.views import Lag
from slicekit.controller.kinds import Object
from slicekit.controller.problems import Hold, Problem, Scope
from slicekit.controller.sources.feed import Change, Feed, FeedContext
from slicekit.controller.sources.generators import Trigger
from slicekit.controller.sources.member_items import COMBINED, MemberItems
from slicekit.controller.sources.membership import Membership, Subscriber

_MEMBERS_PER_STEP = 100
_MAPPING = Hold("Mapping", "changed members are being turned into items", Scope.OWNER)
_NOT_REWRITTEN = Hold("SourceFailed", "`when_stale` has failed", Scope.OWNER)


class _State(enum.Enum):
    UNLISTED = enum.auto()
    """All its members are to be found and mapped, once their cache is usable."""
    FILLING = enum.auto()
    """A long list is arriving. It maps a full step of members whenever that many have come."""
    FOLLOWING = enum.auto()
    """It maps the members that have changed."""
    STALE = enum.auto()
    """The members have been unreadable for too long, and `when_stale` gives the items."""
    STALE_AND_FAILED = enum.auto()


class MemberFeed(Feed, Subscriber):
    __slots__ = (
        "_arrivals",
        "_changed",
        "_items",
        "_membership",
        "_owner",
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
        self._wake = context.wake
        self._membership = membership
        self._owner = owner
        self._selection = selection
        self._reread_owner = reread_owner
        self._state = _State.UNLISTED
        self._arrivals = 0  # How many member events have come while none was being mapped.
        self._changed: dict[str, Object | None] = {}  # With each member as it was before.
        self._items = MemberItems(context, membership.source, self, owner, selection)
        generator = membership.source.trigger
        self._trigger = generator and Trigger(context, generator, self._triggered)
        membership.subscribe(self, selection)

    @property
    def hold(self) -> Hold | None:
        if self._is_stale:
            return _NOT_REWRITTEN if self._state is _State.STALE_AND_FAILED else None
        lag = self.lag
        if lag and not lag.is_usable:
            return lag.hold
        return _MAPPING if self.is_pending else None

    @property
    def is_pending(self) -> bool:
        return self._state in (_State.UNLISTED, _State.FILLING) or bool(self._changed)

    @property
    def is_running(self) -> bool:
        hold = self.hold
        return hold is not None and not hold.is_fault and not self._is_stale

    @property
    def lag(self) -> Lag | None:
        return self._membership.lag(self._selection)

    @property
    def overdue_problem(self) -> Problem | None:
        return _MAPPING.problem if self._items.is_complete and self.is_pending else None

    @property
    def is_guessing(self) -> bool:
        """Whether it keeps items because they were stored, rather than because they are given."""
        return self._items.has_unknown or self._is_stale

    @property
    def trigger_time(self) -> str | None:
        return self._items.trigger_time

    def problems(self) -> Iterable[Problem]:
        return chain(self._items.problems(), self._trigger.problems() if self._trigger else ())

    def members(self) -> set[str]:
        """The keys of those that `items` has been called for, and `removed` has not."""
        return self._items.members()

    def inherit(self, members: Iterable[str]) -> None:
        """Takes the `members` of the owner's earlier feed. Call it before `advance`."""
        self._items.inherit(members)

    def update(self, owner: Owner[Any], selection: Selection, change: Change) -> None:
        """Every member is mapped again, since `items` may use anything that `select` left it."""
        self._membership.unsubscribe(self, self._selection)
        self._membership.subscribe(self, selection)
        self._owner, self._selection, self._state = owner, selection, _State.UNLISTED
        self._items.update(owner, selection)
        if self._trigger:
            self._trigger.owner_changed(change)

    def member_changed(self, key: str, before: Object | None = None) -> None:
        if self._state is _State.FOLLOWING:
            if self._changed.get(key) is None:
                self._changed[key] = before
            self._wake()
        elif self._state is _State.FILLING:
            self._changed[key] = None
            if len(self._changed) >= _MEMBERS_PER_STEP:
                self._wake()
        else:  # All members will be mapped once their cache is usable.
            self._arrivals += 1
            if self._arrivals == _MEMBERS_PER_STEP and self._may_fill():
                self._state = _State.FILLING

    def advance(self, now: float) -> float:
        lag, wake_at = self.lag, math.inf
        if lag and lag.failing_since is not None and self._selection.stale_after is not None:
            wake_at = lag.failing_since + self._selection.stale_after
        if now >= wake_at:
            wake_at = math.inf
            if not self._is_stale:
                self._changed.clear()
                has_succeeded = self._items.replace_with_stale()
                self._state = _State.STALE if has_succeeded else _State.STALE_AND_FAILED
        elif not lag or lag.is_usable:
            self._map_some()
            if self._changed:
                return now
        elif self._state is _State.FILLING:
            self._map_changed()
            if len(self._changed) >= _MEMBERS_PER_STEP:
                return now
        return min(wake_at, self._trigger.advance(self._owner, now) if self._trigger else math.inf)

    def record_published(self) -> None:
        self._items.record_published()

    def resync(self) -> Iterator[str | None]:
        keys = list(self._all_keys())
        while True:
            if self._is_stale or self.lag:
                return
            if self.is_pending:  # A change that is on its way is no mistake.
                yield None
            elif keys:
                batch, keys[-_MEMBERS_PER_STEP:] = keys[-_MEMBERS_PER_STEP:], []
                had_unknown = self._items.has_unknown
                wrong = [key for key in batch if self._items.map_again(key, self._member(key))]
                # Items that were kept for a failing member are removed only when a round ends.
                if wrong or had_unknown != self._items.has_unknown:
                    self.member_changed(COMBINED)
                yield f"the items of {wrong[0]} were out of date" if wrong else None
            else:
                stray = self._items.remove_stray_items()
                yield f"{stray} items were desired that no member gives" if stray else None
                return

    def close(self) -> None:
        if self._trigger:
            self._trigger.close()
            self._trigger = None
        self._membership.unsubscribe(self, self._selection)
        self._items.close()

    @property
    def _is_stale(self) -> bool:
        return self._state in (_State.STALE, _State.STALE_AND_FAILED)

    def _all_keys(self) -> set[str]:
        return self._items.members().union(self._membership.candidates(self._selection))

    def _member(self, key: str) -> Object | None:
        return self._membership.selected(key, self._selection)

    def _may_fill(self) -> bool:
        """No member may be mapped yet, since the end of the list skips those that are."""
        return self._state is _State.UNLISTED and not self._items.members()

    def _map_some(self) -> None:
        if self._state is not _State.FOLLOWING:
            keys = self._all_keys()
            if self._state is _State.FILLING:
                keys -= self._items.members() - self._changed.keys()
            self._state = _State.FOLLOWING
            # COMBINED is there so that a round ends even if there is no member.
            self._changed = dict.fromkeys(sorted({COMBINED, *keys}, reverse=True))
        if not self._changed:
            return
        self._map_changed()
        if not self._changed:
            self._changed.clear()  # This frees the table.
            self._items.finish_round()

    def _map_changed(self) -> None:
        for _ in range(min(_MEMBERS_PER_STEP, len(self._changed))):
            key, before = self._changed.popitem()
            if key != COMBINED:
                self._items.map(key, self._member(key), before)

    def _triggered(self, key: object) -> None:
        if isinstance(key, str):
            self.member_changed(key)
        else:
            self._reread_owner()
