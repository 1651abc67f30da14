"""The store of one kind, the watches that fill it, and the views that controllers have of it."""

import time
from collections.abc import Callable
from typing import Protocol

import attrs

from slicekit.controller.cache.claims import ALL, MAX_NAMES, Claims, Scope
from slicekit.controller.cache.overlap import Overlap
from slicekit.controller.cache.pacing import batches
from slicekit.controller.cache.store import Store
from slicekit.controller.cache.views import Lag
from slicekit.controller.cache.watch import Cluster, Watch, severity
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


class Observer(Protocol):
    """A view, as its cache sees it."""

    fields: Fields
    on_lag: Callable[[], None]
    on_restart: Callable[[], None]

    def has_claim(self, scope: Scope) -> bool: ...

    def changed(
        self, scope: Scope, key: str, old: bytes | None, new: bytes | None, obj: Object | None
    ) -> None:
        """`obj` is `new` decoded, with all the fields of the store."""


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
        self.views: tuple[Observer, ...] = ()
        self._watches: dict[Scope, _StoreWatch] = {}
        self._planned: set[Scope] = set()
        self._overlap = Overlap()
        # When the latest new claim came. A claim over MAX_NAMES counts as failing since then.
        self._claimed_at = 0.0

    @property
    def is_unused(self) -> bool:
        return not self.views and not self._watches

    def attach(self, view: Observer) -> int:
        """Returns the generation from which the store has the view's fields."""
        if not includes(self.fields, view.fields):
            self.fields = union(self.fields, view.fields)
            self.generation += 1
            for watch in list(self._watches.values()):
                watch.informer.decode_with(self.decoder())
        self.views += (view,)
        return self.generation

    def detach(self, view: Observer) -> None:
        self.views = tuple(each for each in self.views if each is not view)

    def decoder(self) -> Decoder:
        return decoder_of(with_version(self.fields))

    def acquire(self, scope: Scope) -> None:
        if self.claims.acquire(scope):
            self._claimed_at = time.monotonic()
            if self._replan():
                self._announce_lag()

    def expire(self, now: float) -> None:
        self.claims.expire(now)
        if self._replan():
            self._announce_lag()

    def lag(self, scope: Scope, generation: int) -> Lag | None:
        own, wide = self._watches.get(scope), self._watches.get(ALL)
        if own and wide and own is not wide:
            return min(own.lag_for(generation), wide.lag_for(generation), key=severity)
        if watch := own or wide:
            return watch.lag_for(generation)
        reason = self.claims.refusal(scope)
        if not reason and scope in self.claims:
            reason = (
                f"more than {MAX_NAMES} {self.kind.resource} are read by name; "
                "declare the kind with `matching` instead of `by_name`"
            )
            # Waiting does not mend this, so it is a failure, which is reported.
            return Lag(reason, is_usable=False, failing_since=self._claimed_at)
        return Lag(reason or f"{self.kind.resource} are not watched there", is_usable=False)

    def lag_changed(self) -> None:
        self._retire()
        self._announce_lag()

    def list_started(self, scope: Scope) -> set[str]:
        """Returns the keys held."""
        self._overlap.list_started(scope, self._positions())
        if scope.name:
            return {key for key in [object_key(*scope)] if self.store.get(key)}
        return set(self.store.keys(scope.namespace))

    async def list_ended(self, writer: "_StoreWatch", gone: set[str], version: int) -> None:
        self._overlap.list_ended(writer.scope, version)
        async for keys in batches(list(gone)):
            for key in keys:
                self.write(writer, key, None, version)

    def write(self, writer: "_StoreWatch", key: str, obj: Object | None, version: int) -> None:
        """Stores or removes an object, and tells the views that it concerns."""
        if self._watches.get(writer.scope) is not writer:
            return  # It was closed while it was in the middle of a batch.
        namespace, name = split_key(key)
        other = self._watches.get(Scope(namespace) if writer.scope == ALL else ALL)
        other = None if other is writer else other
        if not self._overlap.admit(writer.scope, other.scope if other else None, key, version):
            return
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
        if retired:
            self._overlap.watches_closed(self._positions())
        if retired and self.kind.names is None and ALL not in self._watches:
            for namespace in self.store.namespaces():
                if Scope(namespace) not in self._watches:
                    self.store.drop(namespace)

    def _positions(self) -> dict[Scope, int]:
        return {scope: watch.informer.progress.version for scope, watch in self._watches.items()}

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
        self.unseen = None
        await self._cache.list_ended(self, gone, version)
        has_grown = self.generation not in (None, self._listing_generation)
        self.generation = self._listing_generation
        if has_grown:
            self.lag_changed()
