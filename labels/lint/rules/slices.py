"""EndpointSlices and Endpoints against their Service and each other."""

import re
from functools import partial
from typing import NamedTuple

from slicekit.labels.identity import DEFAULT_PREFIX, SERVICE_NAME
from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import controller_of
from slicekit.labels.lint.rules.clusters import Clusters
from slicekit.labels.lint.rules.ownership import MANAGED_BY, is_generated, is_slice
from slicekit.labels.lint.rules.services import Service, Services
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.targets import Port, port_of
from slicekit.labels.lint.run import Origin
from slicekit.labels.lint.versions import Version

_OWNER_ANNOTATION = f"{DEFAULT_PREFIX}/owner"
_SKIP_MIRROR = "endpointslice.kubernetes.io/skip-mirror"
_HOST_NAME = re.compile(r"[-.0-9]*+[A-Za-z][-.A-Za-z0-9]*")


class _Slice(NamedTuple):
    """An EndpointSlice, or Endpoints, which Kubernetes mirrors into some."""

    origin: Origin
    node: Node
    """The name of its Service."""
    service_name: str
    ports: dict[Port, Node]
    has_endpoints: bool
    is_generated: bool
    kind: Node = ABSENT
    """Only that of Endpoints."""
    owner: Node = ABSENT
    manager: str = ""
    fqdn: Node = ABSENT
    addresses: tuple[str, ...] = ()

    @property
    def is_hand_made(self) -> bool:
        """Not derived from the selector or the Endpoints, as slices that those own are."""
        return not self.is_generated and self.owner["kind"].text not in ("Service", "Endpoints")


class Slices:
    def __init__(self, services: Services, clusters: Clusters) -> None:
        self._services = services
        self._clusters = clusters
        self._slices: dict[tuple[str, str], list[_Slice]] = {}

    def add(self, subject: Subject) -> None:
        manifest, origin = subject.manifest, subject.origin
        if origin.run.is_live:
            _check_reference(subject)
        if is_slice(manifest):
            _check_addresses(subject)
            found = _of_slice(subject)
        elif manifest.kind == "Endpoints" and not manifest.group and manifest.root["subsets"].items:
            found = _of_endpoints(subject)
        else:
            return
        name = (origin.namespace or "default", found.service_name)
        self._slices.setdefault(name, []).append(found)

    def finish(self, *, has_all_services: bool) -> None:
        services = {
            each.origin: self._services.get(each.origin, name)
            for (_, name), slices in self._slices.items()
            for each in slices
        }
        for (_, name), slices in self._slices.items():
            with_ips = [each for each in slices if not each.fqdn and each.has_endpoints]
            mirrored = [each for each in with_ips if each.kind]
            for each in slices:
                origin, service = each.origin, services[each.origin]
                if each.kind and origin.run.is_live and (not service or service.has_selector):
                    continue  # Kubernetes keeps these, and mirrors none of them.
                if each.fqdn:
                    is_lost = service and service.is_proxied and not self._beside(each, with_ips)
                    problem = "FQDN slices are deprecated, and kube-proxy sends no traffic to them"
                    fix = "publish IP addresses, as an ExternalBackend does for host names"
                    origin.report(each.fqdn, Rule.SLICE_FQDN, problem, fix, mild=not is_lost)
                if service and not each.is_generated:
                    _check_ports(each, name, service)
                if each.is_hand_made:
                    _check_neighbours(each, service, self._beside(each, mirrored))
                if origin.run.is_live:
                    if has_all_services and name:
                        _check_service_exists(each, name, service)
                elif not service and each.is_hand_made and each.node.text == name:
                    self._services.check_missing(origin, each.node, is_sure=has_all_services)
            if name:
                _check_overlap(slices)

    def _beside(self, one: _Slice, others: list[_Slice]) -> _Slice | None:
        return next((e for e in others if self._clusters.share(one.origin, e.origin)), None)


def _of_slice(subject: Subject) -> _Slice:
    root = subject.manifest.root
    labels, is_live = root["metadata"]["labels"], subject.origin.run.is_live
    return _Slice(
        subject.origin,
        labels[SERVICE_NAME],
        labels[SERVICE_NAME].string,
        ports={port_of(e["name"], e): e["name"] or e for e in root["ports"].items},
        has_endpoints=bool(root["endpoints"].items) and not subject.is_fragment,
        is_generated=is_generated(subject.manifest),
        owner=controller_of(root["metadata"]),
        manager=labels[MANAGED_BY].string,
        fqdn=root["addressType"] if root["addressType"].text == "FQDN" else ABSENT,
        addresses=tuple(e.text for e in root.select("endpoints.*.addresses.*" * is_live)),
    )


