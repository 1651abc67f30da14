"""Translating between a shape's children and the planner's entries."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar

import orjson

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Kind, Object, Path, field_at, split_key, split_path
from slicekit.controller.planning.items import (
    NO_DEFAULTS,
    NO_HEADER,
    BadItem,
    BadKey,
    Defaults,
    Destination,
    Entries,
    Group,
    Item,
    Slot,
    Tally,
    item_id,
)
from slicekit.controller.planning.limits import Limits, weight
from slicekit.controller.planning.shapes import Shape
from slicekit.labels.identity import DEFAULT_PREFIX
from slicekit.labels.syntax import MAX_NAME, dns_label_problem, subdomain_problem

log = logging.getLogger("slicekit")

_BAD_VALUE = (ValueError, TypeError, LookupError, AttributeError)


class Codec:
    """For any Shape. Subclasses add what is known about one kind."""

    name_label: ClassVar[str] = f"{DEFAULT_PREFIX}/name"
    """The label that says under which name a child's items are published."""
    trigger_annotation: ClassVar[str | None] = None
    empty_group: ClassVar[Mapping[str, Any]] = {}
    most_items: ClassVar[int | None] = None
    parent_kind: ClassVar[Kind | None] = None
    """The kind of the object that a published name refers to."""
    is_whole_object: ClassVar[bool] = False
    """Whether an item is a child by itself, with exactly its name."""
    is_harmless_when_empty: ClassVar[bool] = False
    """Whether an empty child means the same as none. An empty NetworkPolicy does not."""
    has_node_label: ClassVar[bool] = False
    """Whether a Node's children name it in a label, by which its own process can select them."""

    def __init__(self, shape: Shape, max_items: int | None = None, position: int = 0) -> None:
        self.shape = shape
        self.position = position
        fill = max_items or shape.fill_items or shape.max_items
        max_items = max_items or shape.max_items
        max_items = min(max_items, self.most_items or max_items)
        # The payload has two brackets, and its last item has no comma, which leaves one byte less.
        self.limits = Limits(max_items, shape.max_bytes - 1, min(fill, max_items))
        self.is_secret = shape.kind == Kind("v1", "Secret")
        """If so, no message may quote an item's value."""
        self._header = {_path_key(path): split_path(path) for path in shape.header}
        self.header_labels = frozenset(
            path[2] for path in self._header.values() if path[:2] == ("metadata", "labels")
        )
        paths = (*self._header.values(), split_path(shape.payload))
        self.uses_metadata = self.is_whole_object or any(path[0] == "metadata" for path in paths)
        """Whether a child's labels or annotations can hold a part of its header or its items."""
        self._destination = lru_cache(maxsize=4096)(self._checked_destination)

    def encode(
        self, item: Item, defaults: Defaults = NO_DEFAULTS
    ) -> tuple[Destination, str, bytes]:
        """Raises BadItem."""
        key, name = item.key, item.name
        try:
            if self.shape.layout == "list":
                key = self.key_of(item.value)
            elif not isinstance(key, str):
                raise ValueError("an item of a map needs a key")
            if name is not None or item.namespace is not None:
                name = self._destination_name(item, defaults)
            if defaults.namespace is None and not item.namespace:
                raise ValueError("it needs a namespace, as its owner and its template have none")
            self.check(key, item)
            # A child without its header can mean something else, such as "for every Pod".
            if not item.group and self._header and defaults.header == NO_HEADER:
                raise ValueError(f"it has no `group` to set the header's {', '.join(self._header)}")
            header = self._encode_header(item.group or {})
            destination = self._destination(header, defaults.header, name)
            data = self._entry(key, self.stored_form(item.value))
            if weight(data) > self.limits.bytes:
                raise ValueError(
                    f"it takes {len(data)} bytes, and a slice holds {self.shape.max_bytes}"
                )
        except _BAD_VALUE as error:
            raise self._bad_item(item, key, name, error) from None
        return destination, key, data

    def group(self, header: Mapping[Any, Any], default: bytes = NO_HEADER) -> Group:
        return self._destination(self._encode_header(header), default, None).group

    def is_in_header(self, path: str | Path) -> bool:
        return _path_key(path) in self._header

    def tally(self, child: Object) -> Tally | None:
        """None unless the shape has a count and a generation."""
        if not (self.shape.count and self.shape.generation):
            return None
        found = field_at(child, self.shape.generation), field_at(child, self.shape.count)
        return Tally(*(each if isinstance(each, int) else 0 for each in found))

    def tally_fields(self, tally: Tally | None) -> dict[Path, int]:
        paths = self.shape.generation, self.shape.count
        return {split_path(path): n for path, n in zip(paths, tally or (), strict=False) if path}

    def _bad_item(self, item: Item, key: object, name: str | None, error: Exception) -> BadItem:
        problem = f" has no field {error}" if isinstance(error, KeyError) else f": {error}"
        # Tenants see neither a value, nor the words of the shape's key function.
        message, detail = f"item {_brief(key) if key else 'with no key'}{problem}", ""
        if not self.is_secret and (error.__cause__ or not key):
            cause = f": {error.__cause__}" if isinstance(error.__cause__, _BAD_VALUE) else ""
            detail = f"item {_brief(key or item.value)}{problem}{cause}"
        if (
            isinstance(error, BadKey)
            or not isinstance(key, str)
            or not isinstance(name, str | None)
        ):
            return BadItem(message, detail)
        destination = Destination(self.position, name, Group(b"", b""))
        return BadItem(message, detail, item_id((destination, key)))

    def header(self, group: Group) -> dict[Any, Any]:
        """The inverse of `group`."""
        values = orjson.loads(group.header)
        keys = ((path, _path_key(path)) for path in self.shape.header)
        return {path: values[key] for path, key in keys if key in values}

    def decode(self, child: Object) -> tuple[Group, Entries, int]:
        """A stored child's group, its entries, and the length of its payload.

        The payload is longer than the entries if it holds duplicates, or what is no item.
        """
        group = self._as_group({key: field_at(child, path) for key, path in self._header.items()})
        entries, length = {}, 0
        for key, value in self._payload(child):
            length += 1
            try:
                key = key or self.key_of(value)
                entries[key] = self._entry(key, value)
            except _BAD_VALUE:
                continue  # Someone else put it there. The next write drops it.
        return group, entries, length

    def value(self, data: bytes) -> Any:
        """An entry's value, as it is stored."""
        if self.shape.layout == "list":
            return orjson.loads(data)
        (value,) = orjson.loads(b"{%b}" % data).values()
        return value

    def item(
        self,
        group: Group,
        key: str,
        data: bytes,
        name: str | None = None,
        namespace: str | None = None,
    ) -> Item:
        """The inverse of `encode`."""
        return Item(
            self.given_form(self.value(data)),
            key=key if self.shape.layout == "map" else None,
            group=self.header(group) or dict.fromkeys(self.shape.header),
            name=name,
            namespace=namespace,
            shape=self.shape,
        )

    def merged(self, key: str, entries: list[bytes]) -> bytes | None:
        """What the shape's `merge` makes of several values. None if it fails."""
        assert self.shape.merge
        if len(entries) == 1:
            return entries[0]
        try:
            value = self.shape.merge([self._given(data) for data in entries])
            if value is None or (self.shape.layout == "list" and self.key_of(value) != key):
                raise ValueError("it must return one value, with the key of those that it gets")
            data = self._entry(key, self.stored_form(value))
        except Exception:
            log.warning(
                "the `merge` of %s has failed for %r", self.shape.kind.plural, key, exc_info=True
            )
            return None
        return data if weight(data) <= self.limits.bytes else None

    def item_at(self, slot: Slot, data: bytes) -> Item:
        (_, place, group), key = slot
        namespace, name = split_key(place or "")
        return self.item(group, key, data, name or None, namespace or None)

    def body(
        self, metadata: Object, group: Group, entries: Entries, tally: Tally | None = None
    ) -> Object:
        """A whole child for orjson. Its items are joined as they are, not encoded again."""
        kind = self.shape.kind
        child = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        values = orjson.loads(group.header)
        for key, path in self._header.items():
            if key in values:
                _put(child, path, values[key])
            elif path[0] == "metadata":
                metadata[path[1]].pop(path[2], None)
        for path, number in self.tally_fields(tally).items() if tally else ():
            _put(child, path, number)
        _put(child, split_path(self.shape.payload), self._join(entries))
        return child

    def is_urgent(self, stored: Entries, entries: Entries) -> bool:
        """Whether a write that replaces `stored` with `entries` holds an urgent change."""
        if self.shape.urgent is None:
            return True
        changed = dict(stored.items() ^ entries.items())
        try:
            for key in changed:
                if self.shape.urgent(self._given(stored.get(key)), self._given(entries.get(key))):
                    return True
        except BaseException:  # Others can store any value. Not waiting is always safe.
            return True
        return not changed

    # What subclasses override.

    def key_of(self, value: Any) -> str:
        """The key of an item in a list."""
        rule = self.shape.key
        key = (
            value
            if rule is None
            else _call(rule, value)
            if callable(rule)
            else field_at(value, rule)
        )
        if key is None:
            raise KeyError(rule)
        return key if isinstance(key, str) else canonical(key).decode()

    def cost(self, entries: Entries) -> float:
        """For how many writes the rate limit counts a child with these entries."""
        return 1

    def is_routine(self, stored: Entries, entries: Entries) -> bool:
        """Whether a write holds only such changes as a rollout makes, and no news of a failure."""
        return False

    def rank(self, data: bytes) -> int:
        """Of several values for one item, the one with the lowest rank is published."""
        return 0

    def check(self, key: str, item: Item) -> None:
        """Raises ValueError for an item that the server is known to refuse."""

    def check_header(self, header: Object) -> None:
        """Raises ValueError for a header that the server is known to refuse."""

    def name_problem(self, name: str) -> str | None:
        """Why items cannot be published under `name`. It has to fit into a label."""
        if len(name) > MAX_NAME:
            return f"is longer than {MAX_NAME} characters"
        return subdomain_problem(name)

    def default_header(self, given: Mapping[Any, Any], name: str, node: str | None) -> Object:
        """This shape's part of a template's header. `node` is the owner, if that is a Node."""
        return {_path_key(path): value for path, value in given.items() if self.is_in_header(path)}

    def full_header(self, header: Object, default: Object, name: str | None) -> Object:
        """An item's group, with what it leaves to the template."""
        return default | header

    def normal_header(self, header: Object) -> Object:
        """One form for all headers that mean the same, whether given or read back."""
        return header

    def stored_form(self, value: Any) -> Any:
        return value

    def given_form(self, value: Any) -> Any:
        return value

    def _payload(self, child: Object) -> Iterator[tuple[str | None, Any]]:
        payload = field_at(child, self.shape.payload)
        if self.shape.layout == "map" and isinstance(payload, dict):
            yield from payload.items()
        elif self.shape.layout == "list" and isinstance(payload, list):
            yield from ((None, value) for value in payload)
        elif payload:
            yield None, None

    def _join(self, entries: Entries) -> Any:
        brackets = b"{%b}" if self.shape.layout == "map" else b"[%b]"
        return orjson.Fragment(brackets % b",".join(entries.values()))

    def _given(self, data: bytes | None) -> Any:
        return None if data is None else self.given_form(self.value(data))

    def _encode_header(self, header: Mapping[Any, Any]) -> bytes:
        try:
            return canonical(header)
        except TypeError:  # Its paths may be tuples, or it may be a Mapping but no dict.
            return canonical({_path_key(path): value for path, value in header.items()})

    def _destination_name(self, item: Item, defaults: Defaults) -> str | None:
        name, namespace = item.name, item.namespace
        if name == defaults.name and not self.is_whole_object:
            name = None
        if name is not None and (not name or "/" in name):
            raise BadKey(f"the name {_brief(name)} {self.name_problem(name)}")
        if not namespace or namespace == defaults.namespace:
            return name
        if not self.shape.kind.namespaced:
            raise BadKey(f"it has a namespace, and {self.shape.kind.plural} have none")
        if problem := dns_label_problem(namespace):
            raise BadKey(f"the namespace {_brief(namespace)} {problem}")
        if defaults.namespaces and namespace not in defaults.namespaces:
            raise BadKey(
                f"it cannot go to namespace {namespace}; that needs a cluster-scoped owner, and a "
                "process that watches the namespace"
            )
        return f"{namespace}/{name or ''}"

    def _checked_destination(
        self, encoded: bytes, default: bytes, place: str | None
    ) -> Destination:
        header, name = orjson.loads(encoded), split_key(place or "")[1] or None
        if unknown := header.keys() - self._header.keys():
            raise ValueError(f"its group sets {min(unknown)!r}, which is not in the shape's header")
        if name is not None and (problem := self.name_problem(name)):
            raise BadKey(f"the name {_brief(name)} {problem}")
        header = self.full_header(header, orjson.loads(default), name)
        self.check_header(header)
        return Destination(self.position, place, self._as_group(header))

    def _as_group(self, header: Object) -> Group:
        # The server gives back empty lists and maps as null, or not at all.
        header = {key: value for key, value in header.items() if value not in (None, [], {})}
        header = self.normal_header(header)
        family = [header.get(_path_key(path)) for path in self.shape.immutable]
        return Group(canonical(header), canonical(family))

    def _entry(self, key: str, value: Any) -> bytes:
        return canonical({key: value})[1:-1] if self.shape.layout == "map" else canonical(value)


def _path_key(path: str | Path) -> str:
    """A path as the key of a JSON object. Dots within a tuple's keys are escaped."""
    return path if isinstance(path, str) else ".".join(key.replace(".", r"\.") for key in path)


def _call(key_function: Callable[[Any], Any], value: Any) -> Any:
    """It is given whatever others have stored too, so nothing that it raises may get further."""
    try:
        return key_function(value)
    except BaseException as error:
        raise ValueError(f"the shape's key function raised {type(error).__name__}") from error


def _put(obj: Object, path: Path, value: Any) -> None:
    *parents, last = path
    for name in parents:
        obj = obj.setdefault(name, {})
    obj[last] = value


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."
