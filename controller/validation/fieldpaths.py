"""From the API server's words about a field to the place in the text that they are about."""

import re
from collections.abc import Iterator

from slicekit.labels.lint.reading.nodes import List, Map, Node

_INDEX = re.compile(r"\[([0-9]{1,9})\]")
_QUOTED_VALUE = re.compile(r'(?:Invalid|Unsupported|Duplicate) value: "([^"\\]*)"')
_WRONG_TYPE = re.compile(r"cannot unmarshal (\w+).*? into Go struct field \w*\.(\S+) of type (\S+)")
_TYPE_NAMES = {
    "array": "a list",
    "bool": "a boolean",
    "number": "a number",
    "object": "a mapping",
    "string": "a string",
}


def locate(root: Node, field: str, message: str) -> Node:
    """The node of `field`, or the nearest thing above it that is written."""
    if wrong := _WRONG_TYPE.search(message):
        found = _of_type(root, wrong[2].split("."), _TYPE_NAMES.get(wrong[1], ""), wrong[3])
        return next(found, root)
    where, node = _follow(root, _as_written(root, field))
    # For a bad label the server names only `metadata.labels`, but it quotes the text.
    if value := _QUOTED_VALUE.search(message):
        where = next((each for each in _nearby(node) if each.text == value[1]), where)
    return where


def _as_written(root: Node, field: str) -> str:
    """The server validates an inner form of each object, in which some fields have moved."""
    if root["kind"].text == "CustomResourceDefinition":
        field = re.sub(r"^spec\.validation\b", "spec.versions[0].schema", field)
        return re.sub(
            r"^spec\.(?=subresources|additionalP|selectableF)", "spec.versions[0].", field
        )
    return (
        field
        if root["spec"]["clusterIPs"]
        else re.sub(r"^spec\.clusterIPs.*", "spec.clusterIP", field)
    )


def _follow(root: Node, path: str) -> tuple[Node, Node]:
    """The deepest key or item on `path`, and its value. Keys can hold dots themselves."""
    where = node = root
    while path := path.removeprefix("."):
        index = _INDEX.match(path)
        if index and int(index[1]) < len(node.items):
            where = node = node.items[int(index[1])]
            path = path[index.end() :]
            continue
        steps = [
            (len(spelling), key, value)
            for key, value in node.pairs()
            for spelling in (key.text, f"[{key.text}]")
            if key.text and path.startswith(spelling) and path[len(spelling) :][:1] in ".["
        ]
        if not steps:
            break
        length, where, node = max(steps, key=lambda step: step[0])
        path = path[length:]
    return where, node


def _nearby(node: Node) -> Iterator[Node]:
    yield node
    yield from node.items
    for pair in node.pairs():
        yield from pair


def _of_type(node: Node, names: list[str], found: str, wanted: str) -> Iterator[Node]:
    """Go's paths leave out list indexes and the keys of maps, and add its embedded structs."""
    if not names:
        if node.type_name == found:
            yield node
        if not wanted.startswith(("map[", "[]")):
            inside = [*node.items, *(value for _, value in node.pairs())]
            yield from (each for each in inside if each.type_name == found)
    elif isinstance(node, List):
        for item in node.items:
            yield from _of_type(item, names, found, wanted)
    elif isinstance(node, Map):
        is_embedded = names[0][:1].isupper()
        yield from _of_type(node if is_embedded else node[names[0]], names[1:], found, wanted)
