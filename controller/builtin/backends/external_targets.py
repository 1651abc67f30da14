"""From an ExternalBackend's spec and the answers for its names, to its candidates. No I/O."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice

import attrs

from slicekit.controller import Item, Object, endpoint
from slicekit.controller.builtin.backends.allowlist import Allowlist, parse_address
from slicekit.controller.builtin.backends.dns.resolution import MAX_RECORDS, RECORD_TYPES, Names
from slicekit.controller.builtin.backends.dns.resolver import Question
from slicekit.controller.builtin.backends.endpoints import (
    Candidate,
    Key,
    State,
    family_of,
    key_of,
)
from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.service_spec import slice_port

MAX_DRAINING = 1000
_ANY = {"IPv4": "0.0.0.0", "IPv6": "::"}


class Wanted:
    """The addresses that the spec asks for now, and what is wrong with it."""

    def __init__(
        self, spec: ExternalBackend, service_spec: Object, names: Names, allowlist: Allowlist
    ) -> None:
        self.candidates: dict[Key, Candidate] = {}
        self.warnings = [
            ("DNSFailed", f"{failure}; any addresses that it had are kept for now")
            for failure in sorted(names.failures)
        ]
        self._spec = spec
        self._families = service_spec["ipFamilies"]
        self._allowlist = allowlist
        self._service_ports = {p.get("name", ""): p for p in service_spec.get("ports") or ()}
        self._usual_ports = list(self._find_ports())
        self._shared = cache(self._candidate)  # Most addresses have the same.
        self._add_all(names)
        del self._shared  # It refers back to this object.

    def _add_all(self, names: Names) -> None:
        """The most specific come first."""
        spec = self._spec
        for each in spec.endpoints:
            state = State.READY if each.ready else State.UNREADY
            details = {"zone": each.zone, "hostname": each.hostname, "node": each.node_name}
            self._add(each.address, "", state=state, **details)
        for address in spec.addresses:
            self._add(address, "")
        for name in spec.dns_names:
            for address in names.addresses(name):
                self._add(address, f" (from {name})", is_doubted=names.is_doubted(name))
        for srv in spec.srv_names:
            first = next(iter(self._service_ports), "")
            port_name = first if srv.port_name is None else srv.port_name
            if port_name not in self._service_ports:
                self._warn_of_port(port_name, f"the SRV records of {srv.name}")
                continue
            found = ((r, a) for r in names.srv_records(srv.name) for a in names.addresses(r.target))
            for record, address in islice(found, MAX_RECORDS):
                self._add(
                    address,
                    f" (from {record.target})",
                    port=(port_name, record.port),
                    srv=(srv.name, record.priority),
                    is_doubted=names.is_doubted(srv.name) or names.is_doubted(record.target),
                )
            if next(found, None):
                many = f"lead to over {MAX_RECORDS} addresses, and the rest is left out"
                self.warnings.append(("DNSFailed", f"the SRV records of {srv.name} {many}"))

    def _add(self, text: str, origin: str, **details: object) -> None:
        parsed = parse_address(text)
        # The spec's own string, where that will do, saves a copy of each address.
        address = text if str(parsed) == text else str(parsed)
        family = family_of(address)
        candidate, (_, ports) = self._shared(family, **details)
        refusal = None
        if problem := self._allowlist.refusal(parsed):
            refusal = "AddressNotAllowed", f"{address}{origin} {problem}"
        elif family not in self._families:
            problem = f"is {family}, which is not in the Service's ipFamilies"
            refusal = "WrongAddressFamily", f"{address}{origin} {problem}"
        if refusal:
            self.warnings.append(refusal)
            candidate = Candidate(state=State.ABSENT, refusal=refusal)
        known = self.candidates.setdefault((address, ports), candidate)
        if known.is_doubted and not candidate.is_doubted:
            self.candidates[address, ports] = candidate

    def _candidate(
        self,
        family: str,
        *,
        state: State = State.READY,
        zone: str | None = None,
        hostname: str | None = None,
        node: str | None = None,
        port: tuple[str, int] | None = None,
        srv: tuple[str, int] | None = None,
        is_doubted: bool = False,
    ) -> tuple[Candidate, Key]:
        ports = [slice_port(self._service_ports[port[0]], port[1])] if port else self._usual_ports
        zone = zone or self._spec.zone
        item = endpoint(_ANY[family], ports=ports, hostname=hostname, node_name=node, zone=zone)
        return Candidate(item=item, state=state, srv=srv, is_doubted=is_doubted), key_of(item)

    def _find_ports(self) -> Iterator[Object]:
        """The Service's ports, with the numbers that the backend's addresses listen on."""
        spec = self._spec
        if not self._service_ports:  # Only a headless Service can have none.
            for each in spec.ports:
                given = {"protocol": each.protocol or "TCP", "appProtocol": each.app_protocol}
                yield slice_port({"name": each.name, **given}, each.port)
            return
        overrides = {each.name: each.port for each in spec.ports}
        for name in sorted(overrides.keys() - self._service_ports.keys()):
            self._warn_of_port(name, "spec.ports to override")
        for name, port in self._service_ports.items():
            number = overrides.get(name, port["targetPort"])
            if isinstance(number, int):
                yield slice_port(port, number)
            elif spec.addresses or spec.endpoints or spec.dns_names or not spec.srv_names:
                problem = f"has the named targetPort {number!r}; give its number in spec.ports"
                self.warnings.append(
                    ("PortNotResolved", f"the Service's port {port['port']} {problem}")
                )

    def _warn_of_port(self, name: str, purpose: str) -> None:
        which = f"port named {name!r}" if name else "unnamed port"
        known = [
            f"{key!r} ({port['port']})" if key else f"an unnamed one ({port['port']})"
            for key, port in self._service_ports.items()
        ]
        problem = (
            f"the Service has no {which} for {purpose}; it has {', '.join(known) or 'no ports'}"
        )
        self.warnings.append(("PortNotFound", problem))


class Inheritance:
    """Addresses from before a restart, which may belong to a name that has not answered since."""

    def __init__(self, stored: Mapping[Key, Candidate]) -> None:
        self._stored = {key: each for key, each in stored.items() if each.state is State.READY}
        self._awaited: set[Question] | None = None

    def unexplained(self, wanted: Mapping[Key, Candidate], names: Names) -> dict[Key, Candidate]:
        unanswered = names.unanswered
        if self._awaited is None:
            self._awaited = unanswered
        # The targets of an SRV name come to light only when it has answered.
        is_srv_answered = any(each.type == "SRV" for each in self._awaited - unanswered)
        self._awaited = unanswered if is_srv_answered else self._awaited & unanswered
        types = {each.type for each in self._awaited}
        self._stored = {
            key: each
            for key, each in self._stored.items()
            if key not in wanted and types & {"SRV", RECORD_TYPES[family_of(key[0])]}
        }
        is_doubted = all(names.is_doubted(each.name) for each in self._awaited)
        return {key: attrs.evolve(c, is_doubted=is_doubted) for key, c in self._stored.items()}


class Drains:
    """The addresses that have been removed while they had traffic.

    Slices do not say since when. Beginning again after a restart never cuts a drain short.
    """

    def __init__(self) -> None:
        self._drains: dict[Key, tuple[Candidate, float]] = {}

    def update(
        self,
        removed: Mapping[Key, Item],
        is_over: Callable[[Key], bool],
        seconds: float,
        now: float,
    ) -> tuple[dict[Key, Candidate], list[float]]:
        """Begins and ends drains. Returns those that are under way, and when they will end."""
        for key, item in removed.items():
            self._drains.setdefault(key, (Candidate(item=item, state=State.DRAINING), now))
        going = [(k, d) for k, d in self._drains.items() if now < d[1] + seconds and not is_over(k)]
        self._drains = dict(going[-MAX_DRAINING:])
        ends = [since + seconds for _, since in self._drains.values()]
        return {key: candidate for key, (candidate, _) in self._drains.items()}, ends
