"""The backends that send a Service's traffic where its old objects do.

A Service is converted whole or not at all, since part of its addresses would be an outage.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count

import attrs

from slicekit.controller.builtin.backends.allowlist import ANY_RANGE, Address, parse_address
from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.spec import EXTERNAL_BACKEND
from slicekit.controller.crd.resources import parse_spec
from slicekit.controller.kinds import Object, key_of, object_key
from slicekit.controller.migration.legacy import (
    Endpoints,
    Legacy,
    Member,
    Port,
    Service,
    ServicePort,
    Slice,
)
from slicekit.controller.writing.marks import OWNER_ANNOTATION
from slicekit.labels.identity import BUILT_IN_MANAGERS, DEFAULT_IDENTITY, SERVICE_NAME

_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
_MOST_ADDRESSES = 1000
# Kubernetes' and slicekit's own labels, and those by which a deployment tool claims an object.
_NOT_COPIED = re.compile(
    r"((service|endpoints|endpointslice|multicluster)\.)?kubernetes\.io/|slicekit\.dev/|helm\.sh/"
    r"|app\.kubernetes\.io/(instance|managed-by)$|[^/]*(argoproj|fluxcd)\.io/"
)

_Old = Endpoints | Slice
_Ports = tuple[Port, ...]


class _Impossible(Exception):
    """Says why a Service stays as it is."""


@attrs.define
class Conversion:
    """Of one Service. It has no backends if the Service is left out, and the notes say why."""

    namespace: str
    name: str
    backends: list[Object] = attrs.Factory(list)
    addresses: set[Address] = attrs.Factory(set)
    dns_name: str = ""
    """One whose addresses must be allowed too."""
    to_delete: list[str] = attrs.Factory(list)
    service_patch: Object = attrs.Factory(dict)
    notes: list[str] = attrs.Factory(list)

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


def convert(
    objects: Iterable[Legacy], identity: str, existing: Collection[Object] = ()
) -> list[Conversion]:
    """One for each Service that somebody fills by hand. `existing` are stored ExternalBackends."""
    services: dict[tuple[str, str], Service] = {}
    old = defaultdict[tuple[str, str], list[_Old]](list)
    for each in objects:
        namespace, name = each.metadata.namespace, each.metadata.name
        if isinstance(each, Service):
            services[namespace, name] = each
        elif isinstance(each, Endpoints):
            old[namespace, name].append(each)
        elif _is_hand_made(each):
            old[namespace, each.metadata.labels[SERVICE_NAME]].append(each)
    served = {object_key(b["metadata"]["namespace"], b["spec"]["serviceName"]) for b in existing}
    taken = set(map(key_of, existing))
    conversions = []
    for key in sorted((services.keys() | old.keys()) - {("default", "kubernetes")}):
        service, sources, conversion = services.get(key), old[key], Conversion(*key)
        is_alias = service is not None and service.spec.type == "ExternalName"
        if service and service.spec.selector:
            sources = [each for each in sources if isinstance(each, Slice)]
        if not (is_alias or any(next(each.members(), None) for each in sources)):
            continue
        try:
            if conversion.key in served:
                left = ", ".join(each.reference for each in sources) or "the type ExternalName"
                raise _Impossible(f"it has an ExternalBackend already, and still has {left}")
            if service and is_alias:
                specs = [_alias_spec(conversion, service)]
            else:
                specs = list(_specs(conversion, service, sources))
            conversion.backends = [_backend(conversion, each, identity, taken) for each in specs]
            conversion.to_delete = [each.reference for each in sources]
        except _Impossible as reason:
            conversion = Conversion(*key, notes=[str(reason)])
        conversions.append(conversion)
    return conversions


def _is_hand_made(slice_: Slice) -> bool:
    labels = slice_.metadata.labels
    is_ours = OWNER_ANNOTATION in slice_.metadata.annotations
    return (
        SERVICE_NAME in labels and labels.get(_MANAGED_BY) not in BUILT_IN_MANAGERS and not is_ours
    )


def _backend(conversion: Conversion, spec: Object, identity: str, taken: set[str]) -> Object:
    names = (conversion.name if n == 1 else f"{conversion.name}-{n}" for n in count(1))
    name = next(each for each in names if object_key(conversion.namespace, each) not in taken)
    taken.add(object_key(conversion.namespace, name))
    controller = None if identity == DEFAULT_IDENTITY else identity
    backend = {
        "apiVersion": EXTERNAL_BACKEND.api_version,
        "kind": EXTERNAL_BACKEND.name,
        "metadata": _given(name=name, namespace=conversion.namespace),
        "spec": _given(serviceName=conversion.name, controllerName=controller, **spec),
    }
    try:
        parse_spec(ExternalBackend, backend)
    except ValueError as error:
        raise _Impossible(f"its backend would be refused: {error}") from None
    return backend


def _given(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value or value is False}


def _alias_spec(conversion: Conversion, service: Service) -> Object:
    """An alias leads to every port under its own number, and so does a headless Service."""
    host = service.spec.external_name.removesuffix(".").lower()
    if re.search(r"\.svc(\.cluster\.local)?$", host):
        raise _Impossible(f"it is an alias of another Service, {host}, and can stay one")
    conversion.service_patch = {"type": "ClusterIP", "clusterIP": "None", "externalName": None}
    if service.spec.selector:
        conversion.service_patch["selector"] = None
    common = {"ports": _overrides(service.spec.ports, service.spec.ports), "publishAhead": True}
    with suppress(ValueError):
        return {"addresses": [str(_allow(conversion, parse_address(host)))], **common}
    conversion.dns_name = host
    return {"dnsNames": [host], **common}


def _allow(conversion: Conversion, address: Address) -> Address:
    if refusal := ANY_RANGE.refusal(address):
        raise _Impossible(f"{address} {refusal}")
    conversion.addresses.add(address)
    return address


def _specs(
    conversion: Conversion, service: Service | None, sources: Sequence[_Old]
) -> Iterator[Object]:
    if service and service.spec.selector:
        raise _Impossible(
            "it has both a selector and hand-made slices; backends need it to have none"
        )
    for each in sources:
        _check_is_by_hand(each)
    wanted = service.spec.ports if service else ()
    members = [member for each in sources for member in each.members()]
    conversion.notes += _losses(service, sources, members)
    labels = {k: v for each in sources for k, v in each.metadata.labels.items()}
    labels = {key: value for key, value in labels.items() if not _NOT_COPIED.match(key)}
    by_address = defaultdict(list)
    for member in members:
        try:
            by_address[_allow(conversion, parse_address(member.address))].append(member)
        except ValueError:
            raise _Impossible(f"{member.address!r} is not an IP address") from None
    _check_addresses(service, by_address)
    by_ports = defaultdict[_Ports, list[Object]](list)
    for address, listings in by_address.items():
        for ports, is_ready in _port_sets(address, listings, wanted):
            endpoints = by_ports[ports]
            if is_ready or not (service and service.spec.publish_not_ready_addresses):
                endpoints.append(_endpoint(address, listings, is_ready))
            else:
                conversion.notes.append(
                    f"{address} is not ready, and is left out: publishNotReadyAddresses would "
                    "make it ready"
                )
    for ports, endpoints in by_ports.items():
        for start in range(0, len(endpoints) or 1, _MOST_ADDRESSES):
            part = endpoints[start : start + _MOST_ADDRESSES]
            yield {
                "addresses": [each["address"] for each in part if len(each) == 1],
                "endpoints": [each for each in part if len(each) > 1],
                "ports": _overrides(ports, wanted),
                "sliceLabels": labels,
            }


def _check_is_by_hand(old: _Old) -> None:
    """A backend would freeze what a program keeps up to date."""
    metadata = old.metadata
    for owner in metadata.owner_references:
        if owner.controller:
            raise _Impossible(f"{old.reference} belongs to {owner.kind} {owner.name}")
    if {"leader", "control-plane.alpha.kubernetes.io/leader"} & metadata.annotations.keys():
        raise _Impossible(f"{old.reference} holds a leader's lock; use a probe with leaderOnly")
    if metadata.labels.get("endpoints.kubernetes.io/managed-by") == "endpoint-controller":
        raise _Impossible(f"Kubernetes wrote {old.reference} for a selector; use a PodBackend")
    if metadata.labels.get("endpointslice.kubernetes.io/skip-mirror") == "true":
        raise _Impossible(f"{old.reference} has the label skip-mirror, so it moves no traffic")
    if isinstance(old, Slice) and old.address_type == "FQDN":
        raise _Impossible(f"{old.reference} has names, which kube-proxy ignores; use dnsNames")


def _check_addresses(service: Service | None, by_address: dict[Address, list[Member]]) -> None:
    is_single_stack = service is not None and service.spec.ip_family_policy == "SingleStack"
    families = service.spec.ip_families if service and is_single_stack else ()
    with_ready = {key.version for key, them in by_address.items() if all(m.is_ready for m in them)}
    for address, listings in by_address.items():
        if families and f"IPv{address.version}" not in families:
            raise _Impossible(
                f"{address} is not in its ipFamilies; remove it, or make the Service dual-stack"
            )
        if len(names := sorted({each.hostname for each in listings if each.hostname})) > 1:
            raise _Impossible(
                f"{address} has the hostnames {', '.join(names)}, and a backend gives it only one"
            )
        if address.version not in with_ready and any(each.is_draining for each in listings):
            raise _Impossible(
                f"{address} is terminating, but gets traffic since no address is ready; "
                "a backend would send it none"
            )


def _port_sets(
    address: Address, listings: Sequence[Member], wanted: Sequence[ServicePort]
) -> Iterator[tuple[_Ports, bool]]:
    """The ports of each backend that the address needs, and whether it is ready there.

    That is one, unless it serves a port of the Service under several numbers.
    """
    offers = defaultdict[tuple[str, str], dict[Port, bool]](dict)
    for member in listings:
        for port in member.ports:
            # Of two listings, Kubernetes' mirror lets the one that is not ready win.
            offered = offers[port.name, port.protocol]
            offered[port] = member.is_ready and offered.get(port, True)
    keys: Sequence[tuple[str, str]]
    keys = [(each.name, each.protocol) for each in wanted] or sorted(offers)
    for name, protocol in keys:
        if (name, protocol) not in offers:
            what = f"port {name!r}" if name else "unnamed port"
            raise _Impossible(
                f"{address} is not listed for its {what} ({protocol}), and a backend would be"
            )
    if not keys:
        yield (), all(each.is_ready for each in listings)
    choices = [sorted(offers[key].items(), key=lambda it: (not it[1], it[0].port)) for key in keys]
    for turn in range(max(map(len, choices), default=0)):
        chosen = [each[min(turn, len(each) - 1)] for each in choices]
        if len({is_ready for _, is_ready in chosen}) > 1:
            raise _Impossible(f"{address} is ready on only some of its ports")
        yield tuple(port for port, _ in chosen), chosen[0][1]


def _endpoint(address: Address, listings: Sequence[Member], is_ready: bool) -> Object:
    return _given(
        address=str(address),
        ready=None if is_ready else False,
        hostname=next(filter(None, (each.hostname for each in listings)), None),
        nodeName=next(filter(None, (each.node_name for each in listings)), None),
        zone=next(filter(None, (each.zone for each in listings)), None),
    )


def _overrides(ports: _Ports, wanted: Sequence[ServicePort]) -> list[Object]:
    """The ports that a backend would not take from the Service as they are."""
    usual = {each.name: each.target_port or each.port for each in wanted}
    return [
        _given(
            name=each.name,
            port=each.port,
            protocol=None if wanted or each.protocol == "TCP" else each.protocol,
            appProtocol=None if wanted else each.app_protocol,
        )
        for each in ports
        if usual.get(each.name) != each.port
    ]


def _losses(
    service: Service | None, sources: Sequence[_Old], members: Sequence[Member]
) -> Iterator[str]:
    """What differs afterwards, although each request goes where it went."""
    if service is None:
        yield "no such Service was read, so its ports and its lack of a selector are unchecked"
    for key in (_MANAGED_BY, "app.kubernetes.io/managed-by"):
        for manager in {each.metadata.labels.get(key) for each in sources} - {None, "Helm"}:
            yield f"if {manager} is a program that updates the addresses, a backend will not follow"
    if any(each.target for each in members):
        yield "targetRef is not carried over; to follow Pods, use a PodBackend"
    listed = {(m.address, port, m.is_ready) for m in members for port in m.ports}
    for address in sorted({a for a, port, is_ready in listed if (a, port, not is_ready) in listed}):
        yield f"{address} is listed both as ready and as not ready, and is taken as not ready"
    if any(each.has_hints for each in members):
        yield "hints are not carried over; they follow from zones and trafficDistribution"
    wanted = {each.name: each for each in service.spec.ports} if service else {}
    for port in dict.fromkeys(port for each in members for port in each.ports):
        if wanted and port.name not in wanted:
            yield f"the port {port.name or port.port} is not carried over, as the Service lacks it"
        elif wanted and port.app_protocol not in (None, wanted[port.name].app_protocol):
            yield f"appProtocol {port.app_protocol} is not carried over; set it on the Service"
