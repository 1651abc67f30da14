"""The object and field at a place in a source. Trees are not kept, so this parses again."""

import bisect
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import NamedTuple

from slicekit.labels.lint.reading.manifests import Manifest, readable_documents
from slicekit.labels.lint.reading.nodes import ABSENT, Node, Scalar
from slicekit.labels.lint.reading.sources import Place, Source
from slicekit.labels.lint.reading.yamltree import sections

_START = attrgetter("at")


class Field(NamedTuple):
    manifest: Manifest
    path: tuple[str | int, ...]
    value: Node
    is_in_value: bool
    """The place is not that of the key."""


def field_at(place: Place) -> Field:
    """The innermost field that starts at `place`, or before it."""
    parts = _sections(place.source)
    start, text = parts[max(bisect.bisect(parts, place.at, key=itemgetter(0)) - 1, 0)]
    at, documents = place.at - start, _documents(text)
    root = node = documents[max(bisect.bisect(documents, at, key=_START) - 1, 0)]
    path: tuple[str | int, ...] = ()
    while node.at + place.is_container <= at and not isinstance(node, Scalar):
        children = node.items or _keys(node)
        if not (number := bisect.bisect(children, at, key=_START)):
            break
        child = children[number - 1]
        path = (*path, number - 1 if node.items else child.text)
        node = child if node.items else node[child.text]
        if node.at < child.at:  # An alias.
            break
        if len(path) == 2 and path[0] == "items" and root["kind"].text.endswith("List"):
            root, path = node, ()
    is_in_value = node.at <= at < node.end if isinstance(node, Scalar) else node.at == at
    manifest = Manifest(root, root["apiVersion"].text, root["kind"].text)
    return Field(manifest, path, node, is_in_value)


def follow(root: Node, path: tuple[str | int, ...]) -> list[tuple[Node, Node]]:
    """The keys and values along as much of `path` as exists. An item is its own key."""
    steps = [(root, root)]
    for step in path:
        node = steps[-1][1]
        if isinstance(step, int) and step < len(node.items):
            steps.append((node.items[step], node.items[step]))
        elif isinstance(step, str) and node[step] is not ABSENT:
            steps.append((node.key(step), node[step]))
        else:
            break
    return steps


@lru_cache(64)
def _keys(node: Node) -> list[Scalar]:
    """In the order of the text, without those that are merged in."""
    return sorted((key for key, _ in node.pairs() if key.at >= node.at), key=_START)


@lru_cache(16)
def _sections(source: Source) -> list[tuple[int, str]]:
    return list(sections(source.text))


@lru_cache(16)
def _documents(section: str) -> list[Node]:
    return list(readable_documents(Source("", section))) or [ABSENT]