def _of_endpoints(subject: Subject) -> _Slice:
    origin, root = subject.origin, subject.manifest.root
    labels = root["metadata"]["labels"]
    ports = {port_of(e["name"], e): e["name"] or e for e in root.select("subsets.*.ports.*")}
    is_mirrored = labels[_SKIP_MIRROR].text != "true"
    is_made = not is_mirrored or bool(labels["endpoints.kubernetes.io/managed-by"])
    name = root["metadata"]["name"]
    return _Slice(origin, name, origin.name, ports, is_mirrored, is_made, kind=root["kind"])


def _check_neighbours(each: _Slice, service: Service | None, mirrored: _Slice | None) -> None:
    origin, name = each.origin, quoted(each.service_name)
    if each.kind and origin.run.version >= Version(1, 33):
        problem = "Kubernetes 1.33 deprecated Endpoints"
        fix = "write an EndpointSlice, or have `slicekit migrate` make an ExternalBackend of them"
        origin.report(each.kind, Rule.DEPRECATED_KIND, problem, fix)
    if service and service.has_selector:
        harm = "replace these addresses" if each.kind else "share the traffic with this slice"
        problem = f"the Service {name} has a selector, so the Pods that it matches {harm}"
        fix = "remove the selector"
        origin.report(each.node, Rule.SLICE_BESIDE_SELECTOR, problem, fix, about=service.origin)
    elif mirrored and not each.kind:
        problem = (
            f"Kubernetes mirrors the Endpoints {name} into slices that share the "
            "traffic with this one"
        )
        fix = f'delete the Endpoints, or label it {_SKIP_MIRROR}: "true"'
        origin.report(each.node, Rule.SLICE_BESIDE_ENDPOINTS, problem, fix, about=mirrored.origin)


def _check_addresses(subject: Subject) -> None:
    root = subject.manifest.root
    family = root["addressType"].text
    for endpoint in root["endpoints"].items if family in ("IPv4", "IPv6") else ():
        for address in endpoint["addresses"].items:
            if _HOST_NAME.fullmatch(address.text):
                problem = f"an {family} slice cannot hold the host name {quoted(address.text)}"
                fix = "give its address, or have an ExternalBackend resolve it"
                subject.report(address, Rule.SLICE_FQDN, problem, fix)


def _check_ports(each: _Slice, name: str, service: Service) -> None:
    if not service.ports or service.origin.is_patched or each.origin.is_patched:
        return
    matched = sum(port in service.ports for port in each.ports)
    # A spare port costs nothing while every port of the Service is served.
    mild = matched == len(service.ports) or not service.is_proxied or service.has_selector
    strays = [port for port in each.ports if port not in service.ports]
    if not strays and (each.ports or not each.has_endpoints):
        return
    offered = listed(f"{port or '(unnamed)'}/{protocol}" for port, protocol in service.ports)
    fix = f"use the name and protocol of one of its ports: {offered}"
    report = partial(each.origin.report, rule=Rule.SLICE_PORT, fix=fix, about=service.origin)
    for port, protocol in (each for each in strays if not has_placeholder(each[0])):
        what = f"{protocol} port named {quoted(port)}" if port else f"unnamed {protocol} port"
        problem = f"the Service {quoted(name)} has no {what}, so this port gets no traffic"
        report(each.ports[port, protocol], problem=problem, mild=mild)
    if not each.ports:
        problem = f"the slice has no ports, so the Service {quoted(name)} sends it no traffic"
        # A Pod can lack a named target port.
        report(each.node, problem=problem, mild=mild or not each.is_hand_made)


def _check_service_exists(each: _Slice, name: str, service: Service | None) -> None:
    if not service:
        problem = f"the Service {quoted(name)} does not exist"
        each.origin.report(each.node, Rule.ORPHAN, problem, "create it, or delete the slice")
    elif each.owner["kind"].text == "Service" and each.owner["uid"].text != service.uid:
        problem = f"the slice's owner is not the present Service {quoted(name)}"
        each.origin.report(each.node, Rule.ORPHAN, problem, "delete the slice if it stays")


def _check_reference(subject: Subject) -> None:
    metadata = subject.manifest.root["metadata"]
    owner = metadata["annotations"][_OWNER_ANNOTATION]
    if owner and not controller_of(metadata):
        made = f"it was made for {quoted(owner.text)}"
        problem = f"{made} but has no owner, so nothing will remove it"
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
            each.origin.report(each.node, Rule.DUPLICATE_ADDRESS, problem, fix, about=rival)
