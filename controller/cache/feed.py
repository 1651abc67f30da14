"""Watches whose objects go to a sink of one controller, and not to a shared store."""

from collections.abc import Callable

from slicekit.controller.cache.claims import Claims, Scope
from slicekit.controller.cache.views import Lag, Sink
from slicekit.controller.cache.watch import Cluster, Watch, worst
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.fields import Encoded, decoder


class Feed:
    """A `Subscription` to a kind in all the namespaces of the process."""

    def __init__(
        self,
        cluster: Cluster,
        kind: Kind,
        selector: str,
        sink: Sink,
        on_lag: Callable[[], None],
        on_restart: Callable[[], None],
    ) -> None:
        self.sink = sink
        self.on_lag = on_lag
        self.on_restart = on_restart
        self._cluster = cluster
        self._claims = Claims(kind, cluster.namespaces)
        self._watches = {
            scope.namespace: _FeedWatch(self, cluster, kind, scope, selector)
            for scope in self._claims.scopes("", "")
        }
        for watch in self._watches.values():
            cluster.open(watch)

    def lag(self, namespace: str, name: str = "") -> Lag | None:
        if watch := self._watches.get(namespace) or self._watches.get(""):
            return watch.lag
        if not namespace:
            return worst(watch.lag for watch in self._watches.values())
        return Lag(self._claims.refusal(Scope(namespace)) or "", is_usable=False)

    def lags(self) -> list[Lag]:
        """Of each of its watches that has one."""
        return [watch.lag for watch in self._watches.values() if watch.lag]

    def close(self) -> None:
        for watch in self._watches.values():
            self._cluster.close(watch)


class _FeedWatch(Watch):
    def __init__(self, feed: Feed, cluster: Cluster, kind: Kind, scope: Scope, selector: str):
        super().__init__(cluster, kind, scope, selector, decoder(kind))
        self._feed = feed

    def lag_changed(self) -> None:
        self._feed.on_lag()

    def restarted(self) -> None:
        self._feed.on_restart()

    def list_started(self) -> set[str]:
        return self._feed.sink.list_started(self.scope.namespace)

    def put(self, key: str, obj: Object, encoded: Encoded, version: int) -> None:
        self._feed.sink.put(key, obj, encoded)

    def remove(self, key: str, obj: Object, version: int) -> None:
        self._feed.sink.remove(key, obj)

    async def list_ended(self, gone: set[str], version: int) -> None:
        self._feed.sink.list_ended(self.scope.namespace, gone)
