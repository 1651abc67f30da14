"""What selectors select, and an index that finds it without looking at the rest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import attrs

from slicekit.labels.lint.inputs.overlays import Unit
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules.catalog import PodTemplate, controller_of, hook_of
from slicekit.labels.lint.rules.expressions import Condition
from slicekit.labels.lint.rules.registry import NAMESPACE_NAME
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.run import Origin

MAX_MATCHES = 100
"""A selector is judged by its first matches, so that broad ones cost no more than narrow ones."""

Scope = tuple[str, ...] | None
"""The namespaces that a selector looks in, or None for all."""
Port = tuple[str, str]
"""A name or a number, and a protocol."""
Clause = frozenset[tuple[str, str]]
"""Holds if the target has one of these labels."""


def port_of(name: Node, port: Node) -> Port:
    return name.string, port["protocol"].string or "TCP"


@attrs.define(eq=False)
class Target:
    """A Pod or the template of some, or any other object that has labels."""

    origin: Origin
    node: Node
    kind: str
    labels: dict[str, str]
    beside: dict[str, str] = attrs.Factory(dict)
    """What is easily taken for its labels: those of the workload, or the Service's selector."""
    ports: frozenset[Port] = frozenset()
    passing: str = ""
    """`Job`, `hook` or `test` for Pods that run once and serve nothing."""
    is_copy: bool = False
    """A controller made it from a template."""

    @property
    def is_certain(self) -> bool:
        """Whether the labels will be deployed as they are here."""
        texts = " ".join(chain(*self.labels.items()))
        return not (self.origin.is_patched or has_placeholder(texts) or "ENC[" in texts)

    def describe(self) -> str:
        return self.origin.describe(self.node)


def pods_of(subject: Subject, template: PodTemplate) -> Target:
    manifest, spec = subject.manifest, template.node["spec"]
    target = _labelled(subject, template.node["metadata"])
    if template.node is not manifest.root:
        target.beside = manifest.root["metadata"]["labels"].strings()
    target.ports = frozenset(
        port_of(port[field], port)
        for container in (*spec["containers"].items, *spec["initContainers"].items)
        for port in container["ports"].items
        for field in ("name", "containerPort")
    )
    owner = controller_of(manifest.root["metadata"])
    # A chart can install a lasting workload as a hook.
    if template.is_job or manifest.kind == "Pod":
        is_job = template.is_job or owner["kind"].text == "Job"
        target.passing = hook_of(manifest) or ("Job" if is_job else "")
    target.is_copy = bool(owner) and manifest.kind in ("Pod", "ReplicaSet", "Job")
    return target


def target_of(subject: Subject) -> Target:
    root = subject.manifest.root
    target = _labelled(subject, root["metadata"])
    if target.kind == "Service":
        target.beside = root["spec"]["selector"].strings()
        target.ports = frozenset((port["name"].text, "TCP") for port in root["spec"]["ports"].items)
    elif target.kind == "Namespace":
        target.labels[NAMESPACE_NAME] = subject.origin.name
    return target


def _labelled(subject: Subject, metadata: Node) -> Target:
    labels = metadata["labels"].strings()
    return Target(subject.origin, metadata.key("labels"), subject.manifest.kind, labels)


class Index:
    """Targets by namespace and label."""

    def __init__(self, labelled: Iterable[tuple[Target, dict[str, str]]]) -> None:
        self._labels = dict(labelled)
        self._by_namespace: dict[str | None, list[Target]] = {None: list(self._labels)}
        for target in self._labels:
            self._by_namespace.setdefault(target.origin.namespace, []).append(target)
        self._lists: dict[str | None, dict[object, list[Target]]] = {}
        self._answers: dict[object, list[Target]] = {}

    def matching(
        self, home: Unit, scope: Scope, conditions: Sequence[Condition], *clauses: Clause
    ) -> list[Target]:
        """The first MAX_MATCHES targets that meet all, and as many of `home`, which come first."""
        if not self._labels:
            return []
        found = self._first(None, scope, conditions, clauses)
        if len(found) == MAX_MATCHES:
            return list(dict.fromkeys([*self._first(home, scope, conditions, clauses), *found]))
        return sorted(found, key=lambda each: each.origin.home != home) if found[1:] else found

    def _lists_in(self, namespace: str | None) -> dict[object, list[Target]]:
        """The targets of a namespace, or of all: by label, by key, by home, and all under None."""
        if namespace not in self._lists:
            lists = self._lists[namespace] = defaultdict(list)
            for target in self._by_namespace[namespace]:
                labels = self._labels[target]
                for entry in (*labels.items(), *labels, (target.origin.home,), (None,)):
                    lists[entry].append(target)
        return self._lists[namespace]

    def _first(
        self, home: Unit | None, scope: Scope, terms: Sequence[Condition], clauses: Sequence[Clause]
    ) -> list[Target]:
        """Looks only at the targets that have the rarest of the labels that are asked for."""
        if (question := (home, scope, *[each[1:] for each in terms], *clauses)) in self._answers:
            return self._answers[question]
        namespaces = [None] if scope is None or "" in scope else [*dict.fromkeys(scope), ""]
        in_scope = [self._lists_in(each) for each in namespaces if each in self._by_namespace]
        needs: list[Sequence[object]] = [[(home,)], *map(sorted, clauses)]
        needs += ([(e.key, v) for v in sorted(e.values)] for e in terms if e.operator == "In")
        needs += ([each.key] for each in terms if each.operator == "Exists")
        choices = ([lists.get(entry, ()) for lists in in_scope for entry in need] for need in needs)
        found = (
            target
            for target in chain(*min(choices, key=lambda lists: sum(map(len, lists))))
            if all(each.holds(self._labels[target]) for each in terms)
            if not any(map(self._labels[target].items().isdisjoint, clauses))
            if home is None or home == target.origin.home
        )
        return self._answers.setdefault(question, list(islice(found, MAX_MATCHES)))
