"""EndpointSlices as children: each item is one endpoint, grouped by address type and ports."""

from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any, ClassVar

from slicekit.controller.errors import Misuse
from slicekit.controller.kinds import ENDPOINT_SLICE, SERVICE, Kind, Object, Path
from slicekit.controller.planning.addresses import address_problem, address_type, normal_address
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.items import BadKey, Entries, Item
from slicekit.controller.planning.shapes import Shape
from slicekit.labels.identity import ENDPOINTSLICE_PREFIX, SERVICE_NAME
from slicekit.labels.syntax import dns_label_problem

MAX_ENDPOINTS = 1000
_SMALL_SLICE = 50
# Under a half, so that a failing zone drains no later from small slices than from full ones.
_SMALL_COST = 0.45


class EndpointSlices(Shape):
    """Children that hold what `endpoint()` returns."""

    _labels: ClassVar[tuple[Path, ...]] = ()
    """The paths of the labels that are in the header."""

    def __init__(
        self,
        *,
        max_items: int = 100,
        fill_items: int | None = None,
        keep_empty: bool = False,
        name: str | None = None,
    ) -> None:
        if max_items > MAX_ENDPOINTS:
            raise ValueError(f"an EndpointSlice holds at most {MAX_ENDPOINTS} endpoints")
        super().__init__(
            ENDPOINT_SLICE,
            "endpoints",
            header=("addressType", "ports", *self._labels),
            immutable=("addressType",),
            max_items=max_items,
            fill_items=fill_items,
            keep_empty=keep_empty,
            label_domain=ENDPOINTSLICE_PREFIX,
            name=name,
            urgent=_moves_traffic,
            wait_when_empty=True,
        )


def _moves_traffic(before: Object | None, after: Object | None) -> bool:
    return _may_get_traffic(before) or _may_get_traffic(after)


def _conditions(value: Object) -> Object:
    conditions = value.get("conditions")
    return conditions if isinstance(conditions, dict) else {}


def _may_get_traffic(value: Object | None) -> bool:
    """UDP flows and sticky sessions stay on a terminating endpoint for as long as it serves."""
    if value is None:
        return False
    conditions = _conditions(value)
    return bool(conditions.get("ready", True) or conditions.get("serving"))


def endpoint(
    address: str,
    *,
    ports: Mapping[str, int] | Iterable[Mapping[str, Any]] = (),
    ready: bool = True,
    serving: bool | EllipsisType | None = ...,
    terminating: bool | None = None,
    hostname: str | None = None,
    node_name: str | None = None,
    zone: str | None = None,
    target_ref: Mapping[str, str] | None = None,
    hints: Mapping[str, Any] | None = None,
    service: str | None = None,
    namespace: str | None = None,
    cohort: str | None = None,
    shape: EndpointSlices | None = None,
) -> Item:
    """An item for EndpointSlices. `ports` is TCP numbers by name, or EndpointPort objects.

    A bad address raises nothing here: that item alone is reported and skipped when it is published.
    """
    address = normal_address(str(address))
    conditions = {"ready": ready}
    if serving is ...:
        # Consumers take an unset `serving` for true, so only an unready endpoint has to say it.
        serving = None if ready else False
    if serving is not None:
        conditions["serving"] = serving
    if terminating is not None:
        conditions["terminating"] = terminating
    value: Object = {"addresses": [address], "conditions": conditions}
    for name, field in (
        ("hostname", hostname),
        ("nodeName", node_name),
        ("zone", zone),
        ("targetRef", target_ref),
        ("hints", hints),
    ):
        if field:
            value[name] = field
    if isinstance(ports, Mapping):
        ports = [{"name": name, "port": number} for name, number in ports.items()]
    else:
        ports = _port_objects(ports)
    group = {"addressType": address_type(address), "ports": ports}
    return Item(
        value,
        group=group,
        name=service,
        namespace=namespace,
        cohort=cohort,
        shape=shape or ENDPOINT_SLICE,
    )


def _port_objects(ports: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    listed = list(ports) if isinstance(ports, Iterable) else [ports]
    for port in listed:
        if type(port) is not dict and not isinstance(port, Mapping):
            raise Misuse(
                'an endpoint\'s `ports` takes numbers by name, as in {"http": 80}, '
                f"or a list of EndpointPort objects, not {type(port).__name__}"
            )
    return listed


class EndpointCodec(Codec):
    name_label = SERVICE_NAME
    trigger_annotation = "endpoints.kubernetes.io/last-change-trigger-time"
    empty_group = {"addressType": "IPv4"}  # noqa: RUF012
    most_items = MAX_ENDPOINTS
    parent_kind: ClassVar[Kind | None] = SERVICE
    is_harmless_when_empty = True

    def cost(self, entries: Entries) -> float:
        return _SMALL_COST if len(entries) <= _SMALL_SLICE else 1

    def is_routine(self, stored: Entries, entries: Entries) -> bool:
        """An endpoint that stops serving without having been terminating has failed."""
        for key, data in stored.items() - entries.items():
            before, after = self.value(data), self._given(entries.get(key))
            is_terminating = _conditions(before).get("terminating")
            if _may_get_traffic(before) and not (is_terminating or _may_get_traffic(after)):
                return False
        return True

    def key_of(self, value: Any) -> str:
        """As upstream has it: two Pods that share an address are two endpoints."""
        key = ",".join(value["addresses"])
        if target := value.get("targetRef"):
            key = f"{key} {target.get('namespace', '')}/{target.get('name', '')}"
        return f"{key} {value['hostname']}" if "hostname" in value else key

    def rank(self, data: bytes) -> int:
        value = self.value(data)
        return 0 if _conditions(value).get("ready", True) else 1 if _may_get_traffic(value) else 2

    def check(self, key: str, item: Item) -> None:
        for address in item.value["addresses"]:
            if problem := address_problem(address):
                raise BadKey(f"the address {problem}")
        if "hostname" in item.value and (problem := dns_label_problem(item.value["hostname"])):
            raise BadKey(f"the hostname {problem}")
        if target := item.value.get("targetRef"):
            name, namespace = target.get("name") or "", target.get("namespace") or ""
            if not (isinstance(name, str) and isinstance(namespace, str)):
                raise BadKey("the name and namespace of its targetRef must be text")

    def check_header(self, header: Object) -> None:
        if header.get("addressType") not in ("IPv4", "IPv6"):
            raise ValueError("its group has no addressType; make it with endpoint()")
        ports = header.get("ports") or ()
        names = [port.get("name") or "" for port in ports]
        if len(set(names)) < len(names):
            raise ValueError("two of its ports have the same name")
        for name, port in zip(names, ports, strict=True):
            if name and (problem := dns_label_problem(name)):
                raise ValueError(f"the port name {name!r} {problem}")
            # The server would take a null, and kube-proxy would then ignore the port.
            number = port.get("port")
            if "port" in port and (type(number) is not int or not 0 < number < 65536):
                raise ValueError(f"the port {number!r} is not a number from 1 to 65535")

    def name_problem(self, name: str) -> str | None:
        return dns_label_problem(name)

    def normal_header(self, header: Object) -> Object:
        if "ports" not in header:
            return header
        given = ({k: v for k, v in port.items() if v is not None} for port in header["ports"])
        ports = ({"name": "", "protocol": "TCP", **port} for port in given)
        return {**header, "ports": sorted(ports, key=lambda port: port["name"])}
