"""`mirroring`: the Endpoints object of a Service without a selector, as EndpointSlices.

Subsets are regrouped: ports share a slice when they have the same addresses, equally ready, and
each IP family has its own. A change reads the whole Endpoints object, and writes only the slices
that differ.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from slicekit.controller import (
    SERVICE,
    Controller,
    EndpointSlices,
    Item,
    Kind,
    Object,
    Owner,
    Polled,
    Template,
    endpoint,
)

ENDPOINTS = Kind("v1", "Endpoints", plural="endpoints")

_SKIP_LABEL = "endpointslice.kubernetes.io/skip-mirror"
_LEADER_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"
_NOT_COPIED = (
    "endpoints.kubernetes.io/last-change-trigger-time",
    "kubectl.kubernetes.io/last-applied-configuration",
)

_Address = tuple[str, str]
"""An IP address and the UID of its target."""
_Port = frozenset[tuple[str, object]]
"""The fields of a port. It is empty for a subset without ports."""


def mirroring(identity: str) -> Controller:
    return Controller(
        identity,
        name="mirroring",
        owner=ENDPOINTS.only("subsets"),
        when=_is_mirrored,
        template=_template,
        children=EndpointSlices(fill_items=50),
        source=Polled(_endpoints, interval=None, empty_wait=0),
        reads=[SERVICE.only("spec.selector")],
    )


def _is_mirrored(endpoints: Owner[Object]) -> bool:
    if endpoints.labels.get(_SKIP_LABEL) == "true" or _LEADER_ANNOTATION in endpoints.annotations:
        return False
    service = endpoints.get(SERVICE, endpoints.name)
    return service is not None and not service["spec"].get("selector")


def _template(endpoints: Owner[Object]) -> Template:
    annotations = {k: v for k, v in endpoints.annotations.items() if k not in _NOT_COPIED}
    return Template(labels=endpoints.labels, annotations=annotations)


async def _endpoints(endpoints: Owner[Object]) -> Iterable[Item]:
    return regroup(endpoints.object.get("subsets") or ())


def regroup(subsets: Iterable[Object]) -> Iterator[Item]:
    """As Kubernetes does: ports share a slice if they offer the same addresses, equally ready."""
    details: dict[_Address, Object] = {}
    offers: defaultdict[_Port, dict[_Address, bool]] = defaultdict(dict)
    for subset in subsets:
        offered = [offers[frozenset(port.items())] for port in subset.get("ports") or [{}]]
        for field, is_ready in (("addresses", True), ("notReadyAddresses", False)):
            for each in subset.get(field) or ():
                address = each["ip"], each.get("targetRef", {}).get("uid", "")
                details.setdefault(address, each)
                for offer in offered:
                    offer[address] = is_ready and offer.get(address, True)

    alike: defaultdict[frozenset[tuple[_Address, bool]], list[Object]] = defaultdict(list)
    for port, offer in offers.items():
        alike[frozenset(offer.items())] += [dict(port)] if port else []
    for addresses, ports in alike.items():
        for port_set in _with_distinct_names(ports):
            for address, is_ready in sorted(addresses):
                each = details[address]
                yield endpoint(
                    each["ip"],
                    ports=port_set,
                    ready=is_ready,
                    serving=None,  # Kubernetes' mirrors leave it unset.
                    hostname=each.get("hostname"),
                    node_name=each.get("nodeName"),
                    target_ref=each.get("targetRef"),
                )


def _with_distinct_names(ports: list[Object]) -> list[list[Object]]:
    """The fewest sets of the ports in which no name repeats, as a slice demands. At least one."""
    sets: defaultdict[int, list[Object]] = defaultdict(list, {0: []})
    uses: defaultdict[str, int] = defaultdict(int)
    for port in sorted(ports, key=lambda port: (port["port"], port["protocol"])):
        name = port.get("name", "")
        sets[uses[name]].append(port)
        uses[name] += 1
    return list(sets.values())
