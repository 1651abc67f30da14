"""The store of one kind, the watches that fill it, and the views that controllers have of it.

An event goes from the informer to `_StoreWatch.put`, into the store, and to `SharedView.changed`.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

import attrs
import orjson

from slicekit.controller.cache.plan import ALL, MAX_NAMES, MAX_NAMES_IN_ALL, Scope, WatchPlan
from slicekit.controller.cache.store import Store
from slicekit.controller.cache.views import ChangeListener, Lag
from slicekit.controller.cache.watch import Cluster, Watch, worst
from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Kind, Object, object_key
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.collection import Collection
from slicekit.controller.kube.errors import ApiError, status_words
from slicekit.controller.kube.fields import (
    Encoded,
    Fields,
    decoder_of,
    fields_of,
    includes,
    with_version,
)
from slicekit.controller.pacing import Pacer
from slicekit.labels import Selector

log = logging.getLogger("slicekit")


class SharedCache:
    """When one watch replaces many, or many replace one, the old end before the new begin.

    Until the new ones have listed, the objects that the old ones left are used, as in any relist.
    """

    def __init__(self, cluster: Cluster, kind: Kind, fields: Fields) -> None:
        """`fields` include those of every view that it will have."""
        self.cluster = cluster
        self.kind = kind
        self.fields = fields
        self.store = Store()
        self.plan = WatchPlan(kind, cluster.namespaces)
        self.views: tuple[SharedView, ...] = ()
        self._watches: dict[Scope, _StoreWatch] = {}
        self._claimed_at = 0.0  # Of the latest new claim. One that is refused fails since then.
        self._asking: asyncio.Task[None] | None = None  # Whether all namespaces may be watched.
        self._ask_at = 0.0
        self._ask_backoff = Backoff(first=1, longest=60)
        self._wide_failure: Lag | None = None  # Why they could not be listed.

    @property
    def is_unused(self) -> bool:
        return not self.views and not self._watches

    def acquire(self, scope: Scope) -> None:
        if self.plan.acquire(scope):
            self._claimed_at = time.monotonic()
            if self.plan.has_room_for(scope):
                self._replan()

    def tick(self, now: float) -> None:
        expired = self.plan.expire(now)
        if expired or self.plan.wants_to_widen:
            self._replan()
        for scope in expired:
            if scope.name:
                self.store.remove(object_key(*scope))
        if expired and self.kind.names is None and ALL not in self._watches:
            self._drop_unclaimed()

    def lag(self, scope: Scope) -> Lag | None:
        if watch := self._watches.get(scope) or self._watches.get(ALL):
            return watch.lag_of(scope) if watch.lag else None
        resource, reason = self.kind.resource, self.plan.refusal(scope)
        if not reason and scope not in self.plan:
            return Lag(f"{resource} are not watched there", is_usable=False)
        if not reason and self.kind.names is None:
            return self._wide_failure or Lag(f"listing {resource}", is_usable=False)
        reason = reason or (
            f"more than {MAX_NAMES} {resource} of one namespace, or its share of "
            f"{MAX_NAMES_IN_ALL}, are read by name; "
            "declare the kind with `matching` instead of `by_name`"
        )
        # Waiting does not mend this, so it is a failure, which is reported.
        return Lag(reason, is_usable=False, failing_since=self._claimed_at)

    def lag_changed(self, watch: "_StoreWatch") -> None:
        if watch.scope == ALL:
            failure = watch.informer.progress.failure
            if failure and failure.status == 403 and watch.lag:
                self._record_right(False, attrs.evolve(watch.lag, is_usable=False))
            elif not watch.lag:
                self._record_right(True, None)
        self._announce_lag()

    def _replan(self) -> None:
        self.plan.update()
        planned = self.plan.watches
        if planned != self._watches.keys():
            old = self._watches
            self._watches = {scope: watch for scope, watch in old.items() if scope in planned}
            closed = [watch for scope, watch in old.items() if scope not in planned]
            for watch in closed:
                watch.is_open = False
                self.cluster.close(watch)
            for scope in planned - old.keys():
                self._watches[scope] = _StoreWatch(self, scope, closed)
                self.cluster.open(self._watches[scope])
            if ALL in old and ALL not in planned:
                self.plan.may_widen = self.plan.may_widen and None  # A yes may not last.
                self._drop_unclaimed()
            self._announce_lag()
        is_due = not self._asking and time.monotonic() >= self._ask_at
        if self.plan.wants_to_widen and not self.plan.may_widen and is_due and self.cluster.spawn:
            self._asking = self.cluster.spawn(self._ask_for_right())

    async def _ask_for_right(self) -> None:
        """Tries to list and watch all namespaces, before any watch that works is given up."""
        everywhere = Collection(
            self.cluster.client, self.kind, selector=str(self.kind.selector or "")
        )
        try:
            await everywhere.check_readable()
            await everywhere.check_watchable()
        except ApiError as error:
            if error.status == 404:  # One watch can wait for the kind as well as many.
                self._record_right(True, None)
            else:
                since = self._wide_failure.failing_since if self._wide_failure else time.monotonic()
                where = f" of cluster {self.cluster.name}" if self.cluster.name else ""
                subject = f"{self.kind.resource}{where}"
                summary = f"{subject} cannot be read: {status_words(error.status)}"
                lag = Lag(f"{subject}: {error}", False, since, summary=summary)
                self._record_right(False if error.status == 403 else self.plan.may_widen, lag)
        else:
            self._record_right(True, None)
        finally:
            self._asking = None
        self._announce_lag()

    def _record_right(self, may_widen: bool | None, failure: Lag | None) -> None:
        self.plan.may_widen, self._wide_failure = may_widen, failure
        if failure:
            self._ask_at = time.monotonic() + self._ask_backoff.next()
        self._replan()

    def _drop_unclaimed(self) -> None:
        if ALL not in self.plan:
            for namespace in self.store.namespaces():
                if Scope(namespace) not in self.plan:
                    self.store.drop(namespace)

    def _announce_lag(self) -> None:
        for view in self.views:
            view.on_lag()


class _StoreWatch(Watch):
    def __init__(self, cache: SharedCache, scope: Scope, closed: list["_StoreWatch"]) -> None:
        """`closed` are the watches that ended as it began. It may be their successor."""
        selector, decode = str(cache.kind.selector or ""), decoder_of(with_version(cache.fields))
        super().__init__(cache.cluster, cache.kind, scope, selector, decode)
        self.is_open = True
        """A listener can close it in the middle of a batch."""
        self._cache = cache
        # The lag of what the store has from earlier watches, until this one has listed.
        self._inherited: dict[Scope, Lag | None] = {}
        for earlier in closed:
            if ALL in (scope, earlier.scope):
                covered = earlier.scope if scope == ALL else scope
                self._inherited[covered] = earlier.lag_of(covered)

    def lag_of(self, scope: Scope) -> Lag | None:
        """Of a scope that it covers."""
        progress = self.informer.progress
        if not self.lag or progress.has_listed or scope not in self._inherited:
            return self.lag
        earlier = self._inherited[scope]
        if progress.is_behind or self.lag.is_kind_missing or (earlier and not earlier.is_usable):
            return self.lag
        return worst([earlier, attrs.evolve(self.lag, is_usable=True)])

    def lag_changed(self) -> None:
        self._cache.lag_changed(self)

    def restarted(self) -> None:
        for view in self._cache.views:
            if self.scope == ALL or view.has_claim(self.scope):
                view.on_restart()

    def list_started(self) -> set[str]:
        store = self._cache.store
        if self.scope.name:
            return {key for key in [object_key(*self.scope)] if store.get(key)}
        return set(store.keys(self.scope.namespace))

    def put(self, key: str, obj: Object, encoded: Encoded) -> None:
        if not self.is_open:
            return
        cache = self._cache
        if cache.fields is not None:
            obj["metadata"].pop("resourceVersion", None)
        new = canonical(obj)
        old = cache.store.put(key, new, obj)
        if old != new:
            scope = self.scope if self.scope != ALL else Scope(key.rpartition("/")[0])
            for view in cache.views:
                view.changed(scope, key, old, new, obj)

    def remove(self, key: str, obj: Object) -> None:
        if self.is_open and (old := self._cache.store.remove(key)):
            scope = self.scope if self.scope != ALL else Scope(key.rpartition("/")[0])
            for view in self._cache.views:
                view.changed(scope, key, old, None, None)

    async def list_ended(self, gone: set[str]) -> None:
        pacer = Pacer()
        for key in gone:
            self.remove(key, {})
            if pacer.is_due():
                await pacer.pause()


class SharedView:
    """A `View`. It hears of changes to its own fields, in what it has claimed."""

    def __init__(
        self,
        cache: SharedCache,
        kind: Kind,
        on_change: ChangeListener,
        on_lag: Callable[[], None],
        on_restart: Callable[[], None],
    ) -> None:
        self.on_lag = on_lag
        self.on_restart = on_restart
        self._on_change = on_change
        self._cache = cache
        self._claims: Counter[Scope] = Counter()
        self._sees_all = includes(fields_of(kind), cache.fields)
        self._decode: Callable[[bytes], Object] = (
            orjson.loads if self._sees_all else decoder_of(fields_of(kind))
        )
        cache.views += (self,)

    def acquire(self, namespace: str, name: str = "") -> None:
        for scope in self._cache.plan.scopes(namespace, name):
            self._claims[scope] += 1
            if self._claims[scope] == 1:
                self._cache.acquire(scope)

    def release(self, namespace: str, name: str = "") -> None:
        for scope in self._cache.plan.scopes(namespace, name):
            if self._claims[scope] > 1:
                self._claims[scope] -= 1
            elif self._claims.pop(scope, 0):
                self._cache.plan.release(scope, time.monotonic())

    def close(self) -> None:
        while self._claims:
            self._cache.plan.release(self._claims.popitem()[0], time.monotonic())
        self._cache.views = tuple(each for each in self._cache.views if each is not self)

    def has_claim(self, scope: Scope) -> bool:
        return scope in self._claims or ALL in self._claims

    def lag(self, namespace: str, name: str = "") -> Lag | None:
        scopes = self._cache.plan.scopes(namespace, name)
        if len(scopes) == 1:
            return self._cache.lag(scopes[0])
        return worst(map(self._cache.lag, scopes))

    def lags(self) -> list[Lag]:
        """The different lags of what it has claimed."""
        return [lag for lag in dict.fromkeys(map(self._cache.lag, self._claims)) if lag]

    def get(self, key: str) -> Object | None:
        data = self._cache.store.get(key)
        return self._decode(data) if data else None

    def keys(self, namespace: str) -> Iterable[str]:
        return self._cache.store.keys(namespace if self._cache.kind.namespaced else "")

    def candidates(self, namespace: str, selector: Selector) -> Iterable[str]:
        namespace = namespace if self._cache.kind.namespaced else ""
        return self._cache.store.candidates(namespace, selector)

    def changed(
        self, scope: Scope, key: str, old: bytes | None, new: bytes | None, obj: Object | None
    ) -> None:
        """`obj` is `new` decoded, with all the fields of the store."""
        if not self.has_claim(scope):
            return
        before = self._decode(old) if old else None
        after = self._decode(new) if new and not self._sees_all else obj
        try:
            # Equal dicts can differ as JSON, as `1` and `true` do.
            if self._sees_all or canonical(before) != canonical(after):
                self._on_change(key, before, after)
        except Exception:  # A fault in one controller must not stop the watch for the others.
            log.exception("cannot handle a change to %s %s", self._cache.kind.name, key)
