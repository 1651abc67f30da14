"""EndpointSlices against their Service, its Endpoints and each other."""

import re

import attrs

from slicekit.labels.identity import DEFAULT_PREFIX, SERVICE_NAME
from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.ownership import MANAGED_BY, is_generated, is_slice
from slicekit.labels.lint.rules.pods import controller_of
from slicekit.labels.lint.rules.services import Service, Services, port_of
from slicekit.labels.lint.rules.subject import Origin, Subject
from slicekit.labels.lint.rules.targets import Port

_OWNER_ANNOTATION = f"{DEFAULT_PREFIX}/owner"
_SKIP_MIRROR = "endpointslice.kubernetes.io/skip-mirror"
_HOST_NAME = re.compile(r"[-.0-9]*+[A-Za-z][-.A-Za-z0-9]*")

_Name = tuple[str, str]


@attrs.frozen
class _Slice:
    origin: Origin
    node: Node
    """The name of its Service."""
    namespace: str
    manager: str
    is_generated: bool
    owner_kind: str
    owner_uid: str
    fqdn: Node
    ports: dict[Port, Node]
    has_endpoints: bool
    is_patched: bool
    addresses: list[str]

    @property
    def is_hand_made(self) -> bool:
        """Not derived from the selector or the Endpoints, as slices that those own are."""
        return not self.is_generated and self.owner_kind not in ("Service", "Endpoints")


class Slices:
    def __init__(self, services: Services, *, is_live: bool) -> None:
        self._services = services
        self._is_live = is_live
        self._mirrored: dict[_Name, Origin] = {}
        self._slices: dict[_Name, list[_Slice]] = {}

    def add(self, subject: Subject) -> None:
        manifest = subject.manifest
        namespace, labels = manifest.namespace or "default", manifest.root["metadata"]["labels"]
        if self._is_live:
            _check_reference(subject)
        if is_slice(manifest):
            _check_addresses(subject)
            name = (namespace, labels[SERVICE_NAME].string)
            self._slices.setdefault(name, []).append(self._summary(subject))
        elif (manifest.group, manifest.kind) == ("", "Endpoints"):
            is_skipped = labels[_SKIP_MIRROR].text == "true"
            if manifest.root["subsets"].items and not is_skipped:
                self._mirrored[namespace, manifest.name] = subject.origin

    def finish(self, *, has_all_services: bool) -> None:
        for name, slices in self._slices.items():
            service = self._services.get(*name)
            has_ips = any(not each.fqdn and each.has_endpoints for each in slices)
            for each in slices:
                if each.fqdn:
                    _report_fqdn(each, bool(service and service.is_proxied) and not has_ips)
                if service and not each.is_generated:
                    _check_ports(each, name[1], service)
                if each.is_hand_made:
                    self._check_neighbours(each, name, service)
                if self._is_live:
                    if has_all_services and name[1]:
                        _check_service_exists(each, name[1], service)
                elif not service and each.is_hand_made:
                    self._services.check_missing(
                        each.origin, each.namespace, each.node, is_sure=has_all_services
                    )
            if name[1]:
                _check_overlap(slices)

    def _summary(self, subject: Subject) -> _Slice:
        root = subject.manifest.root
        labels, owner = root["metadata"]["labels"], controller_of(root["metadata"])
        endpoints = root["endpoints"].items
        return _Slice(
            origin=subject.origin,
            node=labels[SERVICE_NAME],
            namespace=subject.manifest.namespace,
            manager=labels[MANAGED_BY].string,
            is_generated=is_generated(subject.manifest),
            owner_kind=owner["kind"].text if owner else "",
            owner_uid=owner["uid"].text if owner else "",
            fqdn=root["addressType"] if root["addressType"].text == "FQDN" else ABSENT,
            ports={port_of(port): port["name"] or port for port in root["ports"].items},
            has_endpoints=bool(endpoints) and not subject.is_fragment,
            is_patched=subject.is_patched,
            addresses=[
                address.text
                for endpoint in (endpoints if self._is_live else ())
                for address in endpoint["addresses"].items
            ],
        )

    def _check_neighbours(self, each: _Slice, name: _Name, service: Service | None) -> None:
        if service and service.has_selector:
            problem = (
                f"the Service {quoted(name[1])} has a selector, so the Pods that it matches share "
                "the traffic with this slice"
            )
            each.origin.report(
                each.node,
                Rule.SLICE_BESIDE_SELECTOR,
                problem,
                "remove the selector",
                other=service.origin,
            )
        elif name in self._mirrored:
            problem = (
                f"Kubernetes mirrors the Endpoints {quoted(name[1])} into slices that share the "
                "traffic with this one"
            )
            fix = f'delete the Endpoints, or label it {_SKIP_MIRROR}: "true"'
            each.origin.report(
                each.node, Rule.SLICE_BESIDE_ENDPOINTS, problem, fix, other=self._mirrored[name]
            )


