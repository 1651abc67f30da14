"""The feed of a Streamed source.

Each change is applied as it is yielded, before the generator is resumed. So nothing is buffered,
and a source that outruns the writes takes only the memory of its latest state.
"""

import math
from collections.abc import AsyncIterable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from slicekit.controller.api.functions import is_collection, wrong_result
from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import Put, Remove, Snapshot, Streamed, Watch
from slicekit.controller.cache.dependencies import Call
from slicekit.controller.errors import Misuse, first_leaf
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.sources.desired import BATCH, Encoded, Flaws, check_count
from slicekit.controller.sources.feed import (
    APPLYING,
    Batches,
    Change,
    FeedContext,
    Part,
    SourceFeed,
)
from slicekit.controller.sources.generators import Supervisor
from slicekit.controller.sources.watches import Watches

# A feed that gives no snapshot for this long is started again. It then gets twice as long, so that
# one which is only slow comes through in the end.
_SNAPSHOT_SECONDS = 300

_NO_SNAPSHOT = Hold(
    "WaitingForSnapshot", "the feed has given no snapshot yet, so nothing is removed"
)
_NO_ANSWER = Problem("WaitingForSnapshot", "its watch has not answered yet")
_ENDED = Problem("SourceFailed", "the feed has ended; it is started again, and nothing is removed")

_Record = tuple[Encoded | None, Flaws, list[Problem] | None]
"""Its items are None if its generator has raised."""
_NO_RECORD: _Record = {}, (), None


