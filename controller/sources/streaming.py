"""The feed of a Streamed source.

Each change is applied as it is yielded, before the generator is resumed. So nothing is buffered,
and a source that outruns the writes takes only the memory of its latest state.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import DropLimit, Put, Remove, Snapshot, Streamed
from slicekit.controller.cache.dependencies import Call
from slicekit.controller.errors import first_leaf
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.sources.feed import (
    BATCH,
    Batches,
    Change,
    Encoded,
    Feed,
    FeedContext,
    check_count,
)
from slicekit.controller.sources.generators import Supervisor
from slicekit.controller.sources.guard import ALLOW_DROP_ANNOTATION, DropGuard, keep_published
from slicekit.controller.sources.records import Records

# A feed that gives no snapshot for this long is started again. It then gets twice as long, so that
# one which is only slow comes through in the end.
_SNAPSHOT_SECONDS = 300

_NO_SNAPSHOT = Hold(
    "WaitingForSnapshot", "the feed has given no snapshot yet, so nothing is removed"
)
_ENDED = Problem("SourceFailed", "the feed has ended; it is started again, and nothing is removed")
_MAY_OWN_STORED_ITEMS = (
    "; until it succeeds, the stored items that no other record gave in the last snapshot are kept"
)


class StreamFeed(Feed):
    """Applies one owner's snapshots and changes.

    Before the first snapshot there are no records, and a Put only adds to what is stored.
    """

    def __init__(self, context: FeedContext, source: Streamed, owner: Owner[Any]) -> None:
        self._context = context
        self._source = source
        self._owner = owner
        limit = source.max_drop
        limit = DropLimit(limit) if isinstance(limit, int | float) else limit
        self._guard = DropGuard(context.desired, limit)
        self._supervisor = Supervisor(context, source.feed, self._apply, self._ended)
        self._records: Records | None = None
        self._skipped: dict[str, list[Problem]] = {}
        # Records whose items have raised, and were never known. Any stored item may be theirs.
        self._unknown: set[str] = set()
        self._failure: Problem | None = None
        self._has_ended = False  # Whether the generator waits to be started again.
        self._has_yielded = False  # Since it was last started.
        self._is_known = False  # Whether the desired items may be acted on.
        self._patience = _SNAPSHOT_SECONDS
        self._restart_at = math.inf  # Unless it has caught up with its source by then.

    @property
    def hold(self) -> Hold | None:
        return None if self._is_known else _NO_SNAPSHOT

    @property
    def is_pending(self) -> bool:
        return not self._has_caught_up and self._failure is None

    @property
    def is_running(self) -> bool:
        return self.is_pending or (self._records is None and not self._has_ended)

    @property
    def overdue_problem(self) -> Problem | None:
        return self._supervisor.lookup_problem or (
            _NO_SNAPSHOT.problem if self.is_pending else None
        )

    def problems(self) -> Iterable[Problem]:
        yield from filter(None, [self._failure, self._guard.problem])
        yield from self._supervisor.warnings
        for key, problems in self._skipped.items():
            more = _MAY_OWN_STORED_ITEMS if key in self._unknown else ""
            yield from (Problem(reason, message + more) for reason, message in problems)

    def update(self, owner: Owner[Any], change: Change) -> None:
        self._owner = owner
        self._supervisor.owner_changed(change)
        if change is Change.SPEC:
            self._records = self._failure = None

    def advance(self, now: float) -> float:
        if self._is_known:
            may_drop = self._owner.annotations.get(ALLOW_DROP_ANNOTATION) == "true"
            self._guard.judge(now, is_allowed=may_drop)
        if self._has_caught_up:
            self._restart_at, self._patience = math.inf, _SNAPSHOT_SECONDS
        elif now >= self._restart_at:
            self._supervisor.stop()
            self._patience *= 2
        has_started, wake_at = self._supervisor.advance(self._owner, now)
        if has_started:
            self._has_ended = self._has_yielded = False
            self._restart_at = now + self._patience
        return min(wake_at, self._restart_at)

    def resync(self) -> Iterator[str | None]:
        records = self._records
        if records is None or not self._is_known:
            return
        if set(self._guard.slots()) != set(records.slots()):
            self._records = None
            self._supervisor.stop()
            yield "the desired items differed from the feed's records"

    def close(self) -> None:
        self._supervisor.stop()
        del self._supervisor  # It refers back to this object.

    @property
    def _has_caught_up(self) -> bool:
        """Whether there is a snapshot, and the generator has yielded since it was last started."""
        return self._records is not None and self._has_yielded

    def _apply(self, change: object) -> Batches:
        if isinstance(change, Snapshot):
            yield from self._apply_snapshot(change)
        elif not isinstance(change, Put | Remove):
            raise TypeError(f"a feed yields Snapshot, Put or Remove, not {type(change).__name__}")
        elif self._records is not None:
            items = change.items if isinstance(change, Put) else ()
            self._apply_record(self._records, _text(change.key), items)
        elif isinstance(change, Put):
            yield from self._add_before_snapshot(change)
        self._failure, self._has_yielded = None, True
        self._context.wake()

    def _apply_record(self, records: Records, key: str, items: Iterable[Item]) -> None:
        encoded = self._encode(key, items, self._skipped)
        if encoded is not None:
            records.give(key, encoded)
            self._unknown.discard(key)
            if not self._unknown:
                records.drop_kept()

    def _apply_snapshot(self, snapshot: Snapshot) -> Batches:
        # Everything is encoded first, so that a snapshot which raises halfway changes nothing.
        encoded: dict[str, Encoded] = {}
        skipped: dict[str, list[Problem]] = {}
        unknown: set[str] = set()
        for count, (given_key, items) in enumerate(list(snapshot.records.items()), 1):
            key = _text(given_key)
            found = self._encode(key, items, skipped)
            if found is None and (found := self._last_items(key)) is None:
                unknown.add(key)
            encoded[key] = found or {}
            if count % BATCH == 0:
                yield
        check_count(len(set().union(*encoded.values())))
        was_known, self._is_known, self._records = self._is_known, False, None
        if not was_known:
            yield from self._guard.start_from_published()
        records = Records(self._guard)
        # In order, because the first record decides an item that several give.
        for count, key in enumerate(sorted(encoded), 1):
            records.give(key, encoded.pop(key))
            if count % BATCH == 0:
                yield
        if unknown:
            records.keep_unattributed(self._context.desired.published())
        for count, slot in enumerate([s for s in self._guard.slots() if s not in records], 1):
            self._guard.remove(slot)
            if count % BATCH == 0:
                yield
        self._records, self._is_known = records, True
        self._skipped, self._unknown = skipped, unknown

    def _last_items(self, key: str) -> Encoded | None:
        if self._records is None or key in self._unknown:
            return None
        slots = self._records.slots_of(key)
        return {slot: (data, "") for slot in slots if (data := self._guard.get(slot))}

    def _add_before_snapshot(self, put: Put) -> Batches:
        items = self._encode(_text(put.key), put.items, self._skipped) or {}
        check_count(len(self._context.desired) + len(items))
        if not self._is_known:
            yield from keep_published(self._context.desired)
            self._is_known = True
        for slot, (data, cohort) in items.items():
            self._guard.put(slot, data, cohort)

    def _encode(
        self, key: str, items: Iterable[Item], skipped: dict[str, list[Problem]]
    ) -> Encoded | None:
        """Encodes one record. None if its generator raises, which must not stop the others."""
        if isinstance(items, Item):
            raise TypeError(f"the record {key} needs a list of items, even for one")
        call = Call()
        try:
            encoded = self._context.encode(items, call)
        except NotReady:
            raise
        except Exception as error:
            reason, message = self._context.failures.of(error)
            skipped[key] = [Problem.of(reason, f"record {key}: {message}")]
            return None
        if call.warnings:
            skipped[key] = call.warnings
        else:
            skipped.pop(key, None)
        return encoded

    def _ended(self, error: BaseException | None) -> None:
        self._has_ended = True
        self._failure = self._context.failures.of(error) if error else _ENDED
        error = error and first_leaf(error)
        if isinstance(error, NotReady) and error.withdraw:
            self._guard.withdraw_all()
            self._records, self._skipped, self._is_known = None, {}, True


def _text(key: Hashable) -> str:
    return key if isinstance(key, str) else repr(key)
