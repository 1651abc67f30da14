"""Labels that a server lets nobody change, and so must outlast every release."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import KINDS, controller_of, hook_of
from slicekit.labels.lint.rules.expressions import Condition, conditions, equalities
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.run import Files, Move, Origin

_RELEASE_KEYS = ("app.kubernetes.io/version", "helm.sh/chart")
_RELEASE_WORD = re.compile(r"(?:^|[-_./a-z])(?:version|chart|revision|commit|sha|build|tag)$", re.I)
# `version: v1` names a variant that runs beside others, where `1.4.2` names a release.
_RELEASE_VALUE = re.compile(r"[0-9]\.[0-9]|^(?=.*[0-9])[0-9a-f]{7,40}$|^\$")


class Field(NamedTuple):
    title: str
    node: Node
    conditions: list[Condition]

    def terms(self) -> list[str]:
        """A server tells a label from an expression that means the same, so this does too."""
        return sorted(
            f"{each}{'' if each.node.text else ' as an expression'}" for each in self.conditions
        )


def _immutable_fields(manifest: Manifest) -> Iterator[Field]:
    key = (manifest.group, manifest.kind)
    is_workload = key in KINDS and KINDS[key].workload == "spec"
    is_other = key in (("", "PersistentVolumeClaim"), ("batch", "Job"))
    # Of all workloads, only a ReplicationController may change its selector.
    if not ((is_workload and manifest.group) or is_other) or _is_made_anew(manifest):
        return
    spec = manifest.root["spec"]
    yield Field("the selector", spec.key("selector"), list(conditions(spec["selector"])))
    if manifest.kind == "Job":
        yield _labels("the Pod template", spec["template"]["metadata"])
    for claim in spec["volumeClaimTemplates"].items if manifest.group == "apps" else ():
        title = f"the claim template {quoted(claim['metadata']['name'].text)}"
        yield _labels(title, claim["metadata"])
        selector = claim["spec"].key("selector")
        yield Field(f"the selector of {title}", selector, [*conditions(claim["spec"]["selector"])])


def _labels(title: str, metadata: Node) -> Field:
    return Field(title, metadata.key("labels"), list(equalities(metadata["labels"])))


def _is_made_anew(manifest: Manifest) -> bool:
    """Whether each release makes the object again, so that it is never updated."""
    metadata = manifest.root["metadata"]
    annotations = metadata["annotations"]
    forced = annotations["kustomize.toolkit.fluxcd.io/force"].text.lower() == "enabled"
    replaced = "Force=true" in annotations["argocd.argoproj.io/sync-options"].text
    is_passing = manifest.root["spec"]["ttlSecondsAfterFinished"] or hook_of(manifest)
    return bool(forced or replaced or is_passing or controller_of(metadata) or not metadata["name"])


def check_release_labels(subject: Subject) -> None:
    name = _dashed(subject.manifest.name)
    if subject.manifest.kind == "Job" and re.search(r"-(?=[a-z]*[0-9])[a-z0-9]+$", name):
        return  # Its name ends in a revision or a hash.
    for field in _immutable_fields(subject.manifest):
        for each in field.conditions:
            for value in each.values if each.operator == "In" else ():
                is_release = _RELEASE_VALUE.search(value) and _RELEASE_WORD.search(each.key)
                if (is_release or each.key in _RELEASE_KEYS) and _dashed(value) not in name:
                    problem = (
                        f"{quoted(each.key)} changes with each release, but {field.title} of a "
                        f"{subject.manifest.kind} cannot, so the next upgrade will be refused"
                    )
                    fix = "remove the label from here, and recreate the object once"
                    subject.report(each.node, Rule.VERSION_IN_IMMUTABLE, problem, fix)


def _dashed(text: str) -> str:
    return text.replace(".", "-").removeprefix("v")


class Snapshot:
    """The immutable fields of every object, to compare one commit with another."""

    def __init__(self, now: Move = Path) -> None:
        """`now` maps the paths of an earlier commit."""
        self._now = now
        self._objects: dict[tuple[str, ...], dict[Files, list[tuple[Origin, list[Field]]]]] = {}

    def add(self, subject: Subject) -> None:
        manifest, origin = subject.manifest, subject.origin
        if fields := list(_immutable_fields(manifest)):
            identity = (manifest.group, manifest.kind, manifest.namespace, origin.name)
            entries = self._objects.setdefault(identity, {}).setdefault(origin.files(self._now), [])
            entries.append((origin, [] if origin.is_patched else fields))

    def check_against(self, base: "Snapshot", ref: str) -> None:
        for identity, homes in self._objects.items():
            earlier = base._objects.get(identity, {})
            # A namesake in another home is for another cluster, unless it has left that home.
            moved = [each for home in earlier if home not in homes for each in earlier[home]]
            for home, entries in homes.items():
                versions = [fields for _, fields in earlier.get(home, moved)]
                for origin, fields in entries if all(versions) else ():
                    for field in fields:
                        _check_unchanged(origin, field, versions, ref)


def _check_unchanged(origin: Origin, field: Field, versions: list[list[Field]], ref: str) -> None:
    before = [each.terms() for fields in versions for each in fields if each.title == field.title]
    now = field.terms()
    if before and now not in before:
        changes = [
            f"{verb} {', '.join(terms[:5])}"
            for verb, new, old in (("gains", now, before[0]), ("loses", before[0], now))
            if (terms := [each for each in new if each not in old])
        ]
        problem = (
            f"{field.title} has changed since {quoted(ref)}, and a server refuses that update: it "
            f"{' and '.join(changes) or 'repeats a condition'}"
        )
        fix = "undo the change, or rename or recreate the object"
        origin.report(field.node, Rule.IMMUTABLE_CHANGE, problem, fix)
