"""Items as sources give them, and in the encoded form that the planner compares."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import attrs

from slicekit.controller.kinds import Kind

NO_HEADER = b"{}"


class AnyShape(Protocol):
    @property
    def kind(self) -> Kind: ...


@attrs.define
class Item:
    """One thing to publish. Treat it as read-only once a source has given it."""

    value: Any
    """What is stored: anything that JSON can hold."""

    key: str | None = attrs.field(default=None, kw_only=True)
    """Its key in a map payload. In a list, the shape finds the key in the value."""

    group: Mapping[Any, Any] | None = attrs.field(default=None, kw_only=True)
    """The header of its slice, by path. Only items of equal groups share a slice."""

    name: str | None = attrs.field(default=None, kw_only=True)
    """The name that it is published under. Default: the template's."""

    namespace: str | None = attrs.field(default=None, kw_only=True)
    """Where it is published, if its owner is cluster-scoped. Default: the template's."""

    cohort: str | None = attrs.field(default=None, kw_only=True, eq=False)
    """Items of one cohort will go together, so new ones are placed in the same slices."""

    shape: AnyShape | Kind | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """Which of the controller's shapes takes it. A Kind stands for the first of that kind."""


class Defaults(NamedTuple):
    """What an owner's template says for those of one shape's items that do not."""

    name: str = ""
    namespace: str | None = ""
    """Empty for a cluster-scoped kind. None if each item has to name its own."""
    header: bytes = NO_HEADER
    namespaces: tuple[str, ...] = ()
    """Those that items may name. Empty means any."""


NO_DEFAULTS = Defaults()


class Tally(NamedTuple):
    """What a slice says of all the slices under its name."""

    generation: int
    slices: int


class Group(NamedTuple):
    """An encoded header. A slice can change to another group only within its family."""

    header: bytes
    family: bytes


class Destination(NamedTuple):
    """The slices that can hold an item."""

    shape: int
    """The position of the shape among the controller's."""
    name: str | None
    """The name that they are published under. None stands for the template's.

    Outside the template's namespace it is `namespace/name`, or `namespace/` for the template's.
    """
    group: Group


Slot = tuple[Destination, str]
"""What identifies a desired item. One key may be desired at several destinations."""
ItemId = tuple[int, str | None, str]
"""A slot without its group. It stays the same when an item moves, as to another port."""


def item_id(slot: Slot) -> ItemId:
    destination, key = slot
    return destination.shape, destination.name, key


Entries = dict[str, bytes]
"""Encoded items by key."""


class BadItem(ValueError):
    """An item that no slice of its shape can hold."""

    def __init__(self, message: str, detail: str = "", item: ItemId | None = None) -> None:
        super().__init__(message)
        self.detail = detail
        """As of a `Problem`."""
        self.item = item
        """Which item it is, unless its key or its name is what is wrong."""


class BadKey(ValueError):
    """What tells an item from the others is malformed."""
