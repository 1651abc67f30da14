"""What a controller sees of the watches. The engine depends on these protocols and no others.

A namespace of "" stands for all namespaces, and is also the namespace of cluster-scoped objects.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

import attrs

from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.fields import Encoded
from slicekit.controller.problems import Hold
from slicekit.labels import Selector

ChangeListener = Callable[[str, Object | None, Object | None], None]
"""Takes a key, the object before and the object after."""


@attrs.frozen
class Lag:
    """Why a cache may differ from the server."""

    message: str
    is_usable: bool
    """True if the cache is complete and only old, so that decisions may still be based on it.

    False before the first list has ended, and while a new leader is catching up.
    """
    failing_since: float | None = None
    """On the monotonic clock. None if nothing is wrong and the cache only needs a moment."""
    is_kind_missing: bool = False
    denied_namespace: str = ""
    """The one namespace in which the server refuses the watch, if that is the failure."""
    summary: str = ""
    """For tenants, if `message` quotes an error."""

    @property
    def hold(self) -> Hold:
        """It stops writes only if the cache is not usable. A failure is a fault either way."""
        is_fault = self.failing_since is not None
        return Hold(
            "CacheBehind", self.summary or self.message, is_fault=is_fault, detail=self.message
        )


class Subscription(Protocol):
    """One controller's claim on the watches of one kind."""

    def lag(self, namespace: str, name: str = "") -> Lag | None:
        """None if the cache of that namespace, or of that one object, is current.

        It is called for every reconcile, so it must cost no more than a few dict lookups.
        """

    def lags(self) -> Iterable[Lag]:
        """The distinct lags of everything that is claimed."""

    def close(self) -> None:
        """Ends the callbacks and gives up every claim."""


class View(Subscription, Protocol):
    """The cached objects of one kind, with the fields that the controller asked for."""

    def acquire(self, namespace: str, name: str = "") -> None:
        """Claims the objects of a namespace, or with `name` one object. Claims are counted."""

    def release(self, namespace: str, name: str = "") -> None: ...

    def get(self, key: str) -> Object | None: ...

    def keys(self, namespace: str) -> Iterable[str]:
        """Read from the store itself, not from an index."""

    def candidates(self, namespace: str, selector: Selector) -> Iterable[str]:
        """The keys of all objects that match, from an index, and perhaps of others."""


class Sink(Protocol):
    """Receives a collection, and keeps it in a form of its own."""

    def list_started(self, namespace: str) -> set[str]:
        """A list is about to start, perhaps again before it has ended. Returns the keys held."""

    def put(self, key: str, obj: Object, encoded: Encoded) -> None: ...

    def remove(self, key: str, obj: Object) -> None: ...

    def list_ended(self, namespace: str, gone: set[str]) -> None:
        """The list is complete, and did not have the keys in `gone`."""


class Caches(Protocol):
    """Where a controller gets its views. `on_lag` is called whenever some `lag` has changed."""

    def view(
        self,
        kind: Kind,
        on_change: ChangeListener,
        on_lag: Callable[[], None],
        *,
        cluster: str = "",
    ) -> View:
        """Watches nothing until it is acquired. `cluster` names a remote cluster.

        Objects that a shared store has already are not announced: the caller reads `keys`.
        """

    def watch_children(
        self, kind: Kind, selector: str, sink: Sink, on_lag: Callable[[], None]
    ) -> Subscription:
        """Sends `sink` the objects that match `selector`, in all the namespaces of the process."""
