"""One controller's views of the caches."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import attrs

from slicekit.controller.api.controller import Controller, owner_kind
from slicekit.controller.api.owner import NotReady
from slicekit.controller.api.sources import Members
from slicekit.controller.cache.lookups import Lookups
from slicekit.controller.cache.views import Caches, ChangeListener, Lag, Subscription, View
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine.node import NodeView
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.fields import decoder
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.planning.shapes import Shape
from slicekit.controller.sources.members import Membership
from slicekit.controller.writing.child_cache import ChildCache
from slicekit.controller.writing.marks import Marks
from slicekit.labels import Identity
from slicekit.labels.syntax import dns_label_problem

_LISTING = Lag("the children are being listed", is_usable=False)


class ControllerCaches:
    """Owners, children and cluster-scoped `reads` are watched from the start.

    Other `reads` are watched in each namespace that has an owner. Members, objects that are read by
    name, and whatever is further away are watched where some function has asked for them.
    """

    def __init__(
        self,
        controller: Controller,
        settings: Settings,
        encoder: Encoder,
        caches: Caches,
        *,
        controllers: Sequence[Controller],
        on_owner: ChangeListener,
        on_child: Callable[[int, str, str, bool], None],
        on_lag: Callable[[], None],
    ) -> None:
        """`controllers` are all those of the process.

        `on_child` takes the position of a shape, then the arguments of a ChildListener.
        """
        self._controller = controller
        self._settings = settings
        self._caches = caches
        self._on_lag = on_lag
        self._lags: dict[str, tuple[Lag, ...]] = {}
        self.owner_kind = _owner_kind(controller, settings)
        owners = caches.view(self.owner_kind, on_owner, self._lag_changed)
        self.owners: View = NodeView(owners, settings.node) if settings.node else owners
        self.owners.acquire("")
        self.children: list[ChildCache] = []
        self._child_watches: list[Subscription] = []
        for codec in encoder.codecs:
            others = _other_shapes(controller, codec.shape, controllers)
            identity = Identity(controller.identity)
            marks = Marks(
                identity, self.owner_kind, codec, settings.label_prefix, others, settings.node
            )
            cache = ChildCache(marks, partial(on_child, codec.position), self._lag_changed)
            self.children.append(cache)
            self._child_watches.append(
                caches.watch_children(cache.kind, marks.selector, cache, self._lag_changed)
            )
        self._memberships: dict[tuple[int, str], Membership] = {}
        self._lookups: dict[tuple[Kind, str], Lookups] = {}
        self._nearby = [self.lookups(kind, "") for kind in controller.reads if kind.names is None]
        self._owners_in: Counter[str] = Counter()
        for lookups in self._nearby:
            if not lookups.kind.namespaced:
                lookups.view.acquire("")

    def owner_added(self, namespace: str) -> None:
        self._owners_in[namespace] += 1
        if self._owners_in[namespace] == 1:
            self._lags.clear()
            for view in self._views_in(namespace):
                view.acquire(namespace)

    def owner_removed(self, namespace: str) -> None:
        self._owners_in[namespace] -= 1
        if not self._owners_in[namespace]:
            del self._owners_in[namespace]
            for view in self._views_in(namespace):
                view.release(namespace)

    def membership(self, source: Members[Any], cluster: str) -> Membership:
        if (key := (id(source), cluster)) not in self._memberships:
            self._memberships[key] = Membership(
                source, self._caches, cluster, self._lag_changed, partial(self._is_lagging, cluster)
            )
        return self._memberships[key]

    def lookups(self, kind: Kind, cluster: str) -> Lookups:
        if found := self._lookups.get((kind, cluster)):
            return found
        reads = self._controller.reads
        if kind not in reads:
            raise LookupError(f"add {kind.name} to the controller's `reads` to look it up")
        made = Lookups(reads[reads.index(kind)], self._caches, cluster, self._lag_changed)
        self._lookups[kind, cluster] = made
        return made

    def check_reach(self, kind: Kind, namespace: str, cluster: str, owner_namespace: str) -> None:
        """Raises NotReady unless an owner may use the objects there, and they can be known."""
        watched = self._settings.namespaces
        if kind.namespaced and namespace not in ("", owner_namespace):
            problem = (
                dns_label_problem(namespace) if isinstance(namespace, str) else "it is no text"
            )
            if problem:
                raise NotReady("BadNamespace", f"{namespace!r} cannot be a namespace: {problem}")
        if cluster:
            users = self._settings.remotes.get(cluster)
            if users is None or (users and owner_namespace not in users):
                raise NotReady(
                    "ClusterNotAvailable",
                    f"the controller has no remote cluster {cluster!r} that this namespace may use",
                    # A remote that is not named may only have been forgotten.
                    withdraw=users is not None,
                    despite_pause=True,
                )
        elif kind.namespaced and watched and namespace not in watched:
            raise NotReady(
                "NamespaceNotWatched",
                f"namespace {namespace} is not watched; run with --namespace {namespace}"
                if namespace
                else f"it needs the {kind.plural} of all namespaces; run without --namespace",
            )

    def lags_for(self, namespace: str) -> tuple[Lag, ...]:
        """Of the caches that every owner in `namespace` depends on."""
        if namespace not in self._lags:
            self._lags[namespace] = tuple(filter(None, self._find_lags(namespace)))
        return self._lags[namespace]

    def lags(self, *, with_optional: bool = False) -> Iterator[tuple[Kind, Lag]]:
        """`with_optional` adds remote clusters and objects read by name, which few owners need."""
        for kind, subscription, is_optional in self._subscriptions():
            if with_optional or not is_optional:
                yield from ((kind, lag) for lag in subscription.lags())

    def without_volatile_fields(self, owner: Object | None) -> Object | None:
        """An owner without the parts that change when nothing is asked of us."""
        if owner is None:
            return None
        metadata = {k: v for k, v in owner["metadata"].items() if k != "resourceVersion"}
        has_status = not isinstance(self._controller.owner, Kind)
        rest = {k: v for k, v in owner.items() if k != "status" or not has_status}
        return {**rest, "metadata": metadata}

    def is_cached_owner(self, key: str, encoded: bytes) -> bool:
        """Whether an owner that has just been read is the one in the cache."""
        owners = decoder(self.owner_kind)(encoded), self.owners.get(key)
        live, cached = map(self.without_volatile_fields, owners)
        # Only the metadata is compared: a Service's spec can differ between a GET and a watch.
        return live is not None and cached is not None and live["metadata"] == cached["metadata"]

    def close(self) -> None:
        for _, subscription, _ in self._subscriptions():
            subscription.close()

    def _subscriptions(self) -> list[tuple[Kind, Subscription, bool]]:
        children = zip(self.children, self._child_watches, strict=True)
        return [
            (self.owner_kind, self.owners, False),
            *((cache.kind, watch, False) for cache, watch in children),
            *((m.source.kind, m.view, bool(key[1])) for key, m in self._memberships.items()),
            *(
                (each.kind, each.view, not each.is_watched_in_advance)
                for each in self._lookups.values()
            ),
        ]

    def _is_lagging(self, cluster: str, namespace: str) -> bool:
        """Whether a complete cache of lookups in that cluster is being listed again, or fails."""
        views = (each for (_, where), each in self._lookups.items() if where == cluster)
        lags = (each.view.lag(namespace if each.kind.namespaced else "") for each in views)
        return any(lag and lag.is_usable for lag in lags)

    def _views_in(self, namespace: str) -> list[View]:
        return [each.view for each in self._nearby if namespace and each.kind.namespaced]

    def _find_lags(self, namespace: str) -> Iterator[Lag | None]:
        yield self.owners.lag(namespace)
        # A cluster-scoped owner may have children in every namespace.
        for cache, watch in zip(self.children, self._child_watches, strict=True):
            lag = watch.lag(namespace)
            is_listing = cache.is_listing(namespace) and (not lag or lag.is_usable)
            yield attrs.evolve(lag or _LISTING, is_usable=False) if is_listing else lag
        for lookups in self._nearby:
            if namespace or not lookups.kind.namespaced:
                yield lookups.view.lag(namespace if lookups.kind.namespaced else "")

    def _lag_changed(self) -> None:
        self._lags.clear()
        self._on_lag()


def viewed_kinds(controller: Controller, settings: Settings) -> list[Kind]:
    """The kinds that its caches take views of, each with its fields."""
    return [_owner_kind(controller, settings), *controller.member_kinds, *controller.reads]


def _other_shapes(
    controller: Controller, shape: Shape, controllers: Sequence[Controller]
) -> frozenset[str] | None:
    """The names of the shapes whose children differ from this one's only by that name.

    None unless this is the one that takes the children of names that are no longer declared. That
    is the one without a name, or else the first.
    """
    names = [
        each.name
        for other in controllers
        if (other.identity, kind_of(other.owner))
        == (controller.identity, kind_of(controller.owner))
        for each in other.shapes
        if (each.kind, each.label_domain) == (shape.kind, shape.label_domain)
    ]
    if shape.name != (None if None in names else names[0]):
        return None
    return frozenset(name for name in names if name and name != shape.name)


def _owner_kind(controller: Controller, settings: Settings) -> Kind:
    """With the fields that the engine needs."""
    kind = owner_kind(controller)
    if settings.node:
        kind = kind.by_name(settings.node)
    if kind.fields is None:
        return kind
    fields = ("annotations", "creationTimestamp", "finalizers")
    return kind.only(*kind.fields, *(("metadata", field) for field in fields))
