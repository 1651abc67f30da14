"""An owner's desired items, as its sources see them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from slicekit.controller.api.owner import NotReady
from slicekit.controller.api.sources import MAX_ITEMS
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.items import Item, ItemId, Slot

BATCH = 500
"""How many items long work takes at a time, before other work gets a turn."""

Encoded = dict[Slot, tuple[bytes, str]]
"""Items by slot, each with its cohort."""
Flaws = Sequence[ItemId | None]
"""For each malformed item, which one it is. None if its key is what is wrong."""
Retained = Callable[[ItemId], Iterable[tuple[Slot, bytes]]]
"""Gives what is stored for an item, if that is a whole object which has outlasted it."""


class Desired(Protocol):
    @property
    def revision(self) -> int:
        """It goes up with every change."""

    def codec(self, slot: Slot) -> Codec: ...
    def encode(self, item: Item) -> tuple[Slot, bytes]: ...
    def get(self, slot: Slot) -> bytes | None: ...
    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None: ...
    def remove(self, slot: Slot) -> None: ...
    def slots(self) -> Iterator[Slot]: ...

    def published(self) -> Iterator[tuple[Slot, bytes]]:
        """What the owner's children store now."""

    def record_undesired_since(self, slot: Slot, time: float) -> None:
        """Dates back the removal of a whole object, which shortens the wait for its deletion."""


def check_count(items: int) -> None:
    """Raises NotReady if that is more items than one owner may have."""
    if items > MAX_ITEMS:
        raise NotReady("TooManyItems", f"the source gives over {MAX_ITEMS:,} items for one owner")
