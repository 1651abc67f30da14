"""What the engine sees of any kind of source, and what it lends to one.

A feed runs one owner's source and keeps its desired items up to date. It makes no request and
reads no clock. Whatever has to be awaited, it hands to a Runner.
"""

import enum
import math
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import Any, Protocol

import attrs

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import MAX_ITEMS, Polled
from slicekit.controller.cache.dependencies import Call, NotCached
from slicekit.controller.cache.views import Lag
from slicekit.controller.planning.items import BadItem, Item, Slot
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.sources.failures import Failures

BATCH = 500
"""How many items long work takes at a time, before other work gets a turn."""
REPEAT_SECONDS = 60
"""How long a call waits for a lookup before it is repeated, as it may no longer need that one."""

Batches = Iterator[None]
"""Long work, which is done by exhausting the iterator. It yields after each batch."""
Cancel = Callable[[], None]
Encoded = dict[Slot, tuple[bytes, str]]
"""Items by slot, each with its cohort."""


class Desired(Protocol):
    """One owner's desired items."""

    @property
    def revision(self) -> int:
        """It goes up with every change."""

    def __len__(self) -> int: ...
    def encode(self, item: Item) -> tuple[Slot, bytes]: ...
    def get(self, slot: Slot) -> bytes | None: ...
    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None: ...
    def remove(self, slot: Slot) -> None: ...
    def slots(self) -> Iterator[Slot]: ...
    def published(self) -> Iterator[tuple[Slot, bytes]]:
        """What the owner's children store now."""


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
    runner: Runner
    failures: Failures
    wake: Callable[[], None]
    """Asks for `advance` to be called."""

    def encode(self, items: Iterable[Item], call: Call) -> Encoded:
        """Encodes items by slot. Bad ones are skipped, and become the call's warnings."""
        encoded = {}
        for count, item in enumerate(items, 1):
            check_count(count)
            try:
                slot, data = self.desired.encode(item)
            except BadItem as error:
                call.warn(self.failures.bad_item(error))
            else:
                encoded[slot] = data, item.cohort or ""
        return encoded


def check_count(items: int) -> None:
    """Raises NotReady if that is more items than one owner may have."""
    if items > MAX_ITEMS:
        raise NotReady("TooManyItems", f"the source gives over {MAX_ITEMS:,} items for one owner")


def lookup_problem(error: BaseException | None) -> Problem:
    """Says why a call waits for a lookup, from what it ended with. It may have caught NotCached."""
    cause = str(error) if isinstance(error, NotCached) else ""
    return Problem("CacheBehind", cause or "a lookup waits for a cache that is not complete")


class Feed:
    """One owner's running source."""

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
    def lag(self) -> Lag | None:
        """How the cache that its items come from may differ from the server."""
        return None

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
