"""What the engine sees of any kind of source, and what it lends to one.

A feed runs one owner's source and keeps its desired items up to date. It makes no request and
reads no clock. Whatever has to be awaited, it hands to a Runner.
"""

import enum
import math
from collections.abc import (
    AsyncIterable,
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from itertools import chain, islice
from typing import Any, Protocol

import attrs

from slicekit.controller.api.functions import as_iterable, wrong_result
from slicekit.controller.api.owner import Owner
from slicekit.controller.api.sources import MAX_ITEMS, Polled, Selection, Source
from slicekit.controller.cache.dependencies import Call, NotCached
from slicekit.controller.cache.views import Lag
from slicekit.controller.planning.items import BadItem, Item, Slot
from slicekit.controller.problems import Hold, Problem, Wait
from slicekit.controller.sources.desired import Desired, Encoded, Flaws, Retained, check_count
from slicekit.controller.sources.failures import Failures
from slicekit.controller.sources.merge import conflict, resolve
from slicekit.controller.sources.records import Records

APPLYING = Hold("Mapping", "what has changed is being turned into items")
REPEAT_SECONDS = 60
"""How long a call waits for a lookup before it is repeated, as it may no longer need that one."""

Batches = Iterator[None]
"""Long work, which is done by exhausting the iterator. It yields after each batch."""
Cancel = Callable[[], None]
Memo = dict[int, tuple[Item, Slot, bytes]]
"""Items that have been encoded, by their `id`."""


class Runner(Protocol):
    """Runs a controller's async functions. `on_end` gets what they raised, or else None."""

    def poll(
        self,
        source: Polled,
        owner: Owner[Any],
        call: Call,
        on_items: Callable[[list[Item]], Batches],
        on_end: Callable[[BaseException | None], None],
        *,
        is_retry: bool,
    ) -> Cancel: ...

    def iterate(
        self,
        generator: Callable[[Owner[Any]], AsyncIterable[Any]],
        owner: Owner[Any],
        call: Call,
        on_value: Callable[[Any], Batches],
        on_end: Callable[[BaseException | None], None],
    ) -> Cancel: ...

    async def until_stopped(self, owner: Owner[Any], seconds: float) -> None:
        """Waits up to `seconds` for the owner's cancelled functions, and its threads, to end."""


class Change(enum.IntEnum):
    """How an owner differs from the one that a feed was last given."""

    NONE = 0
    """Only something that `when`, `template` or `select` read has changed."""
    METADATA = 1
    SPEC = 2


@attrs.frozen
class FeedContext:
    desired: Desired
    retained: Retained
    runner: Runner
    failures: Failures
    wake: Callable[[], None]
    """Asks for `advance` to be called."""
    may_wait: bool = True
    """False in a test that has turned the waits before a removal off."""

    def encode(
        self, items: Iterable[Item], call: Call, known: Memo | None = None, memo: Memo | None = None
    ) -> tuple[Encoded, Flaws]:
        """Encodes one record. Bad items are skipped, and become the call's warnings.

        Those in `known` are not encoded again, and all good ones are put into `memo`.
        """
        encoded: Encoded = {}
        flaws = []
        twins: dict[Slot, set[bytes]] = {}
        for count, item in enumerate(items, 1):
            check_count(count)
            try:
                last = known.get(id(item)) if known else None
                slot, data = last[1:] if last else self.desired.encode(item)
            except BadItem as error:
                call.warn(self.failures.bad_item(error))
                flaws.append(error.item)
                continue
            if memo is not None:
                memo[id(item)] = last or (item, slot, data)
            if slot in encoded and encoded[slot][0] != data:
                twins.setdefault(slot, {encoded[slot][0]}).add(data)
            encoded[slot] = data, item.cohort or ""
        for slot, values in twins.items():
            codec = self.desired.codec(slot)
            data, is_conflict = resolve(codec, slot, sorted((codec.rank(v), v) for v in values))
            encoded[slot] = data, encoded[slot][1]
            if is_conflict:
                call.warn(conflict(slot))
        return encoded, flaws


def items_of(function: Callable[..., object], result: object, call: Call) -> list[Item]:
    """What a function has returned, cut off once it is too much. Raises Misuse."""
    items = list(islice(as_iterable(function, result), MAX_ITEMS + 1))
    if items and not isinstance(items[0], Item):  # They are skipped, like any bad item.
        expected = "give Items, such as Item(...) or endpoint(...)"
        call.warn(Problem.of("ItemSkipped", wrong_result(function, items[0], expected)))
    return items


def lookup_problem(error: BaseException | None) -> Problem:
    """Says why a call waits for a lookup, from what it ended with. It may have caught NotCached."""
    cause = str(error) if isinstance(error, NotCached) else ""
    return Problem("CacheBehind", cause or "a lookup waits for a cache that is not complete")


@attrs.frozen
class Part:
    """One of an owner's sources, or one selection of it."""

    source: Source[Any] = attrs.field(eq=id)
    selection: Selection | None = attrs.field(
        default=None, eq=lambda each: each and (each.selector, each.namespace, each.cluster)
    )
    name: str = ""
    """Tells it from the owner's others, across restarts. Empty if there are no others."""
    title: str = ""
    """For people."""
    problem: Problem | None = attrs.field(default=None, eq=False)
    """Why it cannot run."""
    is_waiting: bool = False
    """Whether that is only a lookup of `select`."""
    is_withdrawn: bool = False
    despite_pause: bool = False


class Feed:
    """What runs an owner's sources."""

    __slots__ = ()

    @property
    def hold(self) -> Hold | None:
        """Why the desired items must not be acted on yet."""
        raise NotImplementedError

    @property
    def is_pending(self) -> bool:
        """Whether the source has yet to answer for the owner as it is now."""
        raise NotImplementedError

    @property
    def is_running(self) -> bool:
        """Whether an answer is on its way."""
        return False

    @property
    def may_release_waiters(self) -> bool:
        """Whether `until_published` may return, once what has been given is stored."""
        return not self.is_pending

    @property
    def is_in_doubt(self) -> bool:
        """Whether what is desired depends on what was stored, and not on the sources alone."""
        return True

    @property
    def lags(self) -> tuple[Lag, ...]:
        """How the caches that its members come from may differ from the server."""
        return ()

    @property
    def overdue_problem(self) -> Problem | None:
        """What it is waiting for, to be reported if the wait lasts."""
        return None

    @property
    def trigger_time(self) -> str | None:
        """When the earliest change that is not written yet was made, if the source says."""
        return None

    def problems(self) -> Iterable[Problem]:
        """What has gone wrong in the controller's functions, or with single items."""
        raise NotImplementedError

    def waits(self) -> Iterable[Wait]:
        raise NotImplementedError

    def end_waits(self) -> bool:
        """Lets go what `waits` tells of, once the source has had its say. True if anything goes."""
        raise NotImplementedError

    def members(self) -> dict[str, set[str]]:
        """By the name of a part: the keys that `items` was called for, and `removed` was not."""
        return {}

    def poll_in(self, seconds: float) -> None:
        """Brings its polls forward."""

    def update(self, owner: Owner[Any], parts: Sequence[Part], change: Change) -> None:
        """Takes the owner as it has been read again."""
        raise NotImplementedError

    def advance(self, now: float) -> float:
        """Does a bounded amount of work. Returns when to be called again, at the latest."""
        return math.inf

    def record_published(self) -> None:
        """Notes that the children store all the desired items."""

    def resync(self) -> Iterator[str | None]:
        """Compares the desired items with the source's, in batches, and mends them.

        A batch yields what it found to be wrong, if anything.
        """
        return iter(())

    def close(self) -> None:
        """Stops the controller's functions, and gives up what they have read."""
        raise NotImplementedError


class SourceFeed(Feed):
    """Runs one part."""

    __slots__ = ("_context", "records")

    def __init__(self, context: FeedContext, source: Source[Any]) -> None:
        self.records = Records(context.desired, source, context.retained, may_wait=context.may_wait)
        self._context = context

    @property
    def is_in_doubt(self) -> bool:
        return self.records.is_in_doubt

    def problems(self) -> Iterable[Problem]:
        return chain(self.own_problems(), map(conflict, self.records.conflicts))

    def own_problems(self) -> Iterable[Problem]:
        """All but those of items that disagree."""
        raise NotImplementedError

    def waits(self) -> Iterable[Wait]:
        if removals := self.records.undecided():
            return removals.waits(self._failing, is_answering=bool(self.overdue_problem))
        return ()

    def end_waits(self) -> bool:
        if self.is_pending or self.overdue_problem or not any(self.waits()):
            return False
        self.records.removals.end_waits()
        return True

    def retire(self) -> None:
        """Closes it, since the owner no longer has this part."""
        self.close()

    @property
    def _failing(self) -> Collection[Hashable]:
        """The records that owe an answer, and so confirm no removal."""
        return ()

    def _judge(self, now: float, as_of: float | None, is_complete: bool) -> float:
        """Decides on the kept items, and returns when to do so again.

        `as_of` is when the source has last confirmed its answer, or None if it fails.
        `is_complete` is as for `Removals.judge`.
        """
        removals = self.records.undecided()
        if not removals:
            return math.inf
        removals.judge(now, is_complete=is_complete)
        ends_at = math.inf if as_of is None else removals.expire(as_of, self._failing)
        return now if removals.is_busy else ends_at