def _check_addresses(subject: Subject) -> None:
    root = subject.manifest.root
    family = root["addressType"].text
    for endpoint in root["endpoints"].items if family in ("IPv4", "IPv6") else ():
        for address in endpoint["addresses"].items:
            if _HOST_NAME.fullmatch(address.text):
                problem = f"an {family} slice cannot hold the host name {quoted(address.text)}"
                fix = "give its address, or have an ExternalBackend resolve it"
                subject.report(address, Rule.SLICE_FQDN, problem, fix)


def _report_fqdn(each: _Slice, loses_traffic: bool) -> None:
    problem = "FQDN slices are deprecated, and kube-proxy sends no traffic to them"
    fix = "publish IP addresses, as an ExternalBackend does for host names"
    each.origin.report(each.fqdn, Rule.SLICE_FQDN, problem, fix, mild=not loses_traffic)


def _check_ports(each: _Slice, name: str, service: Service) -> None:
    if not service.ports or service.is_patched or each.is_patched:
        return
    matched = sum(port in service.ports for port in each.ports)
    # A spare port costs nothing while every port of the Service is served.
    mild = matched == len(service.ports) or not service.is_proxied
    strays = [port for port in each.ports if port not in service.ports]
    if not strays and (each.ports or not each.has_endpoints):
        return
    offered = listed(
        f"{port}/{protocol}" if port else f"(unnamed)/{protocol}"
        for port, protocol in service.ports
    )
    fix = f"use the name and protocol of one of its ports: {offered}"
    for port, protocol in strays:
        if not has_placeholder(port):
            what = f"{protocol} port named {quoted(port)}" if port else f"unnamed {protocol} port"
            problem = f"the Service {quoted(name)} has no {what}, so this port gets no traffic"
            each.origin.report(
                each.ports[port, protocol],
                Rule.SLICE_PORT,
                problem,
                fix,
                mild=mild,
                other=service.origin,
            )
    if not each.ports:
        problem = f"the slice has no ports, so the Service {quoted(name)} sends it no traffic"
        mild = mild or not each.is_hand_made  # A Pod can lack a named target port.
        each.origin.report(
            each.node, Rule.SLICE_PORT, problem, fix, mild=mild, other=service.origin
        )


def _check_service_exists(each: _Slice, name: str, service: Service | None) -> None:
    if not service:
        problem = f"the Service {quoted(name)} does not exist"
        each.origin.report(each.node, Rule.ORPHAN, problem, "create it, or delete the slice")
    elif each.owner_kind == "Service" and each.owner_uid != service.uid:
        problem = f"the slice's owner is not the present Service {quoted(name)}"
        each.origin.report(each.node, Rule.ORPHAN, problem, "delete the slice if it stays")


def _check_reference(subject: Subject) -> None:
    metadata = subject.manifest.root["metadata"]
    owner = metadata["annotations"][_OWNER_ANNOTATION]
    if owner and not controller_of(metadata):
        problem = (
            f"it was made for {quoted(owner.text)} but has no owner, so nothing will remove it"
        )
        fix = "restore the owner and run its controller, or delete this child"
        subject.report(owner, Rule.ORPHAN, problem, fix)


def _check_overlap(slices: list[_Slice]) -> None:
    first: dict[str, _Slice] = {}
    # Kubernetes' own slices come first, so that the finding is on one that people can change.
    for each in sorted(slices, key=lambda each: not each.is_generated):
        shared: dict[str, list[str]] = {}
        for address in each.addresses:
            other = first.setdefault(address, each)
            if other.manager != each.manager:
                rival = f"{quoted(other.manager)} in {other.origin.object}"
                shared.setdefault(rival, []).append(address)
        for rival, addresses in shared.items():
            problem = f"{listed(addresses, 3)} is also published by {rival}"
            fix = "leave each address to one manager, or the two can disagree on its readiness"
            each.origin.report(each.node, Rule.DUPLICATE_ADDRESS, problem, fix)
