"""Builds, and as much of what Kustomize does to an object as it takes to avoid false findings."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import Map, Node, Scalar
from slicekit.labels.lint.reading.sources import Borrowed, Source

Pairs = tuple[tuple[Borrowed, Borrowed], ...]

_WORKLOADS = ("Deployment", "ReplicaSet", "DaemonSet", "StatefulSet")
_TEMPLATE = "spec.template.metadata.labels"
_TEMPLATES = dict.fromkeys([*_WORKLOADS, "ReplicationController", "Job"], _TEMPLATE)
_TEMPLATES["CronJob"] = f"spec.jobTemplate.{_TEMPLATE}"
_SELECTORS = dict.fromkeys([*_WORKLOADS, "PodDisruptionBudget"], "spec.selector.matchLabels")
_SELECTORS |= dict.fromkeys(["Service", "ReplicationController"], "spec.selector")


@attrs.define(eq=False)
class Build:
    """Objects that are deployed together: those of a chart, of a Kustomize folder, or the rest."""

    name: str = ""
    folder: Path | None = None
    values: tuple[Path, ...] = ()
    defined_in: tuple[Path, ...] = ()
    """The files by which the settings can put it in a cluster. The most telling comes first."""
    within: tuple["Unit", ...] = ()
    """The units of the HelmRelease or Application that declares it."""
    destination: str = ""
    """The cluster that an Application names."""
    namespace: str | None = None
    """That of a chart's release, empty if it is left open, or None if this is no chart."""
    twin_of: "Build | None" = None
    """Set on a second release, which is rendered only to see whether the two would collide."""
    is_whole: bool = True
    """False if some of its objects come from a URL, a chart or a plugin, and were not read."""

    def name_beside(self, source: Source) -> str:
        """Its name, or nothing where the name of one of its files says as much."""
        file = source.identity
        is_plain = isinstance(file, Path) and self.folder and file.is_relative_to(self.folder)
        return "" if is_plain and not self.values and not self.within else self.name

    def units(self, source: Source) -> tuple["Unit", ...]:
        """What is deployed whole or not at all, the largest first."""
        if self.folder:
            return (*self.within, self)
        file = source.real_path
        return (*map(str, reversed(file.parents)), str(file)) if file else ()


Unit = Build | str
"""A build, or a folder or file of plain manifests."""


class Patch(NamedTuple):
    """The objects whose labels, selectors or ports a patch may change. Empty text means any."""

    kind: str = ""
    name: str = ""


@attrs.frozen
class Overlay:
    """All that the kustomizations between the top of a build and a file do to the file."""

    build: Build
    files: frozenset[Path] = frozenset()
    """The real paths of the other files that shape the result."""
    namespace: Borrowed | None = None
    labels: Pairs = ()
    """The innermost come first, so that the outer ones override them."""
    template_labels: Pairs = ()
    selector_labels: Pairs = ()
    patches: frozenset[Patch] = frozenset()
    prefix: str = ""
    suffix: str = ""
    has_variables: bool = False
    has_own_fields: bool = False
    """Labels and names also go to fields that the user has configured, as for custom kinds."""
    is_patch: bool = False

    def apply(self, manifest: Manifest) -> Manifest:
        root, kind = manifest.root, "" if manifest.is_custom else manifest.kind
        for path, pairs in (
            ("metadata.labels", self.labels),
            (_TEMPLATES.get(kind), self.template_labels),
            (_SELECTORS.get(kind), self.selector_labels),
        ):
            if path and pairs and not self.is_patch:
                root = _add(root, path.split("."), pairs)
        if self.namespace is not None:
            field = "name" if kind == "Namespace" else "namespace"
            root = _add(root, ["metadata"], [(_text(field), self.namespace)])
        elif self.build.namespace and not manifest.namespace and manifest.is_namespaced:
            root = _add(root, ["metadata"], [(_text("namespace"), _text(self.build.namespace))])
        is_same = root is manifest.root
        return manifest if is_same else Manifest(root, manifest.api_version, manifest.kind)

    def extend(self, selector: Node) -> Node:
        """A selector of Pods in a network policy or a placement, which Kustomize only adds to."""
        is_extended = self.selector_labels and selector["matchLabels"]
        return _add(selector, ["matchLabels"], self.selector_labels) if is_extended else selector

    def name_of(self, manifest: Manifest) -> str:
        """The name under which it will be deployed."""
        is_kept = manifest.kind in ("Namespace", "CustomResourceDefinition", "APIService")
        return manifest.name if is_kept else f"{self.prefix}{manifest.name}{self.suffix}"

    def hides(self, manifest: Manifest) -> bool:
        """Whether the build changes the object in a way that `apply` does not know."""
        if self.is_patch or not (self.patches or self.has_own_fields):
            return False
        is_configured = self.has_own_fields and self.labels and manifest.is_custom
        if is_configured and any(manifest.root.select("spec.selector spec.template")):
            return True
        renames = self.prefix or self.suffix
        return any(
            kind in ("", manifest.kind)
            and (name in ("", manifest.name) or (renames and manifest.name in name))
            for kind, name in self.patches
        )


PLAIN = Overlay(Build())
"""For a file that is deployed as it is written."""
ASSERTION = Overlay(PLAIN.build, is_patch=True)
"""For what a test expects some program to have made. No server is sent it."""


def _text(text: str, at: int = 0) -> Scalar:
    return Scalar(text, True, at, at)


def _add(node: Node, path: Sequence[str], pairs: Iterable[tuple[Scalar, Node]]) -> Node:
    """A copy of `node` with `pairs` in the mapping at `path`, which is made if it is missing."""
    if not isinstance(holder := node or Map([], 0), Map):
        return node
    if path:
        pairs = [(_text(path[0], holder.at), _add(holder[path[0]], path[1:], pairs))]
    return holder.updated(pairs)
