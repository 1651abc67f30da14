"""One controller's view of a store that it may share with others."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

import orjson

from slicekit.controller.cache.claims import ALL, Scope
from slicekit.controller.cache.shared import SharedCache
from slicekit.controller.cache.views import ChangeListener, Lag
from slicekit.controller.cache.watch import worst
from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.fields import (
    decoder_of,
    fields_of,
    includes,
)
from slicekit.labels import Selector

log = logging.getLogger("slicekit")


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