class StreamFeed(SourceFeed):
    """Applies one owner's snapshots and changes. Until there is a snapshot, nothing is removed."""

    def __init__(self, context: FeedContext, source: Streamed, owner: Owner[Any]) -> None:
        super().__init__(context, source)
        self._owner = owner
        self._feed = source.feed
        self._supervisor = Supervisor(
            context, source.feed, self._apply, self._ended, max_silence=source.max_silence
        )
        self._watches = Watches(context, source.max_silence, self._watched, self.records.withdraw)
        self._skipped: dict[Hashable, list[Problem]] = {}
        self._failure: Problem | None = None
        self._has_snapshot = False  # Since the owner's spec last changed.
        self._is_applying = False
        self._has_ended = False  # Whether the generator waits to be started again.
        self._has_yielded = False  # Since it was last started.
        self._patience = _SNAPSHOT_SECONDS
        self._restart_at = math.inf  # Unless it has caught up with its source by then.

    @property
    def hold(self) -> Hold | None:
        if self._is_applying or self.records.is_removing:
            return APPLYING
        return None if self.records.has_inherited else _NO_SNAPSHOT

    @property
    def is_pending(self) -> bool:
        return (not self._has_caught_up and self._failure is None) or bool(self._watches.pending)

    @property
    def may_release_waiters(self) -> bool:
        """A feed that waits for its own changes cannot give its snapshot meanwhile."""
        return True

    @property
    def is_running(self) -> bool:
        return self.is_pending or not (self._has_snapshot or self._has_ended)

    @property
    def overdue_problem(self) -> Problem | None:
        if self._supervisor.lookup_problem or not self.is_pending:
            return self._supervisor.lookup_problem
        if not self._has_caught_up:
            return _NO_SNAPSHOT.problem
        return _NO_ANSWER.about(f"record {next(iter(self._watches.pending))}")

    def own_problems(self) -> Iterable[Problem]:
        yield from filter(None, [self._failure])
        yield from self._supervisor.warnings
        yield from self._watches.problems()
        for problems in self._skipped.values():
            yield from problems

    def update(self, owner: Owner[Any], parts: Sequence[Part], change: Change) -> None:
        self._owner = owner
        self._supervisor.owner_changed(change)
        if change is Change.SPEC:
            self._has_snapshot, self._failure = False, None
            self._watches.clear()
        elif change is Change.METADATA:
            self._watches.record_metadata_change()

    def advance(self, now: float) -> float:
        if self._has_caught_up:
            self._restart_at, self._patience = math.inf, _SNAPSHOT_SECONDS
        elif now >= self._restart_at:
            self._supervisor.stop()
            self._patience *= 2
        has_started, wake_at = self._supervisor.advance(self._owner, now)
        if has_started:
            self._has_ended = self._has_yielded = self._is_applying = False
            self._restart_at = now + self._patience
            if self._watches:  # They may use what the last run has opened.
                self._watches.clear()
                self._has_snapshot = False
        if self._watches:
            wake_at = min(wake_at, self._watches.advance(self._owner, now))
        if not self._is_applying:
            is_current = self._has_caught_up and not self._has_ended
            as_of = now if is_current else None
            wake_at = min(wake_at, self._judge(now, as_of, self._has_snapshot))
        return min(wake_at, self._restart_at)

    def resync(self) -> Iterator[str | None]:
        if self._has_snapshot and not self._is_applying and self.records.mend():
            self._has_snapshot = False
            self._supervisor.stop()
            yield "the desired items differed from the feed's records"

    def close(self) -> None:
        self._supervisor.stop()
        self._watches.clear()
        del self._supervisor, self._watches  # They refer back to this object.

    @property
    def _failing(self) -> Collection[Hashable]:
        return self._watches.unanswered

    @property
    def _has_caught_up(self) -> bool:
        """Whether there is a snapshot, and the generator has yielded since it was last started."""
        return self._has_snapshot and self._has_yielded

    def _apply(self, change: object) -> Batches:
        if isinstance(change, Snapshot):
            yield from self._apply_snapshot(change)
        elif isinstance(change, Put):
            self.records.inherit()
            key = _text(change.key)
            # A record that loses items before the snapshot says nothing about the stored ones.
            self._give(key, self._read(key, change.items), is_inferred=not self._has_snapshot)
        elif not isinstance(change, Remove):
            raise wrong_result(self._feed, change, "yield a Snapshot, a Put or a Remove")
        elif self._has_snapshot:
            self._give(_text(change.key), _NO_RECORD, is_inferred=False)
        self._failure, self._has_yielded = None, True
        if self._has_snapshot:
            self._supervisor.record_answer()
        self._context.wake()

    def _apply_snapshot(self, snapshot: Snapshot) -> Batches:
        # Everything is encoded first, so that a snapshot which raises halfway changes nothing.
        encoded = {}
        for count, (key, items) in enumerate(list(snapshot.records.items()), 1):
            encoded[_text(key)] = self._read(_text(key), items)
            if count % BATCH == 0:
                yield
        given = (record[0] or () for record in encoded.values() if not callable(record))
        check_count(len(set().union(*given)))
        self._has_snapshot, self._is_applying = False, True
        # Those that are gone come first, or the owner could have too many items meanwhile.
        gone = self.records.keys().union(self._skipped, self._watches) - encoded.keys()
        for count, each in enumerate([*gone, *encoded], 1):
            self._give(each, encoded.pop(each, _NO_RECORD), is_inferred=True)
            if count % BATCH == 0:
                yield
        self.records.record_whole_answer(is_inferred=True)
        self._has_snapshot, self._is_applying = True, False

    def _give(self, key: Hashable, record: _Record | Watch, *, is_inferred: bool) -> None:
        if callable(record):
            if key not in self._watches:
                self._skipped.pop(key, None)
                self.records.record_unreadable(key)
                self._watches.add(key, record)
        else:
            self._watches.discard(key)
            self._store(key, record, is_inferred=is_inferred)

    def _watched(self, key: Hashable, items: Iterable[Item]) -> None:
        self._store(key, self._encode(key, items), is_inferred=True)

    def _store(self, key: Hashable, record: _Record, *, is_inferred: bool) -> None:
        items, flaws, problems = record
        if items is None:
            self.records.record_unreadable(key)
        else:
            self.records.give(key, items, flaws, is_inferred=is_inferred)
        if problems:
            self._skipped[key] = problems
        else:
            self._skipped.pop(key, None)

    def _read(self, key: Hashable, items: Iterable[Item] | Watch) -> _Record | Watch:
        if isinstance(items, AsyncIterable):
            raise Misuse(f"the record {key} takes a watch's function, not the result of calling it")
        return items if callable(items) else self._encode(key, items)

    def _encode(self, key: Hashable, items: Iterable[Item]) -> _Record:
        if not is_collection(items):
            raise wrong_result(self._feed, items, "give each record a list of Items, even of one")
        call = Call()
        try:
            return *self._context.encode(items, call), call.warnings
        except NotReady:
            raise
        except Exception as error:  # It must not stop the other records.
            return None, (), [self._context.failures.of(error).about(f"record {key}")]

    def _ended(self, error: BaseException | None) -> None:
        if not error and self._watches and self._has_snapshot:  # Its watches do the rest.
            self._supervisor.record_finished()
            return
        self._has_ended, self._is_applying = True, False
        self._failure = self._context.failures.of(error) if error else _ENDED
        error = error and first_leaf(error)
        if isinstance(error, NotReady) and error.withdraw:
            self._watches.clear()
            self.records.withdraw_all()
            self._has_snapshot, self._skipped = False, {}


def _text(key: Hashable) -> Hashable:
    return key if isinstance(key, str) else repr(key)
