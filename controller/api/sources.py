"""The two ways to say where an owner's items come from."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from typing import Any

import attrs

from slicekit.controller.api.owner import Owner
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.planning.items import Item
from slicekit.labels import Selector


def check_not_async(*functions: Callable[..., object] | None) -> None:
    """Nothing would await the result, and a coroutine would even pass for True."""
    for function in filter(None, functions):
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            name = getattr(function, "__name__", function)
            raise ValueError(f"{name} must not be async; only the functions of Polled are")


def check_kind(kind: object, role: str, *, may_be_optional: bool = False) -> None:
    if not isinstance(kind, Kind):
        raise ValueError(f'{role} takes a Kind, such as Kind("example.com/v1", "Fleet")')
    if kind.optional and not may_be_optional:
        raise ValueError(f"{kind.name} cannot be optional as {role}; only those in reads can")


@attrs.frozen
class Selection:
    """A selector, with the less common choices about an owner's members."""

    selector: Selector
    namespace: str | None = attrs.field(default=None, kw_only=True)
    """Default: the owner's, or all of them for a cluster-scoped owner."""
    combine: Callable[[Owner[Any], Sequence[Item]], Iterable[Item]] | None = attrs.field(
        default=None, kw_only=True
    )
    """Has the last word on all the owner's items together. Each change then costs them all."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.selector, Selector):
            raise ValueError("a Selection takes a Selector, such as Selector.from_labels(...)")
        check_not_async(self.combine)


@attrs.frozen
class Members:
    """Items come from watched objects, one object at a time. Its functions must not block."""

    kind: Kind
    select: Callable[[Owner[Any]], Selector | Selection] = attrs.field(kw_only=True)
    items: Callable[[Owner[Any], Object], Iterable[Item]] = attrs.field(kw_only=True)
    changed_at: Callable[[Object], str | None] | None = attrs.field(default=None, kw_only=True)
    """When a member last changed, in RFC 3339, for an EndpointSlice's trigger-time annotation."""

    def __attrs_post_init__(self) -> None:
        check_kind(self.kind, "Members")
        check_not_async(self.select, self.items, self.changed_at)


@attrs.frozen
class Polled:
    """Items come from an async function or generator that gives all of an owner's at once."""

    fetch: Callable[[Owner[Any]], Awaitable[Iterable[Item]] | AsyncIterable[Item]]
    interval: float | None = attrs.field(default=30, kw_only=True)
    """Seconds from the end of one poll to the next. With None, only changes cause a poll."""
    timeout: float = attrs.field(default=30, kw_only=True)
    trigger: Callable[[Owner[Any]], AsyncIterable[object]] | None = attrs.field(
        default=None, kw_only=True
    )
    """An async generator that runs for each owner. Every yield causes a poll."""
    max_drop: float | None = attrs.field(default=None, kw_only=True)
    """The largest share of the published items, from 0 to 1, that one poll may take away."""

    def __attrs_post_init__(self) -> None:
        if self.timeout <= 0 or (self.interval is not None and self.interval <= 0):
            raise ValueError("interval and timeout must be more than 0 seconds")
        if self.max_drop is not None and not 0 <= self.max_drop <= 1:
            raise ValueError("max_drop is a share, from 0 to 1")
