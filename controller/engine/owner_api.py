"""What the engine does for the `Owner` that a controller's functions are given."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any

import attrs

from slicekit.controller.api.owner import Opener, Resource, Result
from slicekit.controller.api.sources import Polled
from slicekit.controller.cache.dependencies import (
    Call,
    NotCached,
    Observation,
    Topics,
    current_call,
)
from slicekit.controller.cache.lookups import Lookups, OwnerLookups
from slicekit.controller.cache.views import Lag, View
from slicekit.controller.crd.resources import status_json, unset_status
from slicekit.controller.engine.context import Context
from slicekit.controller.kinds import Kind, Object, object_key, split_key
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Condition, Problem
from slicekit.controller.sources.generators import TaskCall
from slicekit.controller.sources.threads import on_event_loop
from slicekit.labels import Selector

_CONDITION_TYPE = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_./]{0,252}")
_MOST_CONDITIONS = 32
_MOST_OBSERVATIONS = 100


@attrs.define
class _Waiter:
    """A call of `until_published`. The next reconcile dates it."""

    future: asyncio.Future[None]
    since: float | None = None
    requests: tuple[object, ...] = ()


class _Observations:
    """One owner's observations, by their callback. Each ends with the call that began it."""

    def __init__(self) -> None:
        self.children = Topics()
        self._by_callback: dict[object, Observation] = {}
        self._callers = Topics(lambda callback: self._by_callback.pop(callback).reset())

    def run(
        self, function: Callable[[], Result], on_change: Callable[[], None], caller: Call
    ) -> Result | None:
        if on_change not in self._by_callback and len(self._by_callback) >= _MOST_OBSERVATIONS:
            raise ValueError(
                f"an owner has over {_MOST_OBSERVATIONS} observations; "
                "pass `observe` the same `on_change` each time, not a new lambda"
            )
        earlier = self._by_callback.get(on_change)
        observation = self._by_callback[on_change] = Observation(on_change)
        token = current_call.set(observation)
        try:
            result = function()
        except NotCached:
            return None
        else:
            return None if observation.is_waiting else result
        finally:
            current_call.reset(token)
            for problem in observation.warnings or ():
                caller.warn(problem)
            if earlier:  # Only now, so that the watches and indexes of both go on.
                earlier.reset()
            self._callers.record(on_change, caller)


