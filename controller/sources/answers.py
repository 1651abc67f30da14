"""Comparing a poll's answer with the last one, for far less than encoding its items.

Each item is a record, whose key is its hash. Python hashes bytes to 64 bits under a random key, so
a source cannot aim at a collision.
"""

from collections.abc import Collection, Generator, Iterator, Sequence
from itertools import compress
from operator import attrgetter

import attrs
import orjson

from slicekit.controller.planning.items import BadItem, Item, ItemId, Slot
from slicekit.controller.problems import Problem
from slicekit.controller.sources.desired import BATCH
from slicekit.controller.sources.feed import Batches, FeedContext
from slicekit.controller.sources.records import Records
from slicekit.controller.sources.removals import WHOLE_ANSWER

_parts = attrgetter("value", "key", "group", "name", "namespace")
_shape = attrgetter("shape")

_Good = tuple[Slot, bytes, str]
"""An item's slot, value and cohort."""
_Bad = tuple[ItemId | None, Problem]


@attrs.frozen
class Difference:
    """What turns the last answer into a new one."""

    total: int
    added: dict[int, _Good | _Bad]
    removed: Collection[int]


class Answer:
    """The last answer. Comparing and applying may each be abandoned after any batch."""

    def __init__(self, context: FeedContext, records: Records) -> None:
        self._context = context
        self._records = records
        self._items: dict[int, bytes] = {}  # Empty for a bad item.
        self._skipped: dict[int, _Bad] = {}
        self._total: int | None = None  # The sum of the hashes, once they are all applied.
        self._is_doubted = False

    @property
    def is_whole(self) -> bool:
        """False if an answer has been applied only in part."""
        return self._total is not None

    def problems(self) -> Iterator[Problem]:
        return (problem for _, problem in self._skipped.values())

    def is_desired(self) -> bool:
        """Whether each given item has one of the answer's values."""
        values, get = set(self._items.values()), self._context.desired.get
        return all(get(slot) in values for slot in self._records.given())

    def doubt(self) -> None:
        """Has every item of the next answer encoded and applied."""
        self._is_doubted = True

    def compare(self, items: Sequence[Item]) -> Generator[None, None, Difference | None]:
        """None if nothing differs."""
        is_doubted, hashes = self._is_doubted, []
        for start in range(0, len(items), BATCH):
            hashes += self._hashes(items[start : start + BATCH])
            yield
        total = sum(hashes)
        if total == self._total and not is_doubted:
            return None
        # Lookups in large tables are most of the cost, so one pass finds both sides' differences.
        differing = set(hashes)
        differing.symmetric_difference_update(self._items)
        new = differing.difference(self._items)
        removed = differing - new
        yield
        added = {}
        wanted = set(hashes) if is_doubted else new
        positions = compress(range(len(items)), map(wanted.__contains__, hashes))
        for count, position in enumerate(positions, 1):
            added[hashes[position]] = self._encode(items[position])
            if count % BATCH == 0:
                yield
        return Difference(total, added, removed)

    def apply(self, difference: Difference) -> Batches:
        records, had_flaws = self._records, bool(self._skipped) or self._total is None
        self._total = None
        lost: list[Slot] = []
        for count, mark in enumerate(difference.removed, 1):
            del self._items[mark]
            if not self._skipped.pop(mark, None):
                lost += records.give(mark, {}, is_inferred=True)
            if count % BATCH == 0:
                yield
        for count, (mark, item) in enumerate(difference.added.items(), 1):
            if len(item) == 3:
                records.give(mark, {item[0]: item[1:]}, is_inferred=True)
                self._items[mark] = item[1]
            else:
                self._items[mark], self._skipped[mark] = b"", item
            if count % BATCH == 0:
                yield
        if had_flaws or self._skipped:
            flaws = [identity for identity, _ in self._skipped.values()]
            records.removals.record_flaws(WHOLE_ANSWER, flaws, lost, WHOLE_ANSWER)
        self._total = difference.total
        self._is_doubted &= len(difference.added) < len(self._items)
        records.record_whole_answer(is_inferred=True)

    def _encode(self, item: Item) -> _Good | _Bad:
        try:
            return *self._context.desired.encode(item), item.cohort or ""
        except BadItem as error:
            return error.item, self._context.failures.bad_item(error)

    def _hashes(self, items: Sequence[Item]) -> list[int]:
        try:
            texts: Iterator[bytes] = map(orjson.dumps, map(_parts, items))
            return list(map(hash, zip(texts, map(id, map(_shape, items)), strict=True)))
        except (AttributeError, TypeError):
            return list(map(self._hash, items))

    def _hash(self, item: Item) -> int:
        """For an item that may hold what JSON cannot, as a Secret's bytes, or be no Item."""
        try:
            return hash((orjson.dumps(_parts(item)), id(item.shape)))
        except (AttributeError, TypeError):
            try:
                return hash(self._context.desired.encode(item))
            except BadItem as error:
                return hash((error.item, error.detail))
