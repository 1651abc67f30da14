"""The store of one kind, the watches that fill it, and the views that controllers have of it.

When one watch of all namespaces replaces those of single namespaces, or the other way round, the
old ones run until the new ones have listed. Both then write to the store, and either may be ahead,
so a write is dropped if the store has a newer state of that object from the other.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

import attrs
import orjson

from slicekit.controller.cache.claims import ALL, MAX_NAMES, Claims, Scope
from slicekit.controller.cache.pacing import batches
from slicekit.controller.cache.store import Store
from slicekit.controller.cache.views import ChangeListener, Lag
from slicekit.controller.cache.watch import Cluster, Watch, severity, worst
from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Kind, Object, object_key, split_key
from slicekit.controller.kube.fields import (
    Decoder,
    Encoded,
    Fields,
    decoder_of,
    fields_of,
    includes,
    union,
    with_version,
)
from slicekit.labels import Selector

log = logging.getLogger("slicekit")


class SharedCache:
    def __init__(self, cluster: Cluster, kind: Kind) -> None:
        self.cluster = cluster
        self.kind = kind
        self.store = Store()
        self.claims = Claims(kind, cluster.namespaces)
        self.fields: Fields = fields_of(kind)
        """The union of what its views have asked for."""
        self.generation = 0
        """Counts the times that `fields` has grown."""
        self.views: tuple[SharedView, ...] = ()
        self._watches: dict[Scope, _StoreWatch] = {}
        self._planned: set[Scope] = set()
        self._versions: dict[str, int] = {}  # Of the keys that two watches write.

    @property
    def is_unused(self) -> bool:
        return not self.views and not self._watches

    def attach(self, view: "SharedView") -> int:
        """Returns the generation from which the store has the view's fields."""
        if not includes(self.fields, view.fields):
            self.fields = union(self.fields, view.fields)
            self.generation += 1
            for watch in list(self._watches.values()):
                watch.informer.decode_with(self.decoder())
        self.views += (view,)
        return self.generation

    def detach(self, view: "SharedView") -> None:
        self.views = tuple(each for each in self.views if each is not view)

    def decoder(self) -> Decoder:
        return decoder_of(with_version(self.fields))

    def acquire(self, scope: Scope) -> None:
        if self.claims.acquire(scope):
            self._replan()

    def expire(self, now: float) -> None:
        self.claims.expire(now)
        if self._replan():
            self._announce_lag()

    def lag(self, scope: Scope, generation: int) -> Lag | None:
        own, wide = self._watches.get(scope), self._watches.get(ALL)
        if own and wide:
            return min(own.lag_for(generation), wide.lag_for(generation), key=severity)
        if watch := own or wide:
            return watch.lag_for(generation)
        reason = self.claims.refusal(scope)
        if not reason and scope in self.claims:
            reason = (
                f"more than {MAX_NAMES} {self.kind.resource} are read by name; "
                "declare the kind with `matching` instead of `by_name`"
            )
        return Lag(reason or f"{self.kind.resource} are not watched there", is_usable=False)

    def watches_of(self, scope: Scope) -> list["_StoreWatch"]:
        return [self._watches[each] for each in {scope, ALL} if each in self._watches]

    def lag_changed(self) -> None:
        self._retire()
        self._announce_lag()

    def list_started(self, scope: Scope) -> set[str]:
        """Returns the keys held. The list will be newer than every write before it."""
        if scope.name:
            key = object_key(*scope)
            return {key} if self.store.get(key) else set()
        keys = set(self.store.keys(scope.namespace))
        self._versions = {
            key: version
            for key, version in self._versions.items()
            if scope.namespace not in ("", split_key(key)[0])
        }
        return keys

    def write(self, writer: "_StoreWatch", key: str, obj: Object | None, version: int) -> None:
        """Stores or removes an object, and tells the views that it concerns."""
        namespace, name = split_key(key)
        other = self._watches.get(Scope(namespace) if writer.scope == ALL else ALL)
        other = None if other is writer else other
        if version < self._versions.get(key, 0) or (other and version < other.list_version):
            return
        if other:
            self._versions[key] = version
        elif self._versions:
            self._versions.pop(key, None)
        if obj is None:
            old, new = self.store.remove(key), None
        else:
            if self.fields is not None:
                obj["metadata"].pop("resourceVersion", None)
            new = canonical(obj)
            old = self.store.put(key, new, obj)
            if other and not old and other.unseen is not None:
                other.unseen.add(key)  # Its list may be newer, and show that this is gone again.
        if old != new:
            scope = Scope(namespace, name if self.kind.names is not None else "")
            for view in self.views:
                view.changed(scope, key, old, new, obj)

    def _replan(self) -> bool:
        """Returns whether the plan has changed."""
        planned = self.claims.plan()
        if planned == self._planned:
            return False
        self._planned = planned
        for scope in planned - self._watches.keys():
            self._watches[scope] = _StoreWatch(self, scope)
            self.cluster.open(self._watches[scope])
        self._retire()
        return True

    def _retire(self) -> None:
        """Closes the watches that are not planned, once their successors can do without them."""
        retired = [
            watch
            for scope, watch in self._watches.items()
            if scope not in self._planned and not self._is_needed(watch)
        ]
        for watch in retired:
            self.cluster.close(self._watches.pop(watch.scope))
            if watch.scope.name:
                self.store.remove(object_key(*watch.scope))
        if retired and self.kind.names is None:
            for namespace in self.store.namespaces():
                if not self.watches_of(Scope(namespace)):
                    self.store.drop(namespace)
            self._versions = {
                key: version
                for key, version in self._versions.items()
                for watch in self.watches_of(Scope(split_key(key)[0]))
                if version > watch.informer.progress.version
            }

    def _is_needed(self, watch: "_StoreWatch") -> bool:
        successors = self._planned if watch.scope == ALL else self._planned & {ALL}
        return watch.generation is not None and any(
            severity(self._watches[scope].lag) > severity(watch.lag) for scope in successors
        )

    def _announce_lag(self) -> None:
        for view in self.views:
            view.on_lag()


