"""The watches of one cluster: where each sends its objects, and its state as a `Lag`."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

import attrs

from slicekit.controller.cache.plan import Scope, WatchPlan
from slicekit.controller.cache.views import Lag, Sink
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.collection import Collection
from slicekit.controller.kube.errors import status_words
from slicekit.controller.kube.fields import Decoder, Encoded, decoder
from slicekit.controller.kube.informer import Informer, Spawn
from slicekit.controller.kube.liveness import Liveness
from slicekit.controller.kube.progress import Failure, Step

log = logging.getLogger("slicekit")


class Cluster:
    """The watches that are open on one cluster. They may be opened before it is started."""

    def __init__(self, name: str, client: Client, namespaces: Sequence[str]) -> None:
        self.name = name
        self.client = client
        self.namespaces = namespaces
        self.outages = _Outages(name)
        self.liveness = Liveness()
        self.watches: set[Watch] = set()
        self.spawn: Spawn | None = None
        """Starts a task, while the cluster is started."""

    def start(self, spawn: Spawn) -> None:
        self.spawn = spawn
        spawn(self.liveness.run())
        for informer in self.liveness.informers:
            informer.start(spawn)

    def stop(self) -> None:
        self.spawn = None
        for informer in self.liveness.informers:
            informer.stop()

    def open(self, watch: "Watch") -> None:
        self.watches.add(watch)
        self.liveness.informers[watch.informer] = None
        if self.spawn:
            watch.informer.start(self.spawn)

    def close(self, watch: "Watch") -> None:
        self.watches.discard(watch)
        self.liveness.informers.pop(watch.informer, None)
        watch.informer.stop()
        self.outages.ended(watch, has_recovered=False)


class _Outages:
    """Logs the failures of watches: a line when a cause begins, and one at its end."""

    def __init__(self, cluster: str) -> None:
        self._prefix = f"cluster {cluster}: " if cluster else ""
        self._affected: dict[str, set[object]] = {}  # The watches, by what they cannot read.
        self._causes: dict[object, set[str]] = {}

    def failing(self, watch: object, kind: Kind, failure: Failure) -> None:
        is_about_kind = failure.status in (400, 403, 404, 410)
        cause = kind.resource if is_about_kind else "the API server"
        if cause not in self._affected:
            extra = {"reason": "WatchFailed"}
            log.warning("%s%s; retrying", self._prefix, failure.message, extra=extra)
        self._affected.setdefault(cause, set()).add(watch)
        self._causes.setdefault(watch, set()).add(cause)

    def ended(self, watch: object, *, has_recovered: bool) -> None:
        for cause in self._causes.pop(watch, ()):
            self._affected[cause].remove(watch)
            if not self._affected[cause]:
                del self._affected[cause]
                if has_recovered:
                    log.info("%s%s can be read again", self._prefix, cause)


class Watch(ABC):
    """A subclass says where the objects go. See `Receiver` for the methods that it must have."""

    def __init__(
        self, cluster: Cluster, kind: Kind, scope: Scope, selector: str, decode: Decoder
    ) -> None:
        self.scope = scope
        collection = Collection(cluster.client, kind, scope.namespace, scope.name, selector)
        self.informer = Informer(
            collection, decode, self, cluster.liveness.server, is_remote=bool(cluster.name)
        )
        self._cluster = cluster
        self._subject = (
            f"{collection} of cluster {cluster.name}" if cluster.name else f"{collection}"
        )
        self.listing = Lag(f"listing {self._subject}", is_usable=False)
        self.lag: Lag | None = self.listing

    def progressed(self) -> None:
        lag = self._current_lag()
        if lag != self.lag and self in self._cluster.watches:
            self.lag = lag
            if failure := self.informer.progress.failure:
                failure = failure._replace(message=lag.message) if lag else failure
                self._cluster.outages.failing(self, self.informer.collection.kind, failure)
            else:
                self._cluster.outages.ended(self, has_recovered=not (lag and lag.is_kind_missing))
            self.lag_changed()

    def _current_lag(self) -> Lag | None:
        progress, kind = self.informer.progress, self.informer.collection.kind
        is_missing = progress.missing_since is not None
        is_complete = kind.optional if is_missing else progress.has_listed
        is_usable = is_complete and not progress.is_behind
        if failure := progress.failure:
            message = f"{self._subject}: {failure.message}"
            denied = self.scope.namespace if failure.status == 403 else ""
            summary = f"{self._subject} cannot be read: {status_words(failure.status)}"
            return Lag(message, is_usable, failure.since, denied_namespace=denied, summary=summary)
        if is_missing and not kind.optional:
            where = f" by cluster {self._cluster.name}" if self._cluster.name else ""
            message = f"{kind.resource} is not served as {kind.api_version}{where}"
            return Lag(message, False, progress.missing_since, is_kind_missing=True)
        if not is_complete:
            return self.listing
        if progress.is_behind:
            return Lag(f"catching up on {self._subject}", is_usable=False)
        if progress.step is Step.LIST:
            return attrs.evolve(self.listing, is_usable=True)
        return None

    @abstractmethod
    def lag_changed(self) -> None: ...

    @abstractmethod
    def restarted(self) -> None: ...

    @abstractmethod
    def list_started(self) -> set[str]: ...

    @abstractmethod
    def put(self, key: str, obj: Object, encoded: Encoded) -> None: ...

    @abstractmethod
    def remove(self, key: str, obj: Object) -> None: ...

    @abstractmethod
    async def list_ended(self, gone: set[str]) -> None: ...


class ChildWatch:
    """A `Subscription` to a kind in all the namespaces of the process.

    Its objects go to a sink of one controller, and not to a shared store.
    """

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
        self._plan = WatchPlan(kind, cluster.namespaces)
        self._watches = {
            scope.namespace: _SinkWatch(self, cluster, kind, scope, selector)
            for scope in self._plan.scopes("", "")
        }
        for watch in self._watches.values():
            cluster.open(watch)

    def lag(self, namespace: str, name: str = "") -> Lag | None:
        if watch := self._watches.get(namespace) or self._watches.get(""):
            return watch.lag
        if not namespace:
            return worst(watch.lag for watch in self._watches.values())
        return Lag(self._plan.refusal(Scope(namespace)) or "", is_usable=False)

    def lags(self) -> list[Lag]:
        """Of each of its watches that has one."""
        return [watch.lag for watch in self._watches.values() if watch.lag]

    def close(self) -> None:
        for watch in self._watches.values():
            self._cluster.close(watch)


class _SinkWatch(Watch):
    def __init__(
        self, subscription: ChildWatch, cluster: Cluster, kind: Kind, scope: Scope, selector: str
    ):
        super().__init__(cluster, kind, scope, selector, decoder(kind))
        self._subscription = subscription

    def lag_changed(self) -> None:
        self._subscription.on_lag()

    def restarted(self) -> None:
        self._subscription.on_restart()

    def list_started(self) -> set[str]:
        return self._subscription.sink.list_started(self.scope.namespace)

    def put(self, key: str, obj: Object, encoded: Encoded) -> None:
        self._subscription.sink.put(key, obj, encoded)

    def remove(self, key: str, obj: Object) -> None:
        self._subscription.sink.remove(key, obj)

    async def list_ended(self, gone: set[str]) -> None:
        self._subscription.sink.list_ended(self.scope.namespace, gone)


def worst(lags: Iterable[Lag | None]) -> Lag | None:
    """Unusable if any is, and failing since the first of them began to."""
    present = [lag for lag in lags if lag]
    if len(present) < 2:
        return present[0] if present else None
    failing = [lag for lag in present if lag.failing_since is not None]
    first = min(failing, key=lambda lag: lag.failing_since or 0) if failing else present[0]
    return attrs.evolve(
        first,
        is_usable=all(lag.is_usable for lag in present),
        is_kind_missing=any(lag.is_kind_missing for lag in present),
    )
