"""The least that controllers must be allowed to do, derived from what they declare."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from slicekit.controller.api.controller import Controller, watched_kinds
from slicekit.controller.builtin.backends.probes.secrets import SECRETS
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine.events import EVENT
from slicekit.controller.kinds import CONFIG_MAP, ENDPOINT_SLICE, SECRET, Kind, Object
from slicekit.controller.kube.lease import LEASE
from slicekit.controller.planning.objects import Objects

Scope = Literal["cluster", "watched", "default", "home"]
"""Where a right is needed: on a cluster-scoped kind, in each namespace that is watched, in the
namespace `default`, or in the namespace of the Pods."""

VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "use")


class Right(NamedTuple):
    scope: Scope
    group: str
    resource: str
    verb: str
    name: str = ""
    """Of the one object that it covers. Empty for all."""


OPENSHIFT_RIGHT = Right("watched", ENDPOINT_SLICE.group, "endpointslices/restricted", "create")
"""Without it, OpenShift refuses endpoints in the cluster's own Pod and Service networks."""


def rights_of(controller: Controller) -> Iterator[Right]:
    owner = kind_of(controller.owner)
    for kind in watched_kinds(controller):
        if kind is not SECRETS:  # A probe's Secret is granted by its own namespace, by name.
            yield from reading(kind)
    # An owner is read when a child vanishes, and a child when a write's outcome is unknown.
    yield from _on(owner, "get")
    for shape in controller.shapes:
        change = "patch" if isinstance(shape, Objects) else "update"
        yield from _on(shape.kind, "get", "create", change, "delete")
        if isinstance(shape, Objects) and shape.kind not in (CONFIG_MAP, SECRET):
            yield from _on(shape.kind, "patch", subresource="/status")
    # Never exercised, but OwnerReferencesPermissionEnforcement asks it for `blockOwnerDeletion`.
    yield from _on(owner, "update", subresource="/finalizers")
    if controller.finalize:
        yield from _on(owner, "patch")
    if not isinstance(controller.owner, Kind):
        yield from _on(owner, "patch", subresource="/status")
    yield Right("watched" if owner.namespaced else "default", EVENT.group, EVENT.plural, "create")
    # RBAC cannot see the name in the body of a create.
    yield Right("home", LEASE.group, LEASE.plural, "create")
    for verb in ("get", "update"):
        yield Right("home", LEASE.group, LEASE.plural, verb, controller.identity)


def reading(kind: Kind) -> Iterator[Right]:
    """RBAC can confine a watch to some names, but not to a label selector."""
    for right in _on(kind, "list", "watch"):
        yield from (right._replace(name=name) for name in kind.names or [""])


def _on(kind: Kind, *verbs: str, subresource: str = "") -> Iterator[Right]:
    scope: Scope = "watched" if kind.namespaced else "cluster"
    return (Right(scope, kind.group, kind.plural + subresource, verb) for verb in verbs)


def by_namespace(
    rights: Iterable[Right], *, watched: Sequence[str], home: str
) -> dict[str, list[Right]]:
    """The rights to grant in each namespace. Those under "" hold in the whole cluster."""
    places = {"cluster": [""], "watched": watched or [""], "default": ["default"], "home": [home]}
    placed = defaultdict(list)
    for right in rights:
        for namespace in places[right.scope]:
            placed[namespace].append(right)
    return dict(sorted(placed.items()))


def rules(rights: Iterable[Right]) -> list[Object]:
    """The `rules` of a Role, one for each resource."""
    verbs = defaultdict(set)
    for right in rights:
        verbs[right.group, right.resource, right.name].add(right.verb)
    return [
        {
            "apiGroups": [group],
            "resources": [resource],
            **({"resourceNames": [name]} if name else {}),
            "verbs": sorted(allowed, key=VERBS.index),
        }
        for (group, resource, name), allowed in sorted(verbs.items())
    ]