class _StoreWatch(Watch):
    def __init__(self, cache: SharedCache, scope: Scope) -> None:
        selector = str(cache.kind.selector or "")
        super().__init__(cache.cluster, cache.kind, scope, selector, cache.decoder())
        self.generation: int | None = None
        """Of the fields in its last complete list."""
        self.list_version = 0
        self.unseen: set[str] | None = None
        """While it lists, the keys that it will remove unless it finds them."""
        self._cache = cache
        self._listing_generation = 0

    def lag_for(self, generation: int) -> Lag | None:
        if self.generation is not None and self.generation >= generation:
            return self.lag
        return attrs.evolve(self.lag or self.listing, is_usable=False)

    def lag_changed(self) -> None:
        self._cache.lag_changed()

    def restarted(self) -> None:
        for view in self._cache.views:
            if self.scope == ALL or view.has_claim(self.scope):
                view.on_restart()

    def list_started(self) -> set[str]:
        self._listing_generation = self._cache.generation
        self.unseen = self._cache.list_started(self.scope)
        return self.unseen

    def put(self, key: str, obj: Object, encoded: Encoded, version: int) -> None:
        self._cache.write(self, key, obj, version)

    def remove(self, key: str, obj: Object, version: int) -> None:
        self._cache.write(self, key, None, version)

    async def list_ended(self, gone: set[str], version: int) -> None:
        self.list_version, self.unseen = version, None
        async for keys in batches(list(gone)):
            for key in keys:
                self._cache.write(self, key, None, version)
        has_grown = self.generation not in (None, self._listing_generation)
        self.generation = self._listing_generation
        if has_grown:
            self.lag_changed()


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
        self.fields = fields_of(kind)
        self.on_lag = on_lag
        self.on_restart = on_restart
        self._on_change = on_change
        self._cache = cache
        self._claims: Counter[Scope] = Counter()
        self._generation = cache.attach(self)
        self._has_all_fields = includes(self.fields, cache.fields)  # Until the generation changes.

    def acquire(self, namespace: str, name: str = "") -> None:
        for scope in self._cache.claims.scopes(namespace, name):
            self._claims[scope] += 1
            if self._claims[scope] == 1:
                self._cache.acquire(scope)

    def release(self, namespace: str, name: str = "") -> None:
        for scope in self._cache.claims.scopes(namespace, name):
            if self._claims[scope] > 1:
                self._claims[scope] -= 1
            elif self._claims.pop(scope, 0):
                self._cache.claims.release(scope, time.monotonic())

    def close(self) -> None:
        while self._claims:
            self._cache.claims.release(self._claims.popitem()[0], time.monotonic())
        self._cache.detach(self)

    def has_claim(self, scope: Scope) -> bool:
        return scope in self._claims or ALL in self._claims

    def lag(self, namespace: str, name: str = "") -> Lag | None:
        scopes = self._cache.claims.scopes(namespace, name)
        if len(scopes) == 1:
            return self._cache.lag(scopes[0], self._generation)
        return worst(self._cache.lag(scope, self._generation) for scope in scopes)

    def lags(self) -> list[Lag]:
        """The different lags of what it has claimed."""
        lags = (self._cache.lag(scope, self._generation) for scope in self._claims)
        return [lag for lag in dict.fromkeys(lags) if lag]

    def get(self, key: str) -> Object | None:
        return self._decode(self._cache.store.get(key))

    def keys(self, namespace: str) -> Iterable[str]:
        return self._cache.store.keys(namespace if self._cache.kind.namespaced else "")

    def candidates(self, namespace: str, selector: Selector) -> Iterable[str]:
        namespace = namespace if self._cache.kind.namespaced else ""
        return self._cache.store.candidates(namespace, selector)

    def changed(
        self, scope: Scope, key: str, old: bytes | None, new: bytes | None, obj: Object | None
    ) -> None:
        """`obj` is `new` decoded, with all the fields of the store."""
        if self.has_claim(scope):
            before, after = self._decode(old), obj if self._sees_all() else self._decode(new)
            try:
                # Equal dicts can differ as JSON, as `1` and `true` do.
                if self._sees_all() or canonical(before) != canonical(after):
                    self._on_change(key, before, after)
            except Exception:  # A fault in one controller must not stop the watch for the others.
                log.exception("cannot handle a change to %s %s", self._cache.kind.name, key)

    def _sees_all(self) -> bool:
        return self._has_all_fields and self._generation == self._cache.generation

    def _decode(self, data: bytes | None) -> Object | None:
        if data is None:
            return None
        obj: Object = orjson.loads(data) if self._sees_all() else decoder_of(self.fields)(data)
        return obj
