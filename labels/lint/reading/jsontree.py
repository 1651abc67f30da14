"""JSON to nodes. A YAML parser will not do: it refuses surrogate pairs and values in a row."""

import json
import re
from collections.abc import Iterator

from slicekit.labels.lint.reading import nodes
from slicekit.labels.lint.reading.nodes import List, Map, Node, Scalar, Unreadable

_TOKEN = re.compile(r'[\s,:]*+(?:("(?:[^"\\]++|\\.)*+")|([{\[])|([}\]])|([^\s,\]}]+))')
_STRING, _OPENING, _CLOSING = 1, 2, 3
_VISIBLE = re.compile(r"\S")
# Only the grammar is wanted of this decoder, so it converts no numbers.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def looks_like_json(text: str) -> bool:
    return bool(re.match(r"\s*[{\[]", text))


def documents(text: str) -> Iterator[Node]:
    """Each value of a stream of them. Raises Unreadable."""
    end = 0
    while first := _VISIBLE.search(text, end):
        try:
            end = _DECODER.raw_decode(text, first.start())[1]
        except json.JSONDecodeError as error:
            problem = f"this is not valid JSON: {error.msg.removesuffix(' at')}"
            raise Unreadable(problem, "check the commas, quotes and brackets", error.pos) from None
        except RecursionError:
            raise nodes.too_deep(first.start()) from None
        yield _build(text, first.start(), end)


def _build(text: str, start: int, end: int) -> Node:
    children: list[Node] = []
    unfinished: list[tuple[int, list[Node]]] = []
    for match in _TOKEN.finditer(text, start, end):
        kind = match.lastindex or 0
        token = match[kind]
        at, after = match.span(kind)
        if kind == _STRING:
            string = json.loads(token) if "\\" in token else token[1:-1]
            children.append(Scalar(string, True, at, after))
        elif kind == _OPENING:
            if len(unfinished) == nodes.MAX_DEPTH:
                raise nodes.too_deep(at)
            unfinished.append((at, children))
            children = []
        elif kind == _CLOSING:
            at, siblings = unfinished.pop()
            siblings.append(Map(children, at) if token == "}" else List(children, at))
            children = siblings
        else:
            children.append(Scalar(token, False, at, after))
    return children[0]
