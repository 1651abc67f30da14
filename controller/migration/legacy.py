"""The objects that a migration starts from, with the fields that it reads."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from slicekit.controller.kinds import ENDPOINT_SLICE, SERVICE, Kind, Object

ENDPOINTS = Kind("v1", "Endpoints", plural="endpoints")

_Number = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class _Part(msgspec.Struct, rename="camel", frozen=True):
    pass


class _Whole(_Part, frozen=True, forbid_unknown_fields=True):
    """A misspelt field here would silently lose an address or its readiness."""


class Reference(_Part, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(_Part, frozen=True):
    name: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Reference, ...] = ()


class Port(_Whole, frozen=True):
    port: _Number
    name: str = ""
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    app_protocol: str | None = None


class ServicePort(Port, frozen=True):
    target_port: int | str = 0
    node_port: int = 0


class Member(NamedTuple):
    """An address as one of the old objects lists it."""

    address: str
    is_ready: bool
    ports: tuple[Port, ...]
    hostname: str | None
    node_name: str | None
    target: Reference | None
    zone: str | None = None
    has_hints: bool = False
    is_draining: bool = False
    """It terminates but still serves, so it gets traffic while no address is ready."""


class _ServiceSpec(_Part, frozen=True):
    type: str = "ClusterIP"
    selector: dict[str, Any] = {}
    ports: tuple[ServicePort, ...] = ()
    external_name: str = ""
    ip_families: tuple[str, ...] = ()
    ip_family_policy: str = ""
    publish_not_ready_addresses: bool = False


class Service(_Part, frozen=True):
    metadata: Metadata
    spec: _ServiceSpec = _ServiceSpec()


class _Address(_Whole, frozen=True):
    ip: str
    hostname: str | None = None
    node_name: str | None = None
    target_ref: Reference | None = None


class _Subset(_Whole, frozen=True):
    addresses: tuple[_Address, ...] = ()
    not_ready_addresses: tuple[_Address, ...] = ()
    ports: tuple[Port, ...] = ()


class Endpoints(_Whole, frozen=True):
    metadata: Metadata
    subsets: tuple[_Subset, ...] = ()

    @property
    def reference(self) -> str:
        return f"endpoints/{self.metadata.name}"

    def members(self) -> Iterator[Member]:
        for subset in self.subsets:
            for is_ready, listed in ((True, subset.addresses), (False, subset.not_ready_addresses)):
                for it in listed:
                    yield Member(
                        it.ip, is_ready, subset.ports, it.hostname, it.node_name, it.target_ref
                    )


class _Conditions(_Whole, frozen=True):
    ready: bool = True
    serving: bool = True
    terminating: bool = False


class _Endpoint(_Whole, frozen=True):
    addresses: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    conditions: _Conditions = _Conditions()
    hostname: str | None = None
    node_name: str | None = None
    zone: str | None = None
    target_ref: Reference | None = None
    hints: dict[str, Any] = {}
    deprecated_topology: dict[str, str] = {}


class _SlicePort(_Whole, frozen=True):
    port: _Number | None = None
    name: str = ""
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    app_protocol: str | None = None


class Slice(_Whole, frozen=True):
    metadata: Metadata
    address_type: Literal["IPv4", "IPv6", "FQDN"]
    endpoints: tuple[_Endpoint, ...] = ()
    ports: tuple[_SlicePort, ...] = ()

    @property
    def reference(self) -> str:
        return f"endpointslice/{self.metadata.name}"

    def members(self) -> Iterator[Member]:
        """Proxies use only an endpoint's first address, and no port without a number."""
        ports = tuple(
            Port(p.port, p.name, p.protocol, p.app_protocol) for p in self.ports if p.port
        )
        for it in self.endpoints:
            details = it.hostname, it.node_name, it.target_ref, it.zone, bool(it.hints)
            is_draining = it.conditions.serving and it.conditions.terminating
            yield Member(it.addresses[0], it.conditions.ready, ports, *details, is_draining)


Legacy = Service | Endpoints | Slice
FORMS: dict[Kind, type[Legacy]] = {SERVICE: Service, ENDPOINTS: Endpoints, ENDPOINT_SLICE: Slice}


def parse(kind: Kind, obj: Object, namespace: str = "") -> Legacy:
    """`namespace` is for an object that names none. Raises ValueError, naming the field."""
    fields = {k: v for k, v in _without_nulls(obj).items() if k not in ("apiVersion", "kind")}
    if isinstance(metadata := fields.get("metadata"), dict) and not metadata.get("namespace"):
        metadata["namespace"] = namespace
    try:
        found: Legacy = msgspec.convert(fields, FORMS[kind])
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None
    return found


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
