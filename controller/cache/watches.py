"""All the watches of a process. Its controllers get their views here."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType

from slicekit.controller.cache.misspellings import warn_of_unknown_fields
from slicekit.controller.cache.shared import SharedCache, SharedView
from slicekit.controller.cache.views import ChangeListener, Sink
from slicekit.controller.cache.watch import ChildWatch, Cluster, Watch
from slicekit.controller.errors import SlicekitError, first_leaf
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.fields import Fields, fields_of, includes, union

_TICK_SECONDS = 1
_SAMPLE_SIZE = 20
# The schemas are large, and the first writes that follow a list matter more.
_FIELDS_SECONDS = 2


class Watches:
    """Implements `Caches`. Views may be opened and acquired before it runs, and while it does."""

    def __init__(
        self,
        client: Client,
        namespaces: Sequence[str],
        remotes: Mapping[str, Client] = MappingProxyType({}),
        kinds: Iterable[Kind] = (),
    ) -> None:
        """The views of `kinds` will share stores, each with the fields that any of them needs."""
        self._fields: dict[Hashable, Fields] = {}
        for kind in kinds:
            known = self._fields.get(_sharing_key(kind), frozenset())
            self._fields[_sharing_key(kind)] = union(known, fields_of(kind))
        self._clusters = {name: Cluster(name, remote, ()) for name, remote in remotes.items()}
        self._clusters[""] = Cluster("", client, namespaces)
        self._caches: dict[Hashable, SharedCache] = {}
        self._unchecked: list[tuple[Kind, SharedCache, SharedView]] = []
        self._checking = asyncio.Lock()

    def view(
        self,
        kind: Kind,
        on_change: ChangeListener,
        on_lag: Callable[[], None],
        *,
        cluster: str = "",
        on_restart: Callable[[], None] = lambda: None,
    ) -> SharedView:
        if cluster not in self._clusters:
            raise SlicekitError(f"there is no cluster {cluster}; run with --remote {cluster}=FILE")
        fields = self._fields.get(_sharing_key(kind), frozenset())
        if not includes(fields, fields_of(kind)):
            fields = fields_of(kind)
        key = cluster, _sharing_key(kind), fields
        if key not in self._caches:
            self._caches[key] = SharedCache(self._clusters[cluster], kind, fields)
        view = SharedView(self._caches[key], kind, on_change, on_lag, on_restart)
        if kind.fields:
            self._unchecked.append((kind, self._caches[key], view))
        return view

    def watch_children(
        self,
        kind: Kind,
        selector: str,
        sink: Sink,
        on_lag: Callable[[], None],
        *,
        on_restart: Callable[[], None] = lambda: None,
    ) -> ChildWatch:
        return ChildWatch(self._clusters[""], kind, selector, sink, on_lag, on_restart)

    def catch_up(self) -> None:
        """Makes each cache unusable until it has reached a version read after this call."""
        for watch in self._watches():
            watch.informer.catch_up()
            watch.progressed()

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError for a kind that is declared wrongly."""
        try:
            async with asyncio.TaskGroup() as tasks:
                try:
                    for cluster in self._clusters.values():
                        cluster.start(tasks.create_task)
                    tasks.create_task(self._keep_checking_fields())
                    while True:
                        await asyncio.sleep(_TICK_SECONDS)
                        self._tick()
                finally:
                    for cluster in self._clusters.values():
                        cluster.stop()
        except BaseExceptionGroup as group:
            raise first_leaf(group) from None

    def _tick(self) -> None:
        now = time.monotonic()
        for cluster in self._clusters.values():
            cluster.liveness.check_silence(now)
        for key, cache in list(self._caches.items()):
            cache.tick(now)
            if cache.is_unused:
                del self._caches[key]

    async def _keep_checking_fields(self) -> None:
        while True:
            await asyncio.sleep(_FIELDS_SECONDS)
            await self.check_fields()

    async def check_fields(self) -> None:
        """Warns of misspelt paths. Those of each view are checked once, when it has objects."""
        async with self._checking:
            checks = (warn_of_unknown_fields(*each) for each in self._take_samples().items())
            await asyncio.gather(*checks)

    def _take_samples(self) -> dict[Client, list[tuple[Kind, list[Object]]]]:
        views, self._unchecked = self._unchecked, []
        samples: dict[Client, list[tuple[Kind, list[Object]]]] = {}
        for kind, cache, view in views:
            if sample := [
                obj for key in cache.store.sample(_SAMPLE_SIZE) if (obj := view.get(key))
            ]:
                samples.setdefault(cache.cluster.client, []).append((kind, sample))
            elif view in cache.views:
                self._unchecked.append((kind, cache, view))
        return samples

    def _watches(self) -> list[Watch]:
        return [watch for cluster in self._clusters.values() for watch in cluster.watches]


def _sharing_key(kind: Kind) -> Hashable:
    """Equal for the declarations of a kind that one watch and store can serve."""
    # Whole objects are kept without this field, so they cannot serve a view that asks for it.
    needs_managers = any(
        path[:2] in (("metadata",), ("metadata", "managedFields")) for path in kind.fields or ()
    )
    selector = str(kind.selector or "")
    return (
        kind,
        kind.plural,
        kind.namespaced,
        kind.optional,
        selector,
        kind.names is None,
        needs_managers,
    )
