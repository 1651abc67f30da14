"""Indexes between selectors and labelled objects, both ways. Neither scans a namespace."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from slicekit.labels import Selector

Holder = TypeVar("Holder")
Labels = Mapping[str, str]
_Step = tuple[str, str | None]
"""A label and its value, or None for any value. The empty label stands for the namespace."""


class _Node(Generic[Holder]):
    __slots__ = ("below", "holders")

    def __init__(self) -> None:
        self.below: dict[_Step, _Node[Holder]] = {}
        self.holders: dict[Holder, Selector] = {}


class SelectorIndex(Generic[Holder]):
    """Finds the selectors that match an object. An empty namespace selects in all of them.

    Selectors hang in a tree, under the labels that they require, so a search visits only branches
    that the object satisfies, however many selectors share a label.
    """

    def __init__(self) -> None:
        self._root: _Node[Holder] = _Node()

    def add(self, holder: Holder, namespace: str, selector: Selector) -> None:
        for path in _paths(namespace, selector):
            node = self._root
            for step in path:
                node = node.below.get(step) or node.below.setdefault(step, _Node())
            node.holders[holder] = selector

    def remove(self, holder: Holder, namespace: str, selector: Selector) -> None:
        for path in _paths(namespace, selector):
            nodes = [self._root]
            for step in path:
                nodes.append(nodes[-1].below[step])
            del nodes[-1].holders[holder]
            for step in reversed(path):
                node = nodes.pop()
                if not node.holders and not node.below:
                    del nodes[-1].below[step]

    def matching(self, namespace: str, labels: Labels) -> list[Holder]:
        nodes = [self._root]
        if not self._root.below and not self._root.holders:
            return []
        steps = [("", namespace), *labels.items(), *((key, None) for key in labels)]
        for node in nodes:
            if below := node.below:
                nodes.extend([below[step] for step in steps if step in below])
        return [
            holder
            for node in nodes
            for holder, selector in node.holders.items()
            if selector.matches(labels)
        ]


def _paths(namespace: str, selector: Selector) -> Iterator[list[_Step]]:
    """Where a selector hangs. Only one set of values branches, or paths would multiply."""
    path: list[_Step] = [("", namespace)] if namespace else []
    choices: list[_Step] = []
    for each in selector.requirements:
        if each.operator == "In" and len(each.values) == 1:
            path.append((each.key, min(each.values)))
        elif each.operator == "In" and not choices:
            choices = [(each.key, value) for value in each.values]
        elif each.operator in ("In", "Exists"):
            path.append((each.key, None))
    yield from ([*path, choice] for choice in choices) if choices else [path]


class LabelIndex:
    """Finds the objects that a selector may match."""

    _EVERY = ("", "")

    def __init__(self) -> None:
        # The keys are in dicts, which take half the memory of sets.
        self._namespaces: dict[str, dict[tuple[str, str], dict[str, None]]] = {}

    def add(self, namespace: str, key: str, labels: Labels) -> None:
        index = self._namespaces.setdefault(namespace, {})
        for pair in (self._EVERY, *labels.items()):
            if pair in index:
                index[pair][key] = None
            else:
                index[pair] = {key: None}

    def remove(self, namespace: str, key: str, labels: Labels) -> None:
        index = self._namespaces[namespace]
        for pair in (self._EVERY, *labels.items()):
            del index[pair][key]
            if not index[pair]:
                del index[pair]
        if not index:
            del self._namespaces[namespace]

    def candidates(self, namespace: str, selector: Selector) -> set[str]:
        """The keys that meet the selector's `In` requirements. The caller checks the others."""
        found: set[str] = set()
        for each in [namespace] if namespace else self._namespaces:
            index = self._namespaces.get(each, {})
            demands = [
                [index.get((demand.key, value), {}) for value in demand.values]
                for demand in selector.requirements
                if demand.operator == "In"
            ]
            demands.sort(key=lambda choices: sum(map(len, choices)))
            keys = set().union(*(demands[0] if demands else [index.get(self._EVERY, {})]))
            for choices in demands[1:]:
                keys = {key for choice in choices for key in choice.keys() & keys}
            found |= keys
        return found
