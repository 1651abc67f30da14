"""One informer, as the caches see it: where its objects go, and its state as a `Lag`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import attrs

from slicekit.controller.cache.claims import Scope
from slicekit.controller.cache.outages import Outages
from slicekit.controller.cache.views import Lag
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.collection import Collection
from slicekit.controller.kube.fields import Decoder, Encoded
from slicekit.controller.kube.informer import Informer, Spawn
from slicekit.controller.kube.progress import Step


class Cluster:
    """The watches that are open on one cluster. They may be opened before it is started."""

    def __init__(self, name: str, client: Client, namespaces: Sequence[str]) -> None:
        self.name = name
        self.client = client
        self.namespaces = namespaces
        self.outages = Outages(name)
        self.watches: set[Watch] = set()
        self._spawn: Spawn | None = None

    def start(self, spawn: Spawn) -> None:
        self._spawn = spawn
        for watch in self.watches:
            watch.informer.start(spawn)

    def stop(self) -> None:
        self._spawn = None
        for watch in self.watches:
            watch.informer.stop()

    def open(self, watch: "Watch") -> None:
        self.watches.add(watch)
        if self._spawn:
            watch.informer.start(self._spawn)

    def close(self, watch: "Watch") -> None:
        self.watches.discard(watch)
        watch.informer.stop()
        self.outages.ended(watch, has_recovered=False)


class Watch(ABC):
    """A subclass says where the objects go. See `Receiver` for the methods that it must have."""

    def __init__(
        self, cluster: Cluster, kind: Kind, scope: Scope, selector: str, decode: Decoder
    ) -> None:
        self.scope = scope
        collection = Collection(cluster.client, kind, scope.namespace, scope.name, selector)
        self.informer = Informer(collection, decode, self, is_remote=bool(cluster.name))
        self._cluster = cluster
        self._subject = (
            f"{collection} of cluster {cluster.name}" if cluster.name else f"{collection}"
        )
        self.listing = Lag(f"listing {self._subject}", is_usable=False)
        self.lag: Lag | None = self.listing

    def check_silence(self) -> None:
        self.informer.progress.check_silence(time.monotonic())
        self.progressed()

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
            return Lag(f"{self._subject}: {failure.message}", is_usable, failure.since)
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
    def put(self, key: str, obj: Object, encoded: Encoded, version: int) -> None: ...

    @abstractmethod
    def remove(self, key: str, obj: Object, version: int) -> None: ...

    @abstractmethod
    async def list_ended(self, gone: set[str], version: int) -> None: ...


def severity(lag: Lag | None) -> tuple[bool, ...]:
    """Sorts lags from none to the worst."""
    if lag is None:
        return ()
    return not lag.is_usable, lag.is_kind_missing, lag.failing_since is not None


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