class OwnerApi:
    """Implements `OwnerEngine`. It records what it is asked, and the reconciler reads that."""

    __slots__ = (
        "_context",
        "_has_set_status",
        "_key",
        "_lookups",
        "_namespace",
        "_observations",
        "conditions",
        "is_pending",
        "is_refresh_due",
        "poll_delay",
        "status_fields",
        "waiters",
    )

    def __init__(self, context: Context, key: str) -> None:
        self.status_fields: Object | None = None
        self.conditions: tuple[Condition, ...] = ()
        self.is_pending = False
        self.is_refresh_due = False
        self._observations: _Observations | None = None
        self._context = context
        self._key = key
        self._namespace = split_key(key)[0]
        self._lookups: OwnerLookups | None = None
        self.poll_delay: float | None = None
        self._has_set_status = False
        self.waiters: tuple[_Waiter, ...] = ()

    # For the reconciler.

    def lags(self) -> tuple[Lag, ...]:
        """Of the caches that the owner's functions have claimed."""
        return tuple(self._lookups.lags()) if self._lookups else ()

    @property
    def has_waiting_calls(self) -> bool:
        return self._lookups is not None and self._lookups.has_waiting_calls

    def repeat_waiting_calls(self) -> None:
        """Invalidates the calls that were waiting for a cache which is complete now."""
        if self._lookups:
            self._lookups.repeat_waiting_calls()

    def keep_watched(self, view: View, namespace: str, call: Call) -> None:
        self._get_lookups().add(view, namespace, "", call)

    def record_child_change(self) -> None:
        if self._observations:
            self._observations.children.invalidate(self._key)

    def begin_intent(self) -> None:
        self._has_set_status = self.is_refresh_due = False

    def record_withdrawal(self) -> None:
        """Status fields describe items, so they go with those, unless they have just been set."""
        if not self._has_set_status:
            self.status_fields = unset_status(self._context.controller.owner)

    def release_waiters(
        self, now: float, in_flight: Collection[object], is_published: Callable[[float], bool]
    ) -> None:
        """A waiter needs only the changes that came before it.

        `is_published` says whether all changes up to a time have been written. A request that was
        in flight then may still store what has ceased to be desired.
        """
        for waiter in self.waiters:
            if waiter.since is None:
                waiter.since, waiter.requests = now, tuple(in_flight)
            is_writing = any(each in in_flight for each in waiter.requests)
            if not (is_writing or waiter.future.done()) and is_published(waiter.since):
                waiter.future.set_result(None)
        self.waiters = tuple(each for each in self.waiters if not each.future.done())

    # For the Owner.

    @property
    def is_planning(self) -> bool:
        return self._context.settings.is_planning

    @on_event_loop
    def get(self, kind: Kind, namespace: str, name: str, cluster: str) -> Object | None:
        call = current_call.get()
        lookups = self._reach(kind, namespace, name, cluster, call)
        return lookups.get(object_key(namespace, name), call)

    @on_event_loop
    def list(
        self,
        kind: Kind,
        namespace: str,
        selector: Selector,
        cluster: str,
        where: tuple[str, str] | None,
    ) -> Sequence[Object]:
        call = current_call.get()
        lookups = self._reach(kind, namespace, None, cluster, call)
        if where:
            return lookups.list_where(namespace, selector, *where, call)
        return lookups.list(namespace, selector, call)

    @on_event_loop
    def observe(
        self, function: Callable[[], Result], on_change: Callable[[], None]
    ) -> Result | None:
        caller = current_call.get()
        if caller is None:
            raise RuntimeError("an owner can observe only within a controller's function")
        self._observations = self._observations or _Observations()
        return self._observations.run(function, on_change, caller)

    @on_event_loop
    def refresh(self) -> None:
        self.is_refresh_due = True
        self._context.enqueue(self._key)

    @on_event_loop
    def stored_status(self) -> Object:
        return (self._context.caches.owners.get(self._key) or {}).get("status") or {}

    @on_event_loop
    def set_pending(self, is_pending: bool) -> None:
        if is_pending != self.is_pending:
            self.is_pending = is_pending
            self._context.enqueue(self._key)

    def record_metadata_read(self) -> None:
        call = current_call.get()
        if isinstance(call, TaskCall):
            on_event_loop(call.record_metadata_read)()

    @on_event_loop
    def published(self) -> Sequence[Item]:
        call, items = current_call.get(), []
        # Any other function would be repeated after each write that it has itself caused.
        if isinstance(call, Observation) and self._observations:
            self._observations.children.record(self._key, call)
        for cache in self._context.caches.children:
            for child in cache.of_owner(self._key).values():
                if child.is_stray:
                    continue
                name, namespace = child.item_name, child.item_namespace
                as_item = partial(
                    cache.marks.codec.item, child.group, name=name, namespace=namespace
                )
                items += [as_item(key, data) for key, data in child.entries.items()]
        return items

    async def until_published(self) -> None:
        if not self.is_planning:
            waiter = asyncio.get_running_loop().create_future()
            self.waiters += (_Waiter(waiter),)
            self._context.enqueue(self._key)
            await waiter

    def shared(self, opener: Opener[Resource]) -> Awaitable[Resource]:
        return self._context.shared(opener)

    def client(self) -> Awaitable[Any]:
        return self._context.shared(self._context.open_client)

    @on_event_loop
    def warn(self, reason: str, message: str) -> None:
        if call := current_call.get():
            call.warn(Problem.of(reason, message))

    @on_event_loop
    def note(self, reason: str, message: str) -> None:
        self._context.events.add(self._key, "Normal", Problem.of(reason, message))

    @on_event_loop
    def poll_in(self, seconds: float) -> None:
        if not any(isinstance(each, Polled) for each in self._context.controller.sources):
            raise TypeError("poll_in is for the functions of a Polled source")
        seconds, call = float(seconds), current_call.get()
        if isinstance(call, TaskCall) and call.poll_in:
            call.poll_in(seconds)
            return
        self.poll_delay = seconds if self.poll_delay is None else min(self.poll_delay, seconds)
        self._context.enqueue(self._key)

    @on_event_loop
    def set_status(self, status: Any) -> None:
        fields = status_json(self._context.controller.owner, status)
        self._has_set_status = True
        if fields != self.status_fields:
            self.status_fields = fields
            self._context.enqueue(self._key)

    @on_event_loop
    def set_condition(self, type: str, status: bool | None, reason: str, message: str) -> None:
        if not self._context.has_status:
            raise TypeError("only a @custom_resource owner has conditions")
        if type == "Ready" or not _CONDITION_TYPE.fullmatch(type):
            raise ValueError(f"{type!r} cannot be the type of a condition of your own")
        word = "Unknown" if status is None else str(bool(status))
        condition = Condition(type, word, *Problem.of(reason, message)[:2])
        if condition not in self.conditions:
            others = [each for each in self.conditions if each.type != type]
            if len(others) >= _MOST_CONDITIONS:
                raise ValueError(f"an owner has at most {_MOST_CONDITIONS} conditions of your own")
            self.conditions = tuple(sorted([*others, condition]))
            self._context.enqueue(self._key)

    def _reach(
        self, kind: Kind, namespace: str, name: str | None, cluster: str, call: Call | None
    ) -> Lookups:
        """Raises NotReady or NotCached unless a lookup can be answered. No name means a list."""
        caches = self._context.caches
        caches.check_reach(kind, namespace, cluster, self._namespace)
        lookups = caches.lookups(kind, cluster)
        names = lookups.kind.names
        if names is not None and (not name or (names and name not in names)):
            which = f"one of {', '.join(names)}" if names else "a name"
            raise LookupError(f"{kind.name} is read by name, so look it up with `get` and {which}")
        is_near = not kind.namespaced or (namespace and namespace == self._namespace)
        if lookups.is_watched_in_advance and is_near and not lookups.view.lag(namespace):
            return lookups
        if call is None:
            raise RuntimeError("an owner can look objects up only within a controller's function")
        only = name if name and names is not None else ""
        self._get_lookups().require(lookups.view, namespace, only, call)
        return lookups

    def _get_lookups(self) -> OwnerLookups:
        self._lookups = self._lookups or OwnerLookups()
        return self._lookups
