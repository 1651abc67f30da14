"""Keeping one of a controller's async generators running: a trigger, or a change feed."""

import math
import random
from collections.abc import AsyncIterable, Callable
from typing import Any

from slicekit.controller.api.owner import Owner
from slicekit.controller.cache.dependencies import Call, Topic
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.problems import Problem
from slicekit.controller.sources.feed import (
    REPEAT_SECONDS,
    Batches,
    Cancel,
    Change,
    FeedContext,
    lookup_problem,
)

# Only a run that lasts this long resets the backoff. Otherwise a feed that fails right after each
# snapshot would read its whole source every second.
_STEADY_SECONDS = 10
_MOST_WARNINGS = 100


class TaskCall(Call):
    """The call of an async function. Its thread or its own tasks may outlive it."""

    def __init__(self, on_invalidate: Callable[[], None], on_warning: Callable[[], None]) -> None:
        super().__init__()
        self._has_read_metadata = self._is_metadata_old = False
        self._on_invalidate = on_invalidate
        self._on_warning = on_warning
        self._is_closed = False
        self.poll_in: Callable[[float], None] | None = None
        """Brings forward the poll that this is a call of."""

    def invalidate(self) -> None:
        self._on_invalidate()

    def record_metadata_read(self) -> None:
        self._has_read_metadata = True
        if self._is_metadata_old:
            self.invalidate()

    def record_metadata_change(self) -> None:
        """Notes that its Owner is out of date, which matters once it reads the metadata."""
        self._is_metadata_old = True
        if self._has_read_metadata:
            self.invalidate()

    def depend_on(self, topic: Topic) -> None:
        super().depend_on(topic)
        if self._is_closed:
            self.reset()

    def warn(self, problem: Problem) -> None:
        # A generator runs for ever, and may warn each time round its loop.
        if not self._is_closed and problem not in (self.warnings or ()):
            self.warnings = [*(self.warnings or ()), problem][-_MOST_WARNINGS:]
            self._on_warning()

    def close(self) -> None:
        self.reset()
        self._is_closed = True
        self._on_invalidate = self._on_warning = _nothing
        self.poll_in = None


def _nothing() -> None:
    pass


class Supervisor:
    """Runs a generator again whenever it ends, since a connection can always drop.

    It is *stopped*, *running*, or until `_start_at` it is *backing off* or *waiting* for a lookup.
    """

    def __init__(
        self,
        context: FeedContext,
        generator: Callable[[Owner[Any]], AsyncIterable[Any]],
        on_value: Callable[[Any], Batches],
        on_end: Callable[[BaseException | None], None],
        *,
        max_silence: float | None = None,
    ) -> None:
        """It is started again once `max_silence` seconds have passed since `record_answer`."""
        self.lookup_problem: Problem | None = None
        """Why it is waiting for a lookup, if it is."""
        self._context = context
        self._generator = generator
        self._on_value = on_value
        self._on_end = on_end
        self._call: TaskCall | None = None
        self._cancel: Cancel | None = None
        self._backoff = Backoff(first=1, longest=60)
        self._started_at = 0.0
        self._start_at: float | None = 0.0  # None right after an end, until the time is known.
        self._max_silence = max_silence or math.inf
        self._is_heard = False  # Whether it has answered since the last `advance`.
        self._silent_at = math.inf

    @property
    def warnings(self) -> list[Problem]:
        return (self._call and self._call.warnings) or []

    def owner_changed(self, change: Change) -> None:
        if change is Change.SPEC:
            self.stop()
        elif change is Change.METADATA:
            self.record_metadata_change()

    def record_metadata_change(self) -> None:
        if self._call:
            self._call.record_metadata_change()

    def advance(self, owner: Owner[Any], now: float) -> tuple[bool, float]:
        """Starts it if that is due. Returns whether it did, and when to be called again."""
        if self._is_heard:
            # The jitter spreads out the restarts of owners that started together.
            self._silent_at = now + self._max_silence * random.uniform(0.9, 1)
            self._is_heard = False
        if self._cancel and now >= self._silent_at:
            self.stop()
        if self._cancel:
            return False, self._silent_at
        if self._start_at is None:
            if now - self._started_at >= _STEADY_SECONDS:
                self._backoff.reset()
            self._start_at = now + (REPEAT_SECONDS if self.lookup_problem else self._backoff.next())
        if now < self._start_at:
            return False, self._start_at
        self.stop()
        self._started_at = now
        self._call = TaskCall(self._restart, self._context.wake)
        self._cancel = self._context.runner.iterate(
            self._generator, owner, self._call, self._yielded, self._ended
        )
        return True, math.inf

    def record_finished(self) -> None:
        """Call it from `on_end`, to leave the generator be until something that it read changes."""
        self._cancel, self._is_heard, self._silent_at = _nothing, False, math.inf

    def record_answer(self) -> None:
        self._is_heard = True

    def reset_backoff(self) -> None:
        self._backoff.reset()

    def stop(self) -> None:
        """Stops the generator. The next `advance` starts it again, without a backoff."""
        if self._cancel:
            self._cancel()
        if self._call:
            self._call.close()
        self._cancel = self._call = self.lookup_problem = None
        self._start_at, self._is_heard, self._silent_at = 0, False, math.inf

    def _restart(self) -> None:
        self.stop()
        self._context.wake()

    def _yielded(self, value: Any) -> Batches:
        assert self._call
        self._call.check_answered()
        return self._on_value(value)

    def _ended(self, error: BaseException | None) -> None:
        self._cancel = self._start_at = None
        if self._call and self._call.is_waiting:
            # If the cache is complete before the deadline, that invalidates the call.
            self.lookup_problem = lookup_problem(error)
        else:
            self._on_end(error)
        self._context.wake()


class Trigger:
    """Runs a source's `trigger` for one owner."""

    def __init__(
        self,
        context: FeedContext,
        generator: Callable[[Owner[Any]], AsyncIterable[Any]],
        fire: Callable[[Any], None],
    ) -> None:
        """`fire` gets each value, and None when the trigger restarts and may have missed some."""
        self._context = context
        self._fire = fire
        self._supervisor = Supervisor(context, generator, self._yielded, self._ended)
        self._failure: Problem | None = None
        self._has_run = False

    @property
    def lookup_problem(self) -> Problem | None:
        return self._supervisor.lookup_problem

    def problems(self) -> list[Problem]:
        return [*self._supervisor.warnings, *filter(None, [self._failure])]

    def owner_changed(self, change: Change) -> None:
        self._supervisor.owner_changed(change)

    def advance(self, owner: Owner[Any], now: float) -> float:
        has_started, wake_at = self._supervisor.advance(owner, now)
        if has_started:
            if self._has_run:
                self._fire(None)
            self._has_run, self._failure = True, None
        return wake_at

    def close(self) -> None:
        self._supervisor.stop()
        del self._supervisor  # It refers back to this object.

    def _yielded(self, value: Any) -> Batches:
        self._supervisor.reset_backoff()  # A trigger may be one long poll, which ends each time.
        self._fire(value)
        return iter(())

    def _ended(self, error: BaseException | None) -> None:
        if error:
            self._failure = self._context.failures.of(error)._replace(reason="TriggerFailed")
