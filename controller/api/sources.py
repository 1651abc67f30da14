"""The three ways to say where an owner's items come from."""

import inspect
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
)
from typing import Any, Generic

import attrs

from slicekit.controller.api.functions import check_not_async, check_takes
from slicekit.controller.api.owner import Owner, Spec
from slicekit.controller.errors import Misuse
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.planning.items import Item
from slicekit.labels import Selector

MAX_ITEMS = 1_000_000
"""The most items that one owner may have."""


def check_kind(kind: object, role: str, *, is_looked_up: bool = False) -> None:
    if not isinstance(kind, Kind):
        raise ValueError(f'{role} takes a Kind, such as Kind("example.com/v1", "Fleet")')
    if kind.optional and not is_looked_up:
        raise ValueError(f"{kind.name} cannot be optional as {role}; only those in reads can")
    if kind.names is not None and not is_looked_up:
        raise ValueError(f"{kind.name} cannot be by_name as {role}; only those in reads can")


@attrs.frozen
class Selection:
    """A selector, with the less common choices about an owner's members."""

    selector: Selector
    namespace: str | None = attrs.field(default=None, kw_only=True)
    """Default: the owner's, or all of them for a cluster-scoped owner."""
    items: Callable[[Owner[Any], Object], Iterable[Item]] | None = attrs.field(
        default=None, kw_only=True
    )
    """In place of the source's `items`, for these members."""
    combine: Callable[[Owner[Any], Sequence[Item]], Iterable[Item]] | None = attrs.field(
        default=None, kw_only=True
    )
    """Has the last word on all the owner's items together. Each change then costs them all."""
    cluster: str = attrs.field(default="", kw_only=True)
    """The name of a `--remote` cluster that the members are in."""
    stale_after: float | None = attrs.field(default=None, kw_only=True)
    """Seconds for which the members' cluster may be unreachable before `when_stale` applies."""
    when_stale: Callable[[Item], Item] | None = attrs.field(default=None, kw_only=True)
    """Gives what to publish in place of each published item, from then on."""
    when_unreadable: Callable[[Owner[Any], float | None], Iterable[Item]] | None = attrs.field(
        default=None, kw_only=True
    )
    """Gives all the owner's items while the members are not listed yet, or their watch fails. It
    gets the `time.monotonic()` at which the failure began, if there is one."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.selector, Selector):
            raise ValueError("a Selection takes a Selector, such as Selector.from_labels(...)")
        if (self.stale_after is None) != (self.when_stale is None):
            raise ValueError("stale_after and when_stale go together")
        if self.stale_after is not None and self.stale_after < 0:
            raise ValueError("stale_after is a number of seconds, from 0 up")
        if self.when_stale and self.when_unreadable:
            raise ValueError("give when_stale or when_unreadable, not both")
        if not (isinstance(self.namespace, str | None) and isinstance(self.cluster, str | None)):
            raise Misuse("a Selection takes one namespace and one cluster; `select` may list more")
        check_takes(self.items, "items", "owner", "member")
        check_takes(self.combine, "combine", "owner", "items")
        check_takes(self.when_stale, "when_stale", "item")
        check_takes(self.when_unreadable, "when_unreadable", "owner", "failing_since")
        check_not_async(self.items, self.combine, self.when_stale, self.when_unreadable)


@attrs.frozen
class DropLimit:
    """Holds back removals that would shrink an owner's items too fast."""

    share: float
    """The largest net loss, from 0 to 1, of the most items that it has had within `seconds`."""
    seconds: float = attrs.field(default=300, kw_only=True)
    floor: int = attrs.field(default=1, kw_only=True)
    """A net loss of this many items is always allowed."""

    def __attrs_post_init__(self) -> None:
        _check_share(self.share)
        if self.seconds <= 0 or self.floor < 0:
            raise ValueError("a DropLimit needs more than 0 seconds, and a floor of 0 or more")


def _check_share(share: object) -> None:
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise ValueError("max_drop is a share, from 0 to 1")


def _check_seconds(source: object, field: "attrs.Attribute[Any]", seconds: object) -> None:
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise ValueError(f"{field.name} is a number of seconds, from 0 up")


def _drop_limit(max_drop: float | DropLimit | None) -> DropLimit | None:
    return max_drop if isinstance(max_drop, DropLimit | None) else DropLimit(max_drop)


