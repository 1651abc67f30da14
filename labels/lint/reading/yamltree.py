"""YAML to nodes.

The tree is built here, from libyaml's events, because PyYAML's composer has no limit on depth or
aliases, and refuses an anchor that is defined twice where kubectl does not.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml._yaml import CParser

from slicekit.labels.lint.reading import nodes
from slicekit.labels.lint.reading.nodes import List, Map, Node, PastLimit, Scalar, Unreadable

MAX_EXPANSION = 10_000_000
"""The characters that aliases may add to one source."""

# The dashes come first, since a pattern that starts with plain text is found far faster.
_SEPARATOR = re.compile(r"---(?<![^\n]---)[ \t]*(?:#[^\r\n]*)?\r?$", re.MULTILINE)
_DIRECTIVES = re.compile(r"(?:\s*+[%#].*+)*+\s*")
_SIGNS = (
    (r"(?m)^ *\t", "indent with spaces, not tabs"),
    ("\xa0", "replace the no-break space here or just above with a plain one"),
    (r"(?m)^`", "remove the Markdown fence"),
    (r"(?m)^\s*/\Z|^\s*//", "start comments with #, not //"),
)
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "null")}


def sections(text: str) -> Iterator[tuple[int, str]]:
    """The parts between `---` lines, with their offsets. kubectl, too, reads each by itself."""
    start = 0
    for separator in _SEPARATOR.finditer(text):
        if not _DIRECTIVES.fullmatch(text, start, separator.start()):
            yield _without_bom(text, start, separator.start())
        start = separator.end() + 1
    yield _without_bom(text, start, len(text))


def _without_bom(text: str, start: int, end: int) -> tuple[int, str]:
    """Files that were joined keep their marks, which libyaml leaves out of its offsets."""
    start += text.startswith("\ufeff", start)
    return start, text[start:end]


def _likely_fix(section: str, at: int) -> str:
    """The parser often stumbles a little after the mistake, and some mistakes are invisible."""
    near = "\n".join(section[max(at - 400, 0) : at + 1].split("\n")[-3:])
    return next(
        (fix for sign, fix in _SIGNS if re.search(sign, near)), "check the quotes and indentation"
    )


class YamlReader:
    """Reads the sections of one source, which share the limit on aliases."""

    def __init__(self) -> None:
        self._expansion = 0

    def documents(self, section: str, start: int = 0) -> list[Node]:
        """Raises Unreadable. `start` is the offset of `section` in its source."""
        encoded = section.encode(errors="replace")
        try:
            return self._build(CParser(encoded), start)
        except yaml.MarkedYAMLError as error:
            at = error.problem_mark.index if error.problem_mark else 0
            if "nesting depth" in str(error.problem):  # libyaml reads ahead, to its own limit.
                raise nodes.too_deep(start + at) from None
            if error.context_mark and (at >= len(section.rstrip()) or "key" in str(error.context)):
                at = error.context_mark.index  # Where the unfinished thing began.
            words = " ".join(filter(None, [error.problem, error.context]))
            fix = _likely_fix(section, at)
            raise Unreadable(f"this is not valid YAML: {words}", fix, start + at) from None
        except yaml.reader.ReaderError as error:
            at = len(encoded[: error.position].decode(errors="ignore"))
            problem = f"this is not valid YAML: {error.reason}"
            raise Unreadable(problem, "remove the character", start + at) from None

    def _build(self, parser: Any, start: int) -> list[Node]:
        """The hot loop of the whole linter, hence in one piece."""
        children: list[Node] = []
        unfinished: list[tuple[Any, list[Node], int]] = []
        anchors: dict[str, tuple[Node, int]] = {}
        node: Node
        scalar_event, new = yaml.ScalarEvent, object.__new__
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is scalar_event:
                node = new(Scalar)  # A call of __init__ for each would show in the whole run.
                node.text = event.value
                node.is_string = event.tag not in _TYPED_TAGS if event.tag else event.style != ""
                node.at, node.end = start + event.start_mark.index, start + event.end_mark.index
                children.append(node)
                if event.anchor:
                    anchors[event.anchor] = (node, node.end - node.at)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if len(unfinished) == nodes.MAX_DEPTH:
                    raise nodes.too_deep(start + event.start_mark.index)
                unfinished.append((event, children, self._expansion))
                children = []
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                opening, siblings, expansion_before = unfinished.pop()
                at = start + opening.start_mark.index
                node = Map(children, at) if kind is yaml.MappingEndEvent else List(children, at)
                children = siblings
                children.append(node)
                if opening.anchor:
                    written = start + event.end_mark.index - at
                    anchors[opening.anchor] = (node, written + self._expansion - expansion_before)
            elif kind is yaml.AliasEvent:
                children.append(self._expand(event.anchor, anchors, start + event.start_mark.index))
        return children

    def _expand(self, name: str, anchors: dict[str, tuple[Node, int]], at: int) -> Node:
        if name not in anchors:
            problem = f"the alias *{name[:80]} has no finished anchor above it in this document"
            raise Unreadable(problem, "define the anchor first, or quote the text", at)
        node, size = anchors[name]
        self._expansion += size
        if self._expansion > MAX_EXPANSION:
            problem = f"aliases expand past the limit of {MAX_EXPANSION:,} characters"
            raise PastLimit(problem, "use fewer aliases inside aliases", at)
        return node
