"""PodBackends and ExternalBackends against their Service."""

from collections.abc import Iterator

import attrs

from slicekit.labels.identity import DEFAULT_PREFIX
from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.selections import Selection, Use, labelled
from slicekit.labels.lint.rules.services import Service, Services
from slicekit.labels.lint.rules.subject import Origin, Subject


@attrs.frozen
class _Backend:
    origin: Origin
    namespace: str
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
                each.scope = (
                    None if has_placeholder(spec["namespace"].text) else (spec["namespace"].text,)
                )
        self._backends.append(
            _Backend(subject.origin, manifest.namespace, spec["serviceName"], overrides, found)
        )

    def finish(self, *, has_all_services: bool) -> Iterator[Selection]:
        """Yields the backends' selectors, each with the target ports of its Service."""
        for backend in self._backends:
            name = backend.service_name
            if service := self._services.get(backend.namespace, name.string):
                _check_service(backend, service)
                ports = {(to, protocol): name for (_, protocol), to in service.ports.items() if to}
                yield from (attrs.evolve(each, ports=ports) for each in backend.selections)
            else:
                self._services.check_missing(
                    backend.origin, backend.namespace, name, is_sure=has_all_services
                )
                yield from backend.selections


def _check_service(backend: _Backend, service: Service) -> None:
    def report(node: Node, rule: Rule, problem: str, fix: str) -> None:
        problem = f"{service.origin.describe(service.name)} {problem}"
        backend.origin.report(node, rule, problem, fix, other=service.origin)

    name, unused = backend.service_name, "so the backend publishes nothing"
    if service.has_selector:
        report(name, Rule.BACKEND_SERVICE, f"has a selector, {unused}", "remove the selector")
    elif service.is_external:
        report(name, Rule.BACKEND_SERVICE, f"is an ExternalName, {unused}", "change its type")
    targets = {port: target for (port, _), target in service.ports.items()}
    if backend.overrides is None or service.is_patched:
        return
    if any(map(has_placeholder, (*targets, *backend.overrides))):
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
