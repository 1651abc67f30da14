"""What selectors select, and an index that finds it without looking at the rest."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import attrs

from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules.expressions import Condition
from slicekit.labels.lint.rules.pods import PodTemplate, controller_of, hook_of, is_copy
from slicekit.labels.lint.rules.subject import Origin, Subject

NAMESPACE_NAME = "kubernetes.io/metadata.name"
MAX_MATCHES = 100
"""A selector is judged by its first matches, so that broad ones cost no more than narrow ones."""

Scope = tuple[str, ...] | None
"""The namespaces that a selector looks in, or None for all."""
Port = tuple[str, str]
"""A name or a number, and a protocol."""

_KIND_SUFFIX = re.compile(r"[-.](?:svc|service|headless|pdb|deploy|deployment|sts|monitor)$")


@attrs.define(eq=False)
class Target:
    """A Pod or the template of some, a Service or a Namespace."""

    origin: Origin
    node: Node
    kind: str
    name: str
    namespace: str
    """Empty if the manifest leaves it open. It may then turn out to be any."""
    labels: dict[str, str]
    beside: dict[str, str] = attrs.Factory(dict)
    """What is easily taken for its labels: those of the workload, or the Service's selector."""
    ports: frozenset[Port] = frozenset()
    passing: str = ""
    """`Job`, `hook` or `test` for Pods that run once and serve nothing."""
    is_copy: bool = False
    is_patched: bool = False

    @property
    def is_certain(self) -> bool:
        """Whether the labels will be deployed as they are here."""
        return not self.is_patched and not any(map(has_placeholder, chain(*self.labels.items())))

    def describe(self) -> str:
        return self.origin.describe(self.node)


def pods_of(subject: Subject, template: PodTemplate) -> Target:
    manifest, spec = subject.manifest, template.node["spec"]
    target = _target(subject, template.node["metadata"])
    if template.node is not manifest.root:
        target.beside = manifest.root["metadata"]["labels"].strings()
    target.ports = frozenset(
        (port[field].text, port["protocol"].string or "TCP")
        for container in (*spec["containers"].items, *spec["initContainers"].items)
        for port in container["ports"].items
        for field in ("name", "containerPort")
    )
    # A chart can install a lasting workload as a hook.
    if template.is_job or manifest.kind == "Pod":
        owner = controller_of(manifest.root["metadata"])
        is_job = template.is_job or (owner is not None and owner["kind"].text == "Job")
        target.passing = hook_of(manifest) or ("Job" if is_job else "")
    target.is_copy = is_copy(manifest)
    return target


def service_of(subject: Subject) -> Target:
    root = subject.manifest.root
    target = _target(subject, root["metadata"])
    target.beside = root["spec"]["selector"].strings()
    target.ports = frozenset((port["name"].text, "TCP") for port in root["spec"]["ports"].items)
    return target


def namespace_of(subject: Subject) -> Target:
    target = _target(subject, subject.manifest.root["metadata"])
    target.labels[NAMESPACE_NAME] = target.name
    return target


def _target(subject: Subject, metadata: Node) -> Target:
    manifest = subject.manifest
    return Target(
        subject.origin,
        metadata.key("labels"),
        manifest.kind,
        manifest.name,
        "" if has_placeholder(manifest.namespace) else manifest.namespace,
        metadata["labels"].strings(),
        is_patched=subject.is_patched,
    )


def stem(name: str) -> str:
    """The name that `cart-svc` and `cart-deployment` share."""
    return _KIND_SUFFIX.sub("", name)


class Clause(NamedTuple):
    """Holds if the target has one of some labels."""

    labels: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, condition: Condition) -> "Clause":
        return cls(frozenset((condition.key, value) for value in condition.values))


class Index:
    """Targets by namespace and label."""

    def __init__(self, labelled: Iterable[tuple[Target, dict[str, str]]]) -> None:
        self._labels = dict(labelled)
        self._by_namespace: dict[str | None, list[Target]] = {None: list(self._labels)}
        for target in self._labels:
            self._by_namespace.setdefault(target.namespace, []).append(target)
        self._lists: dict[str | None, dict[object, list[Target]]] = {}
        self._matches: dict[object, list[Target]] = {}

    def matching(
        self, scope: Scope, conditions: Sequence[Condition], clauses: Sequence[Clause] = ()
    ) -> list[Target]:
        """The first MAX_MATCHES targets that meet every condition and clause."""
        if not self._labels:
            return []
        question = (scope, *(each[1:] for each in conditions), *clauses)
        if question not in self._matches:
            found = self._search(scope, conditions, clauses)
            self._matches[question] = list(islice(found, MAX_MATCHES))
        return self._matches[question]

    def _lists_in(self, namespace: str | None) -> dict[object, list[Target]]:
        """The targets of a namespace, or of all, by label, by key, and all of them under None."""
        if namespace not in self._lists:
            lists = self._lists[namespace] = defaultdict(
                list, {None: self._by_namespace[namespace]}
            )
            for target in self._by_namespace[namespace]:
                for label in self._labels[target].items():
                    lists[label].append(target)
                    lists[label[0]].append(target)
        return self._lists[namespace]

    def _search(
        self, scope: Scope, conditions: Sequence[Condition], clauses: Sequence[Clause]
    ) -> Iterator[Target]:
        """Looks only at the targets that have the rarest of the labels that are asked for."""
        namespaces = [None] if scope is None or "" in scope else [*dict.fromkeys(scope), ""]
        in_scope = [self._lists_in(each) for each in namespaces if each in self._by_namespace]
        needs: list[Sequence[object]] = [[None], *(sorted(each.labels) for each in clauses)]
        for each in conditions:
            if each.operator == "In":
                needs.append([(each.key, value) for value in sorted(each.values)])
            elif each.operator == "Exists":
                needs.append([each.key])
        choices = ([lists.get(entry, ()) for lists in in_scope for entry in need] for need in needs)
        shortest = min(choices, key=lambda lists: sum(map(len, lists)))
        for target in chain(*shortest):
            labels = self._labels[target]
            if all(each.holds(labels) for each in conditions) and not any(
                labels.items().isdisjoint(each.labels) for each in clauses
            ):
                yield target
