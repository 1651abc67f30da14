"""Finding a backend's siblings: the other backends of its Service and identity.

A sibling that runs in this process makes its offers itself. Any other, such as one that has not
started yet or whose cluster is unreachable, is judged by what its slices store.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from slicekit.controller import Kind, Object, Owner
from slicekit.controller.builtin.backends.endpoints import is_serving, takes_traffic
from slicekit.controller.builtin.backends.failover import Offer
from slicekit.controller.builtin.backends.spec import Role
from slicekit.controller.builtin.backends.target_service import (
    MANAGED_BY,
    OWNER_ANNOTATION,
    SERVICES,
    SLICES,
    slices_of_service,
)

_LIST_SECONDS = 1
_FIELDS = (
    "spec.serviceName",
    "spec.controllerName",
    "spec.priority",
    "spec.probe.failOpen",
    "status.role",
    "status.activeBackends",
    "status.conditions.reason",
)


class _Listing(NamedTuple):
    made_at: float
    by_service: dict[str, set[str]]


class Directory:
    """The stored backends of the kinds that this process serves. A name is `Kind/name`."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds = {
            each.name: Kind(each.api_version, each.name, optional=True).only(*_FIELDS)
            for each in kinds
        }
        self._listings: dict[str, _Listing] = {}

    @property
    def reads(self) -> list[Kind]:
        return [SERVICES, SLICES, *self._kinds.values()]

    def get(self, backend: Owner[Any], name: str) -> Object | None:
        """The stored backend of that name, if it is `backend` or a sibling of it."""
        kind, _, name = name.partition("/")
        found = backend.get(self._kinds[kind], name)
        spec = found["spec"] if found else {}
        ours = backend.spec.service_name, backend.spec.controller_name
        return found if (spec.get("serviceName"), spec.get("controllerName")) == ours else None

    def names(self, backend: Owner[Any], own_name: str) -> set[str]:
        """Backends that start together share one listing, which would else cost their square."""
        now, service = time.monotonic(), backend.spec.service_name
        listing = self._listings.get(backend.namespace)
        if (
            listing is None
            or now > listing.made_at + _LIST_SECONDS
            # A fallback that is newer than the listing must not miss a primary that is too.
            or (backend.spec.priority and own_name not in listing.by_service.get(service, ()))
        ):
            listing = self._list(backend, now)
        return listing.by_service.get(service, set()) - {own_name}

    def _list(self, backend: Owner[Any], now: float) -> _Listing:
        by_service = defaultdict(set)
        for kind in self._kinds.values():
            for each in backend.list(kind):
                name = f"{kind.name}/{each['metadata']['name']}"
                by_service[each["spec"]["serviceName"]].add(name)
        self._listings = {
            namespace: each
            for namespace, each in self._listings.items()
            if now <= each.made_at + _LIST_SECONDS
        }
        self._listings[backend.namespace] = listing = _Listing(now, by_service)
        return listing

    def stored_endpoints(
        self, backend: Owner[Any], names: Collection[str], family: str
    ) -> Iterator[Object]:
        owners = {
            f"{self._kinds[kind].resource}/{name}"
            for kind, _, name in (each.partition("/") for each in names)
        }
        for each in slices_of_service(backend, {MANAGED_BY: backend.spec.controller_name}):
            owner = each["metadata"].get("annotations", {}).get(OWNER_ANNOTATION)
            if owner in owners and each["addressType"] == family:
                yield from each.get("endpoints") or ()


def stored_offer(sibling: Object, endpoints: Collection[Object]) -> Offer:
    spec = sibling["spec"]
    return Offer(
        priority=spec.get("priority", 0),
        has_healthy=any(map(takes_traffic, endpoints)),
        is_presumed=spec.get("probe", {}).get("failOpen", False),
        has_draining=any(map(is_serving, endpoints)),
    )


def may_hide_health(sibling: Object) -> bool:
    """Whether it may have healthy addresses that its slices do not show."""
    status = sibling.get("status", {})
    # One that lacked the Service is starting too, now that the Service is there.
    reasons = (each.get("reason", "") for each in status.get("conditions") or ())
    was_waiting = any(each.startswith("Service") for each in reasons)
    return was_waiting or status.get("role") in (None, Role.STANDBY.value)
