"""Which owners select which members."""

from collections.abc import Callable, Iterable

from slicekit.controller.api.sources import Members, Selection
from slicekit.controller.cache.matching import SelectorIndex
from slicekit.controller.cache.views import Caches, Lag
from slicekit.controller.kinds import Object, split_key
from slicekit.labels import Selector


class Subscriber:
    __slots__ = ()

    def member_changed(self, key: str, before: Object | None = None) -> None:
        """`before` is empty for a new member, and None if the member itself is gone or the same."""
        raise NotImplementedError


class Membership:
    """A controller's possible members in one cluster. Only selected namespaces are watched."""

    def __init__(
        self, source: Members, caches: Caches, cluster: str, on_lag: Callable[[], None]
    ) -> None:
        self.source = source
        self._on_lag = on_lag
        self._lags: dict[str | None, Lag | None] = {}  # Every reconcile asks several times.
        self.view = caches.view(source.kind, self._changed, self._lag_changed, cluster=cluster)
        # Asking once now has the labels indexed as the objects arrive, not all at once later.
        self.view.candidates("", Selector())
        self._subscribers: SelectorIndex[Subscriber] = SelectorIndex()

    def subscribe(self, subscriber: Subscriber, selection: Selection) -> None:
        self.view.acquire(selection.namespace or "")
        self._lags.clear()
        self._subscribers.add(subscriber, selection.namespace or "", selection.selector)

    def unsubscribe(self, subscriber: Subscriber, selection: Selection) -> None:
        self._subscribers.remove(subscriber, selection.namespace or "", selection.selector)
        self.view.release(selection.namespace or "")
        self._lags.clear()

    def lag(self, selection: Selection) -> Lag | None:
        if selection.namespace not in self._lags:
            self._lags[selection.namespace] = self.view.lag(selection.namespace or "")
        return self._lags[selection.namespace]

    def candidates(self, selection: Selection) -> Iterable[str]:
        return self.view.candidates(selection.namespace or "", selection.selector)

    def selected(self, key: str, selection: Selection) -> Object | None:
        """The member, if it exists and the selection has it."""
        if selection.namespace and split_key(key)[0] != selection.namespace:
            return None
        member = self.view.get(key)
        return member if member and selection.selector.matches(_labels(member)) else None

    def _lag_changed(self) -> None:
        self._lags.clear()
        self._on_lag()

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        namespace = split_key(key)[0]
        if old and (not new or _labels(old) != _labels(new)):
            for subscriber in self._subscribers.matching(namespace, _labels(old)):
                subscriber.member_changed(key)
        for subscriber in self._subscribers.matching(namespace, _labels(new)) if new else ():
            subscriber.member_changed(key, before=old or {})


def _labels(member: Object) -> dict[str, str]:
    return member["metadata"].get("labels") or {}
