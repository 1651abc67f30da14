"""Indexes between selectors and labelled objects, both ways. Neither scans a namespace."""

from collections.abc import Iterator, Mapping
from itertools import repeat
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
        nodes, found = [self._root], []
        for node in nodes:
            for holder, selector in node.holders.items():
                if selector.matches(labels):
                    found.append(holder)
            if below := node.below:
                for step in (("", namespace), *labels.items(), *zip(labels, repeat(None))):
                    if step in below:
                        nodes.append(below[step])
        return found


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
    """Finds the objects of one namespace that a selector may match."""

    def __init__(self) -> None:
        # Keys by label and value. They are in dicts, which take half the memory of sets, and a
        # value that only one object has, such as a StatefulSet Pod's name, needs no dict at all.
        self._keys: dict[str, dict[str, str | dict[str, None]]] = {}

    def add(self, key: str, labels: Labels) -> None:
        for label, value in labels.items():
            values = self._keys.get(label) or self._keys.setdefault(label, {})
            keys = values.get(value)
            if keys is None:
                values[value] = key
            elif isinstance(keys, str):
                values[value] = {keys: None, key: None}
            else:
                keys[key] = None

    def remove(self, key: str, labels: Labels) -> None:
        for label, value in labels.items():
            values = self._keys[label]
            keys = values[value]
            if isinstance(keys, dict) and len(keys) > 1:
                del keys[key]
            elif len(values) > 1:
                del values[value]
            else:
                del self._keys[label]

    def candidates(self, selector: Selector) -> set[str] | None:
        """The keys that meet the selector's `In` requirements, or None if it has none."""
        demands = [
            [self._having(demand.key, value) for value in demand.values]
            for demand in selector.requirements
            if demand.operator == "In"
        ]
        if not demands:
            return None
        demands.sort(key=lambda choices: sum(map(len, choices)))
        keys: set[str] = set().union(*demands[0])
        for choices in demands[1:]:
            keys = {key for choice in choices for key in choice.keys() & keys}
        return keys

    def _having(self, label: str, value: str) -> dict[str, None]:
        keys = self._keys.get(label, {}).get(value, {})
        return {keys: None} if isinstance(keys, str) else keys
