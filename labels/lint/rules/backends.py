"""PodBackends and ExternalBackends against their Service."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from slicekit.labels.identity import DEFAULT_PREFIX
from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.selections import Selection, Use, labelled, scope_of
from slicekit.labels.lint.rules.services import Service, Services
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.run import Origin


class _Backend(NamedTuple):
    origin: Origin
    service_name: Node
    overrides: dict[str, Node] | None
    """An ExternalBackend's `ports`, by name."""
    selections: list[Selection]


class Backends:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._backends: list[_Backend] = []

    def add(self, subject: Subject) -> None:
        manifest, spec = subject.manifest, subject.manifest.root["spec"]
        if manifest.group != DEFAULT_PREFIX or subject.is_fragment:
            return
        overrides, found = None, []
        if manifest.kind == "ExternalBackend":
            overrides = {each["name"].string: each["name"] or each for each in spec["ports"].items}
        elif manifest.kind != "PodBackend":
            return
        elif not spec["cluster"].string:  # The Pods of another cluster are not in the input.
            found = labelled(subject, Use.BACKEND, spec["selector"])
            for each in found if spec["namespace"].string else ():
                each.scope = scope_of([spec["namespace"].text])
        self._backends.append(_Backend(subject.origin, spec["serviceName"], overrides, found))

    def finish(self, *, has_all_services: bool) -> Iterator[Selection]:
        """Yields the backends' selectors, each with the target ports of its Service."""
        named = [(e, self._services.get(e.origin, e.service_name.string)) for e in self._backends]
        for backend, service in named:
            name, ports = backend.service_name, {}
            if service:
                _check_service(backend, service)
                ports = {(to, protocol): name for (_, protocol), to in service.ports.items() if to}
            else:
                self._services.check_missing(backend.origin, name, is_sure=has_all_services)
            yield from (attrs.evolve(each, ports=ports) for each in backend.selections)


def _check_service(backend: _Backend, service: Service) -> None:
    def report(node: Node, rule: Rule, problem: str, fix: str) -> None:
        problem = f"{service.describe()} {problem}"
        backend.origin.report(node, rule, problem, fix, about=service.origin)

    name = backend.service_name
    if service.has_selector or service.is_external:
        what = "is an ExternalName" if service.is_external else "has a selector"
        fix = "change its type" if service.is_external else "remove the selector"
        report(name, Rule.BACKEND_SERVICE, f"{what}, so the backend publishes nothing", fix)
    targets = {port: target for (port, _), target in service.ports.items()}
    is_unknown = any(map(has_placeholder, (*targets, *(backend.overrides or ()))))
    if backend.overrides is None or is_unknown or service.origin.is_patched:
        return
    for port, node in backend.overrides.items():
        if port not in targets:
            what = f"port named {quoted(port)}" if port else "unnamed port"
            fix = f"use the name of one of its ports: {listed(targets)}"
            report(node, Rule.BACKEND_PORT, f"has no {what}, so this entry does nothing", fix)
    for port, target in targets.items():
        is_named = target and not target.isdigit() and not has_placeholder(target)
        if is_named and port not in backend.overrides:
            problem = f"has the named targetPort {quoted(target)}, which only a Pod could resolve"
            fix = f"give its number in spec.ports, under the name {quoted(port)}"
            report(name, Rule.BACKEND_PORT, problem, fix)
