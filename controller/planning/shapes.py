"""Shapes: how items are laid out in a child of some kind."""

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import Any, Literal

import attrs

from slicekit.controller.kinds import Kind, Path, split_path
from slicekit.labels.identity import DEFAULT_PREFIX, SERVICE_NAME, manager_label
from slicekit.labels.syntax import dns_label_problem, key_problem

# etcd refuses objects near 1.5 MB, and metadata needs room too.
MAX_BYTES = 1_400_000


def _paths(paths: str | Iterable[str | Path]) -> tuple[str | Path, ...]:
    return (paths,) if isinstance(paths, str) else tuple(paths)


@attrs.frozen
class Shape:
    """A child kind: where its items go, what heads a slice, and how much one may hold."""

    kind: Kind
    payload: str | Path
    """The dotted path of the list or map of items."""
    layout: Literal["list", "map"] = attrs.field(default="list", kw_only=True)
    key: str | Callable[[Any], str] | None = attrs.field(default=None, kw_only=True)
    """In a list: the path of an item's key in its value, or a function. Default: the value."""
    header: tuple[str | Path, ...] = attrs.field(default=(), converter=_paths, kw_only=True)
    """The paths of the fields that an item's group sets."""
    immutable: tuple[str | Path, ...] = attrs.field(default=(), converter=_paths, kw_only=True)
    """Those of `header` that the server lets no update change."""
    count: str | Path | None = attrs.field(default=None, kw_only=True)
    """The path at which each slice says how many there are under its name."""
    generation: str | Path | None = attrs.field(default=None, kw_only=True)
    """The path of a number that rises in all of them with any change that takes several writes."""
    max_items: int = attrs.field(default=100, kw_only=True)
    fill_items: int | None = attrs.field(default=None, kw_only=True)
    """In a large group, a slice with this many items gets no new one. Default: `max_items`."""
    max_bytes: int = attrs.field(default=900_000, kw_only=True)
    """The limit on the payload, as compact JSON."""
    names: Literal["hashed", "ordinal"] = attrs.field(default="hashed", kw_only=True)
    keep_empty: bool = attrs.field(default=False, kw_only=True)
    label_domain: str = attrs.field(default=DEFAULT_PREFIX, kw_only=True)
    name: str | None = attrs.field(default=None, kw_only=True)
    """Tells its children from those of the controller's other shapes of the same kind."""
    urgent: Callable[[Any, Any], bool] | None = attrs.field(default=None, kw_only=True)
    """Whether a change from one value to another must not wait. None stands for an absent item."""
    merge: Callable[[list[Any]], Any] | None = attrs.field(default=None, kw_only=True)
    """Makes one value of the different ones that are given for an item."""
    wait_when_empty: bool = attrs.field(default=False, kw_only=True)
    """Whether items outlast an answer that has none. Not for items that grant something."""
    delete_after: float = attrs.field(default=0, init=False)
    """The seconds for which a child outlasts its items. Only `Objects` sets it."""

    def __attrs_post_init__(self) -> None:
        for is_fine, rule in (
            (isinstance(self.kind, Kind), "kind must be a Kind"),
            (self.layout in ("list", "map"), "layout must be 'list' or 'map'"),
            (self.names in ("hashed", "ordinal"), "names must be 'hashed' or 'ordinal'"),
            (self.layout == "list" or self.key is None, "in a map, each Item has its own key"),
            (set(self.immutable) <= set(self.header), "immutable paths must be in the header"),
            ((self.count is None) == (self.generation is None), "count and generation go together"),
            (self.max_items >= 1, "max_items must be 1 or more"),
            (
                self.fill_items is None or 1 <= self.fill_items <= self.max_items,
                "fill_items must be between 1 and max_items",
            ),
            (1 < self.max_bytes <= MAX_BYTES, f"max_bytes must be between 2 and {MAX_BYTES}"),
            (not key_problem(manager_label(self.label_domain)), "label_domain must be a domain"),
            (self.name is None or not dns_label_problem(self.name), "name must be a DNS label"),
            (self.urgent is None or callable(self.urgent), "urgent must be a function"),
        ):
            if not is_fine:
                raise ValueError(f"bad shape: {rule}")
        self._check_paths()

    def _check_paths(self) -> None:
        payload, header = split_path(self.payload), [split_path(each) for each in self.header]
        tally = [split_path(each) for each in (self.count, self.generation) if each is not None]
        for path in (payload, *header, *tally):
            if not path or not all(isinstance(key, str) and key for key in path):
                raise ValueError(f"bad shape: {path!r} is not a path, such as 'spec.peers'")
            is_marked = path[0] in ("apiVersion", "kind", "metadata")
            if is_marked and (path not in header or not _is_own_label_or_annotation(path)):
                raise ValueError(
                    f"bad shape: {'.'.join(path)} would overwrite what marks the child as yours; "
                    "set names, labels and annotations in the Template"
                )
        for one, other in combinations([*{payload: None, **dict.fromkeys(header)}, *tally], 2):
            if one[: len(other)] == other[: len(one)]:
                raise ValueError(f"bad shape: {'.'.join(one)} and {'.'.join(other)} overlap")
        if payload in header:
            raise ValueError("bad shape: the payload cannot be in the header")


def _is_own_label_or_annotation(path: Path) -> bool:
    if len(path) != 3 or path[:2] not in (("metadata", "labels"), ("metadata", "annotations")):
        return False
    key = path[2]
    return not (key.startswith(f"{DEFAULT_PREFIX}/") or "/managed-by" in key or key == SERVICE_NAME)
