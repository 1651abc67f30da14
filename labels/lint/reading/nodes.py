"""A document as a tree that remembers where each part was written.

Any node can be asked for a field, its items or its text, and answers with nothing if it has
none. Checks therefore read malformed objects without testing types on the way down.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from slicekit.labels.lint.reading.scalars import Value, as_key, resolve

MAX_DEPTH = 200
_NULLS = frozenset(["", "~", "null", "Null", "NULL"])


class Unreadable(Exception):
    """Text that kubectl cannot read, or that is past a limit."""

    def __init__(self, problem: str, fix: str, at: int = 0) -> None:
        super().__init__(f"{problem}; {fix}")
        self.problem = problem
        self.fix = fix
        self.at = at


class PastLimit(Unreadable):
    """Nothing more is read from a source after this."""


def too_deep(at: int) -> PastLimit:
    return PastLimit(f"nesting is past the limit of {MAX_DEPTH} levels", "flatten the document", at)


@lru_cache(4096)
def _plain_key(text: str) -> str:
    return as_key(resolve(text))


class Node:
    """It is true if the server would see anything here but null."""

    __slots__ = ()
    at = 0
    """The offset in the source's text."""
    text = ""
    items: Sequence["Node"] = ()
    shadowed: Sequence[tuple["Scalar", "Scalar"]] = ()
    """Each key whose value is lost, with the equal key or the `<<` that overrides it."""

    def __getitem__(self, name: str) -> "Node":
        return ABSENT

    def pairs(self) -> Iterable[tuple["Scalar", "Node"]]:
        return ()

    def key(self, name: str) -> "Node":
        """The key of a field, or else this node: the best place for a finding about the field."""
        return self

    def walk(self) -> Iterator["Node"]:
        """This node and all under it, keys included. An alias gives its nodes again."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.items
            for pair in node.pairs():
                pending += pair

    def select(self, paths: str) -> Iterator["Node"]:
        """Those at some paths between spaces. A path has dots, and `*` for each item of a list."""
        for path in paths.split():
            nodes = [self]
            for name in path.split("."):
                nodes = [e for node in nodes for e in (node.items if name == "*" else [node[name]])]
            yield from filter(None, nodes)

    def strings(self) -> dict[str, str]:
        return {key.as_key(): value.string for key, value in self.pairs()}

    @property
    def string(self) -> str:
        """The text, except that null is empty."""
        return ""

    @property
    def is_flat(self) -> bool:
        return all(isinstance(value, Scalar) for _, value in self.pairs())

    @property
    def is_true(self) -> bool:
        return isinstance(self, Scalar) and self.value is True

    @property
    def type_name(self) -> str:
        return "null"

    def data(self, depth: int = 0) -> Any:
        """What kubectl would send."""
        return None


class _Absent(Node):
    def __bool__(self) -> bool:
        return False


ABSENT: Node = _Absent()


class Scalar(Node):
    __slots__ = ("at", "end", "is_string", "text")

    def __init__(self, text: str, is_string: bool, at: int, end: int) -> None:
        self.text = text
        self.is_string = is_string
        """Marked as a string by quotes or a tag. Without that, the text decides."""
        self.at = at
        self.end = end

    def __bool__(self) -> bool:
        return self.is_string or self.text not in _NULLS

    @property
    def string(self) -> str:
        return self.text if self.is_string or self.text not in _NULLS else ""

    @property
    def value(self) -> Value:
        return self.text if self.is_string else resolve(self.text)

    @property
    def type_name(self) -> str:
        names = {str: "a string", bool: "a boolean", int: "a number", float: "a number"}
        return names.get(type(self.value), "null")

    def as_key(self) -> str:
        return self.text if self.is_string else _plain_key(self.text)

    def data(self, depth: int = 0) -> Any:
        value = self.value
        if isinstance(value, float):
            if value - value != 0:
                raise Unreadable(f"JSON has no number {self.text}", "quote it", self.at)
            if value.is_integer() and abs(value) < 2**63:
                return int(value)
        return value


class List(Node):
    type_name = "a list"

    def __init__(self, items: list[Node], at: int) -> None:
        self.items = items
        self.at = at

    def data(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:  # Aliases can nest deeper than the text does.
            raise too_deep(self.at)
        return [item.data(depth + 1) for item in self.items]


class Map(Node):
    type_name = "a mapping"

    def __init__(self, children: list[Any], at: int) -> None:
        """`children` are keys and values in turn."""
        self.at = at
        self._keys: list[Scalar] = children[::2]
        values: dict[str, Node] = {}
        self._values, pairs = values, iter(children)
        for key in pairs:
            values[key.text] = next(pairs)
        # A key that is no scalar has the empty text.
        if len(values) < len(self._keys) or "<<" in values or "" in values:
            self._settle(zip(self._keys, children[1::2], strict=True))

    def __getitem__(self, name: str) -> Node:
        return self._values.get(name, ABSENT)

    def pairs(self) -> Iterable[tuple[Scalar, Node]]:
        return zip(self._keys, self._values.values())  # noqa: B905 (strict is slow here)

    def key(self, name: str) -> Node:
        return self._keys[list(self._values).index(name)] if name in self._values else self

    def updated(self, pairs: Iterable[tuple[Scalar, Node]]) -> "Map":
        """A copy with more fields. A key that was written keeps its place."""
        fields = {key.text: (key, value) for key, value in self.pairs()}
        fields |= {key.text: (fields.get(key.text, [key])[0], value) for key, value in pairs}
        copy = Map([each for pair in fields.values() for each in pair], self.at)
        copy.shadowed = self.shadowed
        return copy

    def data(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise too_deep(self.at)
        for key in self._keys:
            if not key:
                raise Unreadable("a key is null", "quote it", key.at)
        return {key.as_key(): value.data(depth + 1) for key, value in self.pairs()}

    def _settle(self, written: Iterable[tuple[Node, Node]]) -> None:
        """As in kubectl the last writer wins, even if it is a `<<` below an explicit key."""
        pairs: dict[str, tuple[Scalar, Node]] = {}
        explicit: dict[str, Scalar] = {}
        shadowed = []
        for key, value in written:
            if not isinstance(key, Scalar):
                raise Unreadable(f"a key is {key.type_name}", "quote it", key.at)
            if key.text != "<<" or key.is_string:
                if key.text in explicit:
                    shadowed.append((explicit[key.text], key))
                explicit[key.text] = key
                pairs[key.text] = (key, value)
                continue
            for merged in reversed(value.items) if isinstance(value, List) else [value]:
                if not isinstance(merged, Map):
                    raise Unreadable(f"<< merges {merged.type_name}", "give it a mapping", key.at)
                for pair in merged.pairs():
                    if lost := explicit.pop(pair[0].text, None):
                        shadowed.append((lost, key))
                    pairs[pair[0].text] = pair
        self.shadowed = shadowed
        self._keys = [key for key, _ in pairs.values()]
        self._values = {name: value for name, (_, value) in pairs.items()}
