"""Comparing a poll's answer with the last one, for far less than encoding its items."""

from collections.abc import Generator, Iterator, Sequence
from itertools import compress
from operator import attrgetter, not_

import attrs
import orjson

from slicekit.controller.feeds.feed import BATCH, FeedContext
from slicekit.controller.planning.items import BadItem, Item, Slot
from slicekit.controller.problems import Problem

_parts = attrgetter("value", "key", "group", "name")
_shape = attrgetter("shape")


@attrs.frozen
class Difference:
    """What turns the last answer into a new one."""

    is_whole: bool
    """If so, `added` is the whole answer, and everything else is to be removed."""
    added: dict[Slot, tuple[bytes, str]]
    removed: list[Slot]
    encoded: dict[int, tuple[Slot, bytes]]
    """The items of `added` by their hashes, unless the answer cannot be told by hashes."""
    dropped_hashes: set[int]
    skipped: dict[int, Problem]
    """The bad items of the whole answer."""


class Answer:
    """The last answer, by the hashes of its items.

    Python hashes bytes to 64 bits under a random key, so a source cannot aim at a collision.
    """

    def __init__(self, context: FeedContext) -> None:
        self._context = context
        self._items: dict[int, tuple[Slot, bytes]] = {}
        self._skipped: dict[int, Problem] = {}
        self._total: int | None = None  # The sum of the hashes. None if they are not known.

    def items(self) -> list[tuple[Slot, bytes]] | None:
        return None if self._total is None else list(self._items.values())

    def compare(self, items: Sequence[Item]) -> Generator[None, None, Difference]:
        """Changes nothing, so it may be abandoned at any step."""
        hashes = yield from _hashes(items)
        if hashes is None:
            return (yield from self._whole(items, range(len(items)), is_hashed=False))
        if self._total is None:
            return (yield from self._whole(items, hashes, is_hashed=True))
        if sum(hashes) == self._total:
            return Difference(False, {}, [], {}, set(), self._skipped)
        present = set(hashes)
        yield
        dropped = self._items.keys() - present
        yield
        is_new = map(not_, map(self._items.__contains__, hashes))
        new = list(compress(range(len(items)), is_new))
        part = yield from self._whole(
            [items[n] for n in new], [hashes[n] for n in new], is_hashed=True
        )
        removed = {self._items[each][0] for each in dropped}
        is_clash = len(part.encoded) != len(part.added) or any(
            slot not in removed and self._context.desired.get(slot) for slot in part.added
        )
        if is_clash:
            return (yield from self._whole(items, hashes, is_hashed=True))
        removals = [slot for slot in removed if slot not in part.added]
        return Difference(False, part.added, removals, part.encoded, dropped, part.skipped)

    def record(self, difference: Difference) -> None:
        """The difference has been applied to the desired items."""
        if difference.is_whole:
            self.forget()
        elif not (difference.added or difference.dropped_hashes) and (
            difference.skipped is self._skipped
        ):
            return
        for each in difference.dropped_hashes:
            del self._items[each]
        # With two items for one slot, their order decides, and hashes do not show the order.
        if len(difference.encoded) == len(difference.added):
            self._items.update(difference.encoded)
            self._skipped = difference.skipped
            self._total = sum(self._items) + sum(self._skipped)

    def forget(self) -> None:
        self._items, self._skipped, self._total = {}, {}, None

    def _whole(
        self, items: Sequence[Item], hashes: Sequence[int], *, is_hashed: bool
    ) -> Generator[None, None, Difference]:
        added, encoded, skipped = {}, {}, {}
        for count, (item, mark) in enumerate(zip(items, hashes, strict=True), 1):
            if is_hashed and mark in self._skipped:
                skipped[mark] = self._skipped[mark]
                continue
            try:
                slot, data = encoded[mark] = self._context.desired.encode(item)
                added[slot] = data, item.cohort or ""
            except BadItem as error:
                skipped[mark] = self._context.failures.bad_item(error)
            if count % BATCH == 0:
                yield
        return Difference(True, added, [], encoded if is_hashed else {}, set(), skipped)


def _hashes(items: Sequence[Item]) -> Generator[None, None, list[int] | None]:
    """None if some item is no Item, or holds what JSON cannot."""
    hashes: list[int] = []
    for start in range(0, len(items), BATCH):
        batch = items[start : start + BATCH]
        try:
            texts: Iterator[bytes] = map(orjson.dumps, map(_parts, batch))
            hashes += map(hash, zip(texts, map(id, map(_shape, batch)), strict=True))
        except (AttributeError, TypeError):
            return None
        yield
    return hashes
