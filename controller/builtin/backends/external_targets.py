"""From an ExternalBackend's spec and the answers for its names, to what may be published."""

from collections.abc import Iterator, Mapping

from slicekit.controller import Item, Object, Owner
from slicekit.controller.builtin.backends.allowlist import ANY_RANGE, Allowlist, parse_address
from slicekit.controller.builtin.backends.dns.resolution import RECORD_TYPES, Names
from slicekit.controller.builtin.backends.dns.resolver import Question
from slicekit.controller.builtin.backends.endpoints import address_of, ports_of
from slicekit.controller.builtin.backends.external_spec import ExternalBackend, SrvName
from slicekit.controller.builtin.backends.roster import Details, Drain, Target
from slicekit.controller.builtin.service_spec import slice_port

MAX_SRV_ENDPOINTS = 1000

Found = tuple[Target, Details, str]
"""With where it came from, for messages."""


class Ports:
    """The Service's ports, with the numbers that the backend's addresses listen on."""

    def __init__(self, backend: Owner[ExternalBackend], service: Object) -> None:
        spec = backend.spec
        self._by_name = {each.get("name", ""): each for each in service.get("ports") or ()}
        overrides = {each.name: each.port for each in spec.ports}
        for name in overrides.keys() - self._by_name.keys():
            self._warn_not_found(backend, name, "spec.ports to override")
        self._usual = []
        for name, port in self._by_name.items():
            number = overrides.get(name, port["targetPort"])
            if isinstance(number, int):
                self._usual.append(slice_port(port, number))
            elif spec.addresses or spec.endpoints or spec.dns_names or not spec.srv_names:
                problem = f"has the named targetPort {number!r}; give its number in spec.ports"
                backend.warn("PortNotResolved", f"the Service's port {port['port']} {problem}")
        self._usual_pairs = [(each["name"], each["port"]) for each in self._usual]

    def of(self, target: Target) -> list[Object]:
        if target.port is None:
            return self._usual
        name, number = target.port
        return [slice_port(self._by_name[name], number)] if name in self._by_name else []

    def target(self, address: str, port: tuple[str, int]) -> Target:
        """A slice cannot show the difference between the usual port and an equal one."""
        return Target(address, None if [port] == self._usual_pairs else port)

    def stored_target(self, endpoint: Item, *, may_be_srv: bool) -> Target:
        ports = ports_of(endpoint)
        if may_be_srv and len(ports) == 1 and ports[0].get("port"):
            return self.target(address_of(endpoint), (ports[0].get("name", ""), ports[0]["port"]))
        return Target(address_of(endpoint))

    def name_for(self, backend: Owner[ExternalBackend], srv: SrvName) -> str | None:
        name = next(iter(self._by_name), "") if srv.port_name is None else srv.port_name
        if name in self._by_name:
            return name
        self._warn_not_found(backend, name, f"the SRV records of {srv.name}")
        return None

    def _warn_not_found(self, backend: Owner[ExternalBackend], name: str, purpose: str) -> None:
        which = f"port named {name!r}" if name else "unnamed port"
        known = [
            f"{key!r} ({port['port']})" if key else f"an unnamed one ({port['port']})"
            for key, port in self._by_name.items()
        ]
        backend.warn(
            "PortNotFound",
            f"the Service has no {which} for {purpose}; it has {', '.join(known) or 'no ports'}",
        )


def find_targets(backend: Owner[ExternalBackend], names: Names, ports: Ports) -> Iterator[Found]:
    """The most specific come first."""
    spec, usual = backend.spec, Details(backend.spec.zone)
    for each in spec.endpoints:
        details = Details(each.zone or spec.zone, each.hostname)
        yield Target(_normal(each.address)), details, ""
    for address in spec.addresses:
        yield Target(_normal(address)), usual, ""
    for name in spec.dns_names:
        for address in names.addresses(name):
            yield Target(address), usual, f" (from {name})"
    for srv in spec.srv_names:
        if (port_name := ports.name_for(backend, srv)) is None:
            continue
        found = [
            (
                ports.target(address, (port_name, record.port)),
                Details(spec.zone, None, srv.name, record.priority),
                f" (from {record.target})",
            )
            for record in names.srv_records(srv.name)
            for address in names.addresses(record.target)
        ]
        if len(found) > MAX_SRV_ENDPOINTS:
            many = f"{len(found)} addresses, of which {MAX_SRV_ENDPOINTS} are used"
            backend.warn("DNSFailed", f"the SRV records of {srv.name} lead to {many}")
        yield from found[:MAX_SRV_ENDPOINTS]


def _normal(address: str) -> str:
    """The spec's own string where that will do, which saves a copy of each address."""
    normal = str(parse_address(address))
    return address if normal == address else normal


def allowed_targets(
    backend: Owner[ExternalBackend], found: list[Found], allowlist: Allowlist, families: list[str]
) -> Mapping[Target, Details]:
    """The only way to be published or probed."""
    wanted: dict[Target, Details] = {}
    for target, details, origin in found:
        if refusal := allowlist.refusal(parse_address(target.address)):
            backend.warn("AddressNotAllowed", f"{target.address}{origin} {refusal}")
        elif target.family not in families:
            problem = f"is {target.family}, which is not in the Service's ipFamilies"
            backend.warn("WrongAddressFamily", f"{target.address}{origin} {problem}")
        else:
            wanted.setdefault(target, details)
    return wanted


def stored_targets(backend: Owner[ExternalBackend], ports: Ports) -> dict[Target, Object]:
    """The endpoints that the slices hold."""
    may_be_srv = bool(backend.spec.srv_names)
    return {
        ports.stored_target(each, may_be_srv=may_be_srv): each.value
        for each in backend.published()
        # Anything else was edited in by somebody, and the next write undoes that.
        if ANY_RANGE.allows(address_of(each))
    }


class Inheritance:
    """Addresses from before a restart, which may belong to a name that has not answered since."""

    def __init__(self, published: Mapping[Target, Drain]) -> None:
        self._published = published
        self._awaited: set[Question] | None = None

    def unexplained(
        self, backend: Owner[ExternalBackend], found: list[Found], unanswered: set[Question]
    ) -> list[Found]:
        if self._awaited is None:
            self._awaited = unanswered
        # The targets of an SRV name come to light only when it has answered.
        is_srv_answered = any(each.type == "SRV" for each in self._awaited - unanswered)
        self._awaited = unanswered if is_srv_answered else self._awaited & unanswered
        types = {each.type for each in self._awaited}
        explained = {target for target, _, _ in found}
        self._published = {
            target: each
            for target, each in self._published.items()
            if target not in explained and types & {"SRV", RECORD_TYPES[target.family]}
        }
        # The priorities of SRV records are not stored, but which of them served is.
        srv_name = "unknown" if backend.spec.srv_names else None
        return [
            (target, details._replace(srv_name=srv_name, srv_priority=int(not is_serving)), "")
            for target, (details, is_serving, _) in self._published.items()
        ]
