"""The feed of a Polled source."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import Polled
from slicekit.controller.errors import first_leaf
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.sources.answers import Answer
from slicekit.controller.sources.feed import (
    APPLYING,
    REPEAT_SECONDS,
    Batches,
    Cancel,
    Change,
    FeedContext,
    Part,
    SourceFeed,
    lookup_problem,
)
from slicekit.controller.sources.generators import TaskCall, Trigger

# After the owner has changed, writes wait this long for the poll. A quick answer then shares a
# write with the new template, and a slow one does not keep a damaged child from being repaired.
_ANSWER_WAIT = 1.0
# A poll that has had its place all along is ended by the runner within this of its timeout.
_LATE_SECONDS = 5

_NO_ANSWER = Hold("Polling", "the source has not answered yet")
_LATE = Problem(
    "Behind", "the poll has outlasted its timeout, since other owners' polls came first"
)
_OVERTAKEN = Problem("Behind", "the spec keeps changing before the source has answered")


class PollFeed(SourceFeed):
    """Polls for one owner, and applies what differs from the last answer."""

    def __init__(self, context: FeedContext, source: Polled, owner: Owner[Any]) -> None:
        super().__init__(context, source)
        self._source = source
        self._owner = owner
        self._answer = Answer(context, self.records)
        self._backoff = Backoff(first=1, longest=min(source.interval or 60, 60))
        self._trigger = source.trigger and Trigger(context, source.trigger, self._triggered)
        self._call: TaskCall | None = None
        self._cancel: Cancel | None = None
        self._problems: list[Problem] = []
        self._is_applying = False
        self._started_at = 0.0
        self._as_of: float | None = None  # When the last poll started, unless it has failed.
        self._is_answered = False  # Whether a poll has ended since the owner's spec changed.
        self._lookup_problem: Problem | None = None  # If the last poll ended at a lookup.
        self._unanswered_since = math.inf  # The start of the first poll since one has ended.
        self._is_late = False
        self._poll_at = 0.0
        self._delay = math.inf  # A request for a poll, which `advance` turns into `_poll_at`.
        self._hold_until: float | None = 0.0  # None from a change of the owner until `advance`.

    @property
    def hold(self) -> Hold | None:
        if self._is_applying or self.records.is_removing:
            return APPLYING
        return None if self.records.is_known and self._hold_until == 0 else _NO_ANSWER

    @property
    def is_pending(self) -> bool:
        return not self._is_answered or self._lookup_problem is not None

    @property
    def is_running(self) -> bool:
        return self._cancel is not None

    @property
    def overdue_problem(self) -> Problem | None:
        if self._cancel and self._is_late:
            return _OVERTAKEN if self._started_at > self._unanswered_since else _LATE
        return self._lookup_problem or (self._trigger.lookup_problem if self._trigger else None)

    def own_problems(self) -> Iterable[Problem]:
        triggers = self._trigger.problems() if self._trigger else ()
        return chain(self._problems, self._answer.problems(), triggers)

    def update(self, owner: Owner[Any], parts: Sequence[Part], change: Change) -> None:
        """Polls again. Only a new spec cancels a poll, or frequent changes would let none end."""
        self._owner = owner
        if change is Change.SPEC:
            self._abandon_poll()
        if self._trigger:
            self._trigger.owner_changed(change)
        if not self._cancel and self._hold_until == 0:
            self._hold_until = None
        self.poll_in(0)

    def poll_in(self, seconds: float) -> None:
        self._delay = min(self._delay, seconds)
        self._context.wake()

    def advance(self, now: float) -> float:
        trigger_at = self._trigger.advance(self._owner, now) if self._trigger else math.inf
        self._poll_at, self._delay = min(self._poll_at, now + self._delay), math.inf
        if self._hold_until is None:
            self._hold_until = now + _ANSWER_WAIT
        elif self._hold_until <= now:
            self._hold_until = 0
        if not self._is_applying:
            # Only a poll that starts after a wait has ended can show that nothing has come back.
            judge_at = self._judge(now, self._as_of, self._answer.is_whole)
            if self.records.is_removing or judge_at == self._as_of:
                return now
            if not self._cancel:
                self._poll_at = min(self._poll_at, judge_at)
        if not self._cancel and self._poll_at <= now:
            self._start_poll(now)
        wake_at = min(trigger_at, self._hold_until or math.inf)
        if not self._cancel:
            return min(wake_at, self._poll_at)
        # A late poll is not cancelled, since it would lose its place in the runner's queue.
        late_at = self._unanswered_since + self._source.timeout + _LATE_SECONDS
        self._is_late = now >= late_at
        return wake_at if self._is_late else min(wake_at, late_at)

    def resync(self) -> Iterator[str | None]:
        is_applied = self._as_of is not None and not self._is_applying
        if is_applied and (self.records.mend() or not self._answer.is_desired()):
            self._answer.doubt()
            self.poll_in(0)
            yield "the desired items differed from the last answer"

    def close(self) -> None:
        self._abandon_poll()
        if self._trigger:
            self._trigger.close()
            self._trigger = None

    def _triggered(self, _: object) -> None:
        self.poll_in(0)

    def _start_poll(self, now: float) -> None:
        if self._call:
            self._call.close()
        self._call = TaskCall(lambda: self.poll_in(0), lambda: None)
        self._call.poll_in, self._started_at = self.poll_in, now
        self._poll_at, self._unanswered_since = math.inf, min(self._unanswered_since, now)
        self._cancel = self._context.runner.poll(
            self._source,
            self._owner,
            self._call,
            self._apply,
            self._poll_ended,
            is_retry=self._backoff.failures > 0,
        )

    def _abandon_poll(self) -> None:
        if self._cancel:
            self._cancel()
        if self._call:
            self._call.close()
        self._cancel = self._call = self._lookup_problem = None
        self._is_answered = self._is_applying = False
        self._as_of = None

    def _apply(self, items: list[Item]) -> Batches:
        assert self._call
        self._call.check_answered()
        if difference := (yield from self._answer.compare(items)):
            self._is_applying = True
            yield from self._answer.apply(difference)

    def _poll_ended(self, error: BaseException | None) -> None:
        self._cancel, self._is_applying, self._unanswered_since = None, False, math.inf
        self._as_of = None if error else self._started_at
        self._context.wake()
        error = error and first_leaf(error)
        # The jitter spreads out the polls of owners that started together.
        delay = (self._source.interval or math.inf) * random.uniform(0.9, 1)
        if self._call and self._call.is_waiting:
            # If the cache is complete before the deadline, that invalidates the call.
            self._lookup_problem = lookup_problem(error)
            self._delay = min(self._delay, delay, REPEAT_SECONDS)
            return
        self._is_answered, self._hold_until, self._lookup_problem = True, 0, None
        self._problems = [self._context.failures.of(error)] if error else []
        if not error or isinstance(error, NotReady):
            self._backoff.reset()
        else:
            delay = self._backoff.next()
        if isinstance(error, NotReady) and error.withdraw:
            self.records.withdraw_all()
            self._answer = Answer(self._context, self.records)
        self._problems += (self._call and self._call.warnings) or ()
        self._delay = min(self._delay, delay)