@attrs.frozen(kw_only=True)
class _Guarded:
    """What any source takes as evidence for a removal."""

    empty_wait: float = attrs.field(default=300, validator=_check_seconds)
    """Seconds for which items outlast an answer that leaves their published name with none."""
    unexplained_wait: float = attrs.field(default=300, validator=_check_seconds)
    """Seconds for which stored items stay that may belong to something unreadable."""
    max_drop: DropLimit | None = attrs.field(default=None, converter=_drop_limit)
    """A share stands for a DropLimit with its defaults."""


@attrs.frozen
class Members(_Guarded, Generic[Spec]):
    """Items come from watched objects, one object at a time. Its functions must not block."""

    kind: Kind
    select: Callable[[Owner[Spec]], Selector | Selection | Sequence[Selector | Selection]] = (
        attrs.field(kw_only=True)
    )
    items: Callable[[Owner[Spec], Object], Iterable[Item]] | None = attrs.field(
        default=None, kw_only=True
    )
    """Needed unless every Selection has its own."""
    changed_at: Callable[[Object], str | None] | None = attrs.field(default=None, kw_only=True)
    """When a member last changed, in RFC 3339, for an EndpointSlice's trigger-time annotation."""
    removed: Callable[[Owner[Spec], str], None] | None = attrs.field(default=None, kw_only=True)
    """Called with the key of a member that has been deleted, or is no longer selected."""
    trigger: Callable[[Owner[Spec]], AsyncIterable[str | None]] | None = attrs.field(
        default=None, kw_only=True
    )
    """An async generator that runs for each owner. It yields the key of a member whose items
    have changed for a reason outside the cluster, or None for all."""

    def __attrs_post_init__(self) -> None:
        check_kind(self.kind, "Members")
        check_takes(self.select, "select", "owner")
        check_takes(self.items, "items", "owner", "member")
        check_takes(self.changed_at, "changed_at", "member")
        check_takes(self.removed, "removed", "owner", "key")
        check_takes(self.trigger, "trigger", "owner")
        check_not_async(self.select, self.items, self.changed_at, self.removed)


@attrs.frozen
class Polled(_Guarded, Generic[Spec]):
    """Items come from a function or generator that gives all of an owner's at once."""

    fetch: Callable[[Owner[Spec]], Awaitable[Iterable[Item]] | AsyncIterable[Item] | Iterable[Item]]
    interval: float | None = attrs.field(default=30, kw_only=True)
    """Seconds from the end of one poll to the next. With None, only changes cause a poll."""
    timeout: float = attrs.field(default=30, kw_only=True)
    trigger: Callable[[Owner[Spec]], AsyncIterable[object]] | None = attrs.field(
        default=None, kw_only=True
    )
    """An async generator that runs for each owner. Every yield causes a poll."""

    def __attrs_post_init__(self) -> None:
        check_takes(self.fetch, "fetch", "owner")
        check_takes(self.trigger, "trigger", "owner")
        if self.timeout <= 0 or (self.interval is not None and self.interval <= 0):
            raise ValueError("interval and timeout must be more than 0 seconds")


Watch = Callable[[], AsyncIterable[Iterable[Item]]]
"""In place of a record's items: an async generator that yields them whenever they change."""


@attrs.frozen
class Snapshot:
    """All of an owner's records: the items of each, by the source's own key."""

    records: Mapping[Any, Iterable[Item] | Watch]

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.records, Mapping):
            raise ValueError("a Snapshot takes a mapping from each record's key to its items")


@attrs.frozen
class Put:
    """The items that one record has now."""

    key: Hashable
    items: Iterable[Item] | Watch


@attrs.frozen
class Remove:
    """One record is gone."""

    key: Hashable


@attrs.frozen
class Streamed(_Guarded, Generic[Spec]):
    """Items come from an async generator that gives a Snapshot, then each change to it."""

    feed: Callable[[Owner[Spec]], AsyncIterable[Snapshot | Put | Remove]]
    max_silence: float | None = attrs.field(default=300, kw_only=True)
    """Seconds without a yield after which the feed is started again, as it may be dead."""

    def __attrs_post_init__(self) -> None:
        check_takes(self.feed, "feed", "owner")
        if inspect.iscoroutinefunction(self.feed) or inspect.isgeneratorfunction(self.feed):
            raise ValueError("a feed must be an async generator: an `async def` that yields")
        if self.max_silence is not None and self.max_silence <= 0:
            raise ValueError("max_silence must be more than 0 seconds, or None")


Source = Members[Spec] | Polled[Spec] | Streamed[Spec]
