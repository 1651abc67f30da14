"""The records of a feed that are watches: each gives that record's items, again and again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial, update_wrapper
from typing import Any

import attrs

from slicekit.controller.api.functions import is_collection, wrong_result
from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import Watch
from slicekit.controller.errors import first_leaf
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Problem
from slicekit.controller.sources.feed import Batches, FeedContext
from slicekit.controller.sources.generators import Supervisor
from slicekit.controller.timers import Timers

_ENDED = Problem("SourceFailed", "it has ended without an answer, and is started again")


class Watches:
    """Keeps each one running by itself. A change costs nothing for the others."""

    def __init__(
        self,
        context: FeedContext,
        max_silence: float | None,
        on_items: Callable[[Hashable, Iterable[Item]], None],
        on_withdrawal: Callable[[Hashable], None],
    ) -> None:
        self.unanswered: dict[Hashable, Problem | None] = {}
        """Those that have not answered since they started, each with its failure if it has one."""
        self.pending: set[Hashable] = set()
        """Of those, the ones that have not failed."""
        self._context = context
        self._max_silence = max_silence
        self._on_items = on_items
        self._on_withdrawal = on_withdrawal
        self._running: dict[Hashable, Supervisor] = {}
        self._due: Timers[Hashable] = Timers()

    def __bool__(self) -> bool:
        return bool(self._running)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._running

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._running)

    def problems(self) -> Iterator[Problem]:
        for key, failure in self.unanswered.items():
            if failure:
                yield failure.about(f"record {key}")
        for supervisor in self._running.values():
            yield from supervisor.warnings

    def add(self, key: Hashable, watch: Watch) -> None:
        self._running[key] = Supervisor(
            attrs.evolve(self._context, wake=partial(self._wake, key)),
            update_wrapper(lambda _: watch(), watch),  # So that a slip is put down to it.
            partial(self._yielded, key, watch),
            partial(self._ended, key),
            max_silence=self._max_silence,
        )
        self._expect_answer(key)
        self._wake(key)

    def discard(self, key: Hashable) -> None:
        if supervisor := self._running.pop(key, None):
            supervisor.stop()
            self.unanswered.pop(key, None)
            self.pending.discard(key)
            self._due.discard(key)

    def clear(self) -> None:
        for key in list(self._running):
            self.discard(key)

    def record_metadata_change(self) -> None:
        for supervisor in self._running.values():
            supervisor.record_metadata_change()

    def advance(self, owner: Owner[Any], now: float) -> float:
        for key in list(self._due.pop_due(now)):
            supervisor = self._running[key]
            has_started, wake_at = supervisor.advance(owner, now)
            if has_started:
                self._expect_answer(key)
                supervisor.record_answer()  # So that its first answer has a deadline too.
                wake_at = supervisor.advance(owner, now)[1]
            self._due.set(key, wake_at)
        return self._due.earliest

    def _expect_answer(self, key: Hashable) -> None:
        if self.unanswered.setdefault(key) is None:
            self.pending.add(key)

    def _wake(self, key: Hashable) -> None:
        self._due.set(key, 0)
        self._context.wake()

    def _yielded(self, key: Hashable, watch: Watch, items: Iterable[Item]) -> Batches:
        if not is_collection(items):
            raise wrong_result(watch, items, "yield a list of Items, even of one")
        self._on_items(key, items)
        self.unanswered.pop(key, None)
        self.pending.discard(key)
        self._running[key].record_answer()
        self._wake(key)
        return iter(())

    def _ended(self, key: Hashable, error: BaseException | None) -> None:
        if not error and key not in self.unanswered:  # It may be one long poll.
            self._running[key].reset_backoff()
            return
        self.unanswered[key] = self._context.failures.of(error) if error else _ENDED
        self.pending.discard(key)
        error = error and first_leaf(error)
        if isinstance(error, NotReady) and error.withdraw:
            self._on_withdrawal(key)
