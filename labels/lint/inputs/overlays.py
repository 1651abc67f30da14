"""What Kustomize does to an object's labels and namespace, worked out without running it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import ABSENT, List, Map, Node, Scalar
from slicekit.labels.lint.reading.sources import Borrowed, Source

Pairs = tuple[tuple[Borrowed, Borrowed], ...]

# Kustomize's own table. It makes what is missing on a path, unless the path ends in `?`.
_TEMPLATE = "spec.template.metadata.labels"
_TEMPLATES = {
    "ReplicationController": [_TEMPLATE],
    "Deployment": [_TEMPLATE],
    "ReplicaSet": [_TEMPLATE],
    "DaemonSet": [_TEMPLATE],
    "StatefulSet": [_TEMPLATE, "spec.volumeClaimTemplates.*.metadata.labels"],
    "Job": [_TEMPLATE],
    "CronJob": ["spec.jobTemplate.metadata.labels", f"spec.jobTemplate.{_TEMPLATE}"],
}
_SELECTOR = "spec.selector.matchLabels"
_PLACEMENT = [
    f"spec.template.spec.{term}.labelSelector.matchLabels?"
    for term in (
        "topologySpreadConstraints.*",
        *(
            f"affinity.{affinity}.{terms}"
            for affinity in ("podAffinity", "podAntiAffinity")
            for terms in (
                "requiredDuringSchedulingIgnoredDuringExecution.*",
                "preferredDuringSchedulingIgnoredDuringExecution.*.podAffinityTerm",
            )
        ),
    )
]
_SELECTORS = {
    "Service": ["spec.selector"],
    "ReplicationController": ["spec.selector"],
    "Deployment": [_SELECTOR, *_PLACEMENT],
    "StatefulSet": [_SELECTOR, *_PLACEMENT],
    "ReplicaSet": [_SELECTOR],
    "DaemonSet": [_SELECTOR],
    "Job": [f"{_SELECTOR}?"],
    "CronJob": [f"spec.jobTemplate.{_SELECTOR}?"],
    "PodDisruptionBudget": [f"{_SELECTOR}?"],
    "NetworkPolicy": [
        f"spec.{holder}podSelector.matchLabels?"
        for holder in ("", "ingress.*.from.*.", "egress.*.to.*.")
    ],
}


@attrs.define(eq=False)
class Build:
    """Objects that are deployed together: those of a chart, of a Kustomize folder, or the rest."""

    name: str = ""
    folder: Path | None = None
    values: tuple[Path, ...] = ()
    is_whole: bool = True
    """False if some of its objects come from a URL, a chart or a plugin, and were not read."""

    def name_beside(self, source: Source) -> str:
        """Its name, or nothing where the name of one of its files says as much."""
        file = source.identity
        is_plain = isinstance(file, Path) and self.folder and file.is_relative_to(self.folder)
        return "" if is_plain and not self.values else self.name


class AddedLabels(NamedTuple):
    pairs: Pairs
    to_templates: bool
    to_selectors: bool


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
    labels: tuple[AddedLabels, ...] = ()
    """The innermost come first, so that the outer ones override them."""
    patches: frozenset[Patch] = frozenset()
    renames: bool = False
    has_variables: bool = False
    has_own_fields: bool = False
    """Labels also go to fields that the user has configured, as for custom kinds."""
    is_patch: bool = False

    def apply(self, manifest: Manifest) -> Manifest:
        if not self.labels and self.namespace is None:
            return manifest
        root = manifest.root
        kind = "" if _is_custom(manifest) else manifest.kind
        for pairs, to_templates, to_selectors in () if self.is_patch else self.labels:
            paths = ["metadata.labels"]
            paths += _TEMPLATES.get(kind, ()) if to_templates or to_selectors else ()
            paths += _SELECTORS.get(kind, ()) if to_selectors else ()
            for path in paths:
                root = _add(root, path, pairs)
        if self.namespace is not None:
            field = "name" if kind == "Namespace" else "namespace"
            root = _add(root, "metadata", [(_key(field, 0), self.namespace)])
        return Manifest(root, manifest.api_version, manifest.kind)

    def hides(self, manifest: Manifest) -> bool:
        """Whether the build changes the object in a way that `apply` does not know."""
        if self.is_patch:
            return False
        if self.has_own_fields and self.labels and _is_custom(manifest):
            spec = manifest.root["spec"]
            if spec["selector"] or spec["template"]:
                return True
        return bool(self.patches) and any(
            kind in ("", manifest.kind)
            and (name in ("", manifest.name) or (self.renames and manifest.name in name))
            for kind, name in self.patches
        )


def _is_custom(manifest: Manifest) -> bool:
    return "." in manifest.group and not manifest.group.endswith(".k8s.io")


def _key(name: str, at: int) -> Scalar:
    return Scalar(name, True, at, at)


def _add(root: Node, path: str, pairs: Sequence[tuple[Scalar, Node]]) -> Node:
    """A copy of `root` with `pairs` in the mapping at `path`."""
    make: Callable[[], Node] = (lambda: ABSENT) if path.endswith("?") else (lambda: Map([], 0))

    def descend(node: Node, names: list[str]) -> Node:
        if names[:1] == ["*"]:
            items = [descend(item, names[1:]) for item in node.items]
            return List(items, node.at) if items else node
        holder = node or make()
        if not isinstance(holder, Map):
            return node
        if not names:
            return holder.updated(pairs)
        child = descend(holder[names[0]], names[1:])
        return (
            node
            if child is holder[names[0]]
            else holder.updated([(_key(names[0], holder.at), child)])
        )

    return descend(root, path.removesuffix("?").split("."))
