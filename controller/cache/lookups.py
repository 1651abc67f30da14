"""The objects that a controller's functions look up, and which calls depend on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import attrs

from slicekit.controller.cache.dependencies import Call, NotCached, Observation, Topics
from slicekit.controller.cache.matching import SelectorIndex
from slicekit.controller.cache.views import Caches, Lag, View
from slicekit.controller.kinds import Kind, Object, field_at, split_key
from slicekit.labels import Selector

_Query = tuple[str, Selector]
_Claim = tuple[View, str, str]
"""A view, a namespace, and the name of one object or else nothing."""


class _FieldIndex:
    """The objects of one namespace, by the text at one path."""

    def __init__(self, path: str, view: View, namespace: str) -> None:
        self.values = Topics()
        self._path = path
        self._keys: dict[str, set[str]] = {}
        for key in view.keys(namespace):
            self.change(key, None, view.get(key))

    def keys(self, value: str) -> Iterable[str]:
        return self._keys.get(value, ())

    def change(self, key: str, old: Object | None, new: Object | None) -> None:
        before, after = field_at(old, self._path), field_at(new, self._path)
        if isinstance(before, str) and before in self._keys:
            self._keys[before].discard(key)
            if not self._keys[before]:
                del self._keys[before]
        if isinstance(after, str):
            self._keys.setdefault(after, set()).add(key)
        self.values.invalidate(*{each for each in (before, after) if isinstance(each, str)})


class Lookups:
    """One kind of a controller's `reads`, in one cluster."""

    def __init__(self, kind: Kind, caches: Caches, cluster: str, on_lag: Callable[[], None]):
        self.kind = kind
        self.is_watched_in_advance = kind.names is None and not cluster
        """Whether it is watched, in each owner's own namespace, before any function asks."""
        self.view = caches.view(kind, self._changed, on_lag, cluster=cluster)
        self._keys = Topics()
        self._queries = Topics(self._query_dropped)
        self._selectors: SelectorIndex[_Query] = SelectorIndex()
        # By namespace and path. An index lasts as long as some call has used it.
        self._indexes: dict[str, dict[str, _FieldIndex]] = {}
        self._index_users = Topics(self._index_dropped)

    def get(self, key: str, call: Call | None) -> Object | None:
        if call:
            self._keys.record(key, call)
        return self.view.get(key)

    def list(self, namespace: str, selector: Selector, call: Call | None) -> Sequence[Object]:
        if call:
            if (namespace, selector) not in self._queries:
                self._selectors.add((namespace, selector), namespace, selector)
            self._queries.record((namespace, selector), call)
        is_narrow = selector.requirements
        keys = self.view.candidates(namespace, selector) if is_narrow else self.view.keys(namespace)
        return self._matching(keys, selector)

    def list_where(
        self, namespace: str, selector: Selector, path: str, value: str, call: Call | None
    ) -> Sequence[Object]:
        index = self._indexes.get(namespace, {}).get(path)
        index = index or _FieldIndex(path, self.view, namespace)
        if call:
            self._indexes.setdefault(namespace, {})[path] = index
            index.values.record(value, call)
            self._index_users.record((namespace, path), call)
        return self._matching(index.keys(value), selector)

    def _matching(self, keys: Iterable[str], selector: Selector) -> Sequence[Object]:
        found = filter(None, map(self.view.get, sorted(keys)))
        return [obj for obj in found if selector.matches(obj["metadata"].get("labels") or {})]

    def _index_dropped(self, key: object) -> None:
        namespace, path = cast(tuple[str, str], key)
        del self._indexes[namespace][path]
        if not self._indexes[namespace]:
            del self._indexes[namespace]

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        self._keys.invalidate(key)
        for namespace in {"", split_key(key)[0]} if self._indexes else ():
            for index in tuple(self._indexes.get(namespace, {}).values()):
                index.change(key, old, new)
        for obj in filter(None, (old, new)):
            labels = obj["metadata"].get("labels") or {}
            self._queries.invalidate(*self._selectors.matching(split_key(key)[0], labels))

    def _query_dropped(self, query: object) -> None:
        self._selectors.remove(cast(_Query, query), *cast(_Query, query))


@attrs.define
class _Use:
    """Whether a claim's cache has answered a call, and whether a call waits for it now."""

    has_answered: bool = False
    is_awaited: bool = False
    is_only_observed: bool = True


class OwnerLookups:
    """The caches that one owner needs beyond those that every owner of its namespace needs.

    A claim keeps its cache watched, and lasts as long as some call that made it is not reset.
    """

    def __init__(self) -> None:
        self._calls = Topics(self._dropped)
        self._uses: dict[_Claim, _Use] = {}

    def add(self, view: View, namespace: str, name: str, call: Call) -> None:
        claim = view, namespace, name
        if claim not in self._uses:
            self._uses[claim] = _Use()
            view.acquire(namespace, name)
        self._uses[claim].is_only_observed &= isinstance(call, Observation)
        self._calls.record(claim, call)

    def require(self, view: View, namespace: str, name: str, call: Call) -> None:
        """Like `add`, but raises NotCached unless the cache is usable."""
        self.add(view, namespace, name, call)
        # A call that has been closed claims nothing.
        use, lag = self._uses.get((view, namespace, name), _Use()), view.lag(namespace, name)
        if lag and not lag.is_usable:
            use.is_awaited = True
            call.record_waiting()
            raise NotCached(lag.hold.message)
        use.has_answered = True

    def lags(self) -> Iterator[Lag]:
        for (view, namespace, name), use in self._uses.items():
            if lag := view.lag(namespace, name):
                # No item rests on a cache that has never answered. So its failure holds back only
                # the calls that wait for it.
                is_harmless = use.is_only_observed or (lag.hold.is_fault and not use.has_answered)
                yield attrs.evolve(lag, is_usable=True) if is_harmless else lag

    @property
    def has_waiting_calls(self) -> bool:
        return any(use.is_awaited for use in self._uses.values())

    def repeat_waiting_calls(self) -> None:
        for claim, use in [each for each in self._uses.items() if each[1].is_awaited]:
            lag = claim[0].lag(*claim[1:])
            if not lag or lag.is_usable:
                use.is_awaited = False
                self._calls.invalidate(claim)

    def _dropped(self, claim: object) -> None:
        view, namespace, name = cast(_Claim, claim)
        del self._uses[view, namespace, name]
        view.release(namespace, name)
