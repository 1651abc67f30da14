"""Comparing a poll's answer with the last one, for far less than encoding its items."""

from collections.abc import Collection, Generator, Iterator, Sequence
from itertools import compress
from operator import attrgetter

import attrs
import orjson

from slicekit.controller.planning.items import BadItem, Item, Slot
from slicekit.controller.problems import Problem
from slicekit.controller.sources.feed import BATCH, Encoded, FeedContext

_parts = attrgetter("value", "key", "group", "name")
_shape = attrgetter("shape")


@attrs.frozen(kw_only=True)
class Difference:
    """What turns the last answer into a new one."""

    is_whole: bool = False
    """If so, `added` is the whole answer, and everything else is to be removed."""
    added: Encoded = attrs.Factory(dict)
    removed: Collection[Slot] = ()
    skipped: dict[int, Problem]
    """The bad items of the whole answer."""
    added_by_hash: dict[int, tuple[Slot, bytes]] | None = attrs.Factory(dict)
    """None if hashes cannot stand for this answer."""
    removed_hashes: Collection[int] = ()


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
        """Finds how `items` differ. It changes nothing, so it may be abandoned at any yield."""
        hashes = yield from _hashes(items)
        if hashes is None or self._total is None:
            return (yield from self._encode(items, hashes))
        if sum(hashes) == self._total:
            return Difference(skipped=self._skipped)
        # Lookups in large tables are most of the cost, so one pass finds both sides' differences.
        differing = set(hashes)
        differing.symmetric_difference_update(self._items)
        new_hashes = differing.difference(self._items)
        removed_hashes = differing - new_hashes
        yield
        is_new = map(new_hashes.__contains__, hashes)
        positions = list(compress(range(len(items)), is_new))
        new = yield from self._encode([items[n] for n in positions], [hashes[n] for n in positions])
        if self._total is None:  # A resync has discarded the last answer between two batches.
            return (yield from self._encode(items, hashes))
        vacated = {self._items[each][0] for each in removed_hashes}
        desired = self._context.desired
        is_shared = any(slot not in vacated and desired.get(slot) for slot in new.added)
        if is_shared or new.added_by_hash is None:
            return (yield from self._encode(items, hashes))
        removed = vacated - new.added.keys()
        return attrs.evolve(new, is_whole=False, removed=removed, removed_hashes=removed_hashes)

    def record(self, difference: Difference) -> None:
        """Takes in a difference that has been applied to the desired items."""
        if difference.is_whole:
            self.forget()
        if difference.added_by_hash is None:
            return
        for each in difference.removed_hashes:
            del self._items[each]
        self._items.update(difference.added_by_hash)
        self._skipped = difference.skipped
        self._total = sum(self._items) + sum(self._skipped)

    def forget(self) -> None:
        self._items, self._skipped, self._total = {}, {}, None

    def _encode(
        self, items: Sequence[Item], hashes: Sequence[int] | None
    ) -> Generator[None, None, Difference]:
        added, by_hash, skipped = {}, {}, {}
        for position, item in enumerate(items):
            mark = hashes[position] if hashes else position
            if hashes and mark in self._skipped:
                skipped[mark] = self._skipped[mark]
                continue
            try:
                slot, data = by_hash[mark] = self._context.desired.encode(item)
                added[slot] = data, item.cohort or ""
            except BadItem as error:
                skipped[mark] = self._context.failures.bad_item(error)
            if position % BATCH == 0:
                yield
        # Of two items for one slot the later one counts, and hashes do not show the order.
        is_told_by_hashes = hashes is not None and len(by_hash) == len(added)
        return Difference(
            is_whole=True,
            added=added,
            skipped=skipped,
            added_by_hash=by_hash if is_told_by_hashes else None,
        )


def _hashes(items: Sequence[Item]) -> Generator[None, None, list[int] | None]:
    """Hashes each item. None if one is no Item, or holds what JSON cannot."""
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
