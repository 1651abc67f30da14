"""The Services of a build, for the slices and backends that name one."""

from functools import cached_property

import attrs

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.subject import Origin, Subject
from slicekit.labels.lint.rules.targets import Port
from slicekit.labels.lint.spelling import Spellings


@attrs.define
class Service:
    origin: Origin
    name: Node
    ports: dict[Port, str]
    """From the name and protocol of each port, which is how kube-proxy knows it, to its target."""
    has_selector: bool
    is_external: bool
    is_proxied: bool
    is_patched: bool
    uid: str


def port_of(port: Node) -> Port:
    return port["name"].string, port["protocol"].string or "TCP"


class Services:
    def __init__(self) -> None:
        self._by_name: dict[str, dict[str, Service]] = {}
        """By name, then by namespace as it is written."""

    def add(self, subject: Subject) -> None:
        manifest = subject.manifest
        if (manifest.group, manifest.kind) != ("", "Service") or subject.origin.overlay.is_patch:
            return
        metadata, spec = manifest.root["metadata"], manifest.root["spec"]
        is_external = spec["type"].text == "ExternalName"
        service = Service(
            subject.origin,
            metadata["name"],
            ports={port_of(each): each["targetPort"].string for each in spec["ports"].items},
            has_selector=bool(spec["selector"].strings()) and not is_external,
            is_external=is_external,
            is_proxied=spec["clusterIP"].text != "None" and not is_external,
            is_patched=subject.is_patched,
            uid=metadata["uid"].text,
        )
        # Files can define one Service several times. Only what all of them bear out is reported.
        known = self._by_name.setdefault(manifest.name, {}).setdefault(manifest.namespace, service)
        known.ports |= service.ports
        known.has_selector &= service.has_selector and not service.is_patched
        known.is_patched |= service.is_patched
        known.is_external &= service.is_external
        known.is_proxied &= service.is_proxied

    def get(self, namespace: str, name: str) -> Service | None:
        found = self._by_name.get(name, {})
        twin = {"": "default", "default": ""}.get(namespace, namespace)
        return found.get(namespace) or found.get(twin)

    def check_missing(self, origin: Origin, namespace: str, name: Node, *, is_sure: bool) -> None:
        """For a name that `get` does not find. Unless `is_sure`, the Service may be elsewhere."""
        namesakes = self._by_name.get(name.text, {})
        is_open = any(not each or has_placeholder(each) for each in (namespace, *namesakes))
        if not name.string or has_placeholder(name.text) or (namesakes and is_open):
            return
        problem = f"there is no Service {quoted(name.text)}, so these endpoints get no traffic"
        misspelt = (
            service
            for like in self._spellings.like(name.text)
            for where, service in self._by_name[like].items()
            if where == namespace or not where or not namespace
        )
        if near := next(misspelt, None):
            problem += f": {near.origin.describe(near.name)} is spelt nearly so"
            fix = f"write {near.name.text}"
        elif near := next((each for each in namesakes.values() if not each.has_selector), None):
            problem += f": {near.origin.describe(near.name)} is in another namespace"
            fix = "put both in one namespace"
        elif is_sure:
            fix = "add the Service, or correct the name"
        else:
            return
        origin.report(name, Rule.MISSING_SERVICE, problem, fix, other=near.origin if near else None)

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self._by_name)
