"""The Services of the input, for the slices and backends that name one."""

from functools import cached_property
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.inputs.overlays import Build
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.clusters import Clusters
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.targets import Port, port_of
from slicekit.labels.lint.run import Origin
from slicekit.labels.lint.spelling import Spellings


class Service(NamedTuple):
    origin: Origin
    name: Node
    ports: dict[Port, str]
    """From the name and protocol of each port, which is how kube-proxy knows it, to its target."""
    has_selector: bool
    is_external: bool
    is_proxied: bool
    uid: str

    def describe(self) -> str:
        return self.origin.describe(self.name)


class Services:
    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self._by_name: dict[str, dict[str, list[Service]]] = {}
        """By name, then by namespace."""
        self._unused: dict[Build, dict[str, Service]] = {}
        """Those without a selector that nothing has named."""

    def add(self, subject: Subject) -> None:
        manifest, origin = subject.manifest, subject.origin
        if (manifest.group, manifest.kind) != ("", "Service"):
            return
        metadata, spec = manifest.root["metadata"], manifest.root["spec"]
        is_external = spec["type"].text == "ExternalName"
        service = Service(
            origin,
            metadata["name"],
            ports={port_of(e["name"], e): e["targetPort"].string for e in spec["ports"].items},
            has_selector=bool(spec["selector"].strings()) and not is_external,
            is_external=is_external,
            is_proxied=spec["clusterIP"].text != "None" and not is_external,
            uid=metadata["uid"].text,
        )
        namespace = origin.namespace or "default"
        self._by_name.setdefault(origin.name, {}).setdefault(namespace, []).append(service)
        if origin.build.folder and not (service.has_selector or is_external):
            self._unused.setdefault(origin.build, {})[origin.name] = service

    def get(self, user: Origin, name: str) -> Service | None:
        """Where it is defined several times, only what all definitions bear out."""
        found = self._by_name.get(name, {}).get(user.namespace or "default", [])
        found = [each for each in found if each.origin.home == user.home] or found
        if not (found := [each for each in found if self._clusters.share(user, each.origin)]):
            return None
        self._unused.get(user.build, {}).pop(name, None)
        return max(found, key=lambda each: each.origin.is_patched)._replace(
            ports={port: target for each in found for port, target in each.ports.items()},
            has_selector=all(each.has_selector and not each.origin.is_patched for each in found),
            is_external=all(each.is_external for each in found),
            is_proxied=all(each.is_proxied for each in found),
        )

    def check_missing(self, user: Origin, name: Node, *, is_sure: bool) -> None:
        """For a name that `get` does not find. Unless `is_sure`, the Service may be elsewhere."""
        namesakes = self._named(user, name.text)
        is_open = any(not each.namespace for each in (user, *(e.origin for e in namesakes)))
        is_unknown = user.is_patched or user.overlay.has_own_fields or has_placeholder(name.text)
        if not name.string or is_unknown or (namesakes and is_open):
            return
        alike = (e for like in self._spellings.like(name.text) for e in self._named(user, like))
        misspelt = (e for e in alike if len({user.namespace, e.origin.namespace} - {""}) < 2)
        # Kustomize and charts give names a prefix, but cannot know that this text is a name.
        unused = self._unused.get(user.build, {})
        renamed = (unused[each] for each in unused if f"-{name.text}-" in f"-{each}-")
        problem = f"there is no Service {quoted(name.text)}, so these endpoints get no traffic"
        mild = True
        if near := next((each for each in namesakes if not each.has_selector), None):
            problem += f": {near.describe()} is in another namespace"
            fix = "put both in one namespace"
        elif near := next(misspelt, None):
            problem += f": {near.describe()} is spelt nearly so"
            fix = f"write {near.origin.name}"
        elif near := next(renamed, None):
            problem += f": {near.describe()} is deployed as {quoted(near.origin.name)}"
            fix, mild = "write that name, or have the build fill it in", False
        elif is_sure and user.build.is_whole:
            fix = "add the Service, or correct the name"
        else:
            return
        about = near.origin if near else ""
        user.report(name, Rule.MISSING_SERVICE, problem, fix, mild=mild, about=about)

    def _named(self, user: Origin, name: str) -> list[Service]:
        every = (each for found in self._by_name.get(name, {}).values() for each in found)
        return [each for each in every if self._clusters.share(user, each.origin)]

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self._by_name)
