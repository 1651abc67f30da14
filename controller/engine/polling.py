"""Feeding a planner from a polled source. Each poll is a task of its own, and takes no worker."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.reading import Problems, Reader
from slicekit.controller.api.sources import Polled
from slicekit.controller.cache.pacing import Pacer, batches
from slicekit.controller.engine.answers import fingerprint
from slicekit.controller.engine.wants import Wants, failure
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.planning.items import Item, Slot

ALLOW_DROP_ANNOTATION = "slicekit.dev/allow-drop"


class _Call(Reader):
    """One poll, or one run of the trigger. Its warnings count only once they are adopted."""

    def __init__(self, stale: Callable[[], None], problems: Problems | None = None) -> None:
        self.problems: Problems = {} if problems is None else problems
        super().__init__(self.problems)
        self._stale = stale

    def stale(self) -> None:
        self._stale()


@contextmanager
def _stray_cancellation_as_error() -> Iterator[None]:
    """A source that awaits a shared task gets its cancellation, though nobody cancelled ours."""
    try:
        yield
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from error


class PollFeed:
    """One owner's polls."""

    trigger_time: str | None = None

    def __init__(
        self,
        source: Polled,
        wants: Wants,
        wake: Callable[[], None],
        spawn: Callable[[Any], asyncio.Task[None]],
    ) -> None:
        self.is_known = False
        self._source = source
        self._wants = wants
        self._wake = wake
        self._spawn = spawn
        self._owner: Owner[Any] | None = None
        self._is_due = False
        self._due_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._polling: asyncio.Task[None] | None = None
        self._listening: asyncio.Task[None] | None = None
        self._call = _Call(self.poll_now)
        self._result: dict[Slot, bytes] | None = None
        self._fingerprint: int | None = None  # Of the last result, if no item of it was skipped.
        self._has_answered = False
        self._backoff = Backoff(first=1, longest=min(source.interval or 60, 60))

    @property
    def is_busy(self) -> bool:
        """Whether the planner has yet to get an answer for the owner as it is now."""
        return not self._has_answered or self._result is not None

    @property
    def is_polling(self) -> bool:
        return self._polling is not None

    def start(self, owner: Owner[Any]) -> None:
        """Begins, or begins again with a changed owner."""
        self._interrupt()
        self._owner = owner

    def stop(self) -> None:
        self._interrupt()
        self._wants.problems.pop(self, None)

    def poll_now(self) -> None:
        self._is_due = True
        self._wake()

    def poll_in(self, seconds: float) -> None:
        due_at = time.monotonic() + seconds
        if due_at < self._due_at:
            self._cancel_timer()
            self._due_at = due_at
            self._timer = asyncio.get_running_loop().call_later(seconds, self.poll_now)

    async def advance(self, may_poll: bool) -> None:
        """Applies the last poll's result, and starts the next if it is due."""
        if not may_poll:
            # A standby's answer would be old by the time that it leads.
            self._interrupt()
            self.is_known = False
            return
        if self._result is not None:
            result, self._result = self._result, None
            await self._apply(result)
        if self._owner and self._source.trigger and not self._listening:
            self._listening = self._spawn(self._listen(self._owner, self._source.trigger))
        if self._owner and self._is_due and not self._polling:
            self._is_due = False
            self._cancel_timer()
            self._polling = self._spawn(self._poll(self._owner))

    async def _apply(self, result: dict[Slot, bytes]) -> None:
        pacer = Pacer()
        for slot in self._wants.slots() - result.keys():
            self._wants.unwant(slot)
        for slot, data in result.items():
            self._wants.want(slot, data)
            if pacer.is_due():
                await pacer.pause()
        self.is_known = True

    async def _poll(self, owner: Owner[Any]) -> None:
        self._call.forget()
        call = self._call = _Call(self.poll_now)
        delay = self._source.interval
        result: dict[Slot, bytes] | None = None
        mark = self._fingerprint
        with call:
            try:
                with _stray_cancellation_as_error():
                    result, mark = await self._collect(owner, call)
                self._backoff.reset()
            except Exception as error:
                call.warn(*failure(self._wants.controller, error))
                if not isinstance(error, NotReady):
                    delay = self._backoff.next()
                elif error.withdraw:
                    result, mark = {}, None
        if asyncio.current_task() is not self._polling:
            return  # It was interrupted, and the source swallowed the cancellation.
        self._wants.problems.pop(self, None)
        if call.problems:
            self._wants.problems[self] = call.problems[call]
        self._result, self._fingerprint = result, mark
        self._polling, self._has_answered = None, True
        if delay is not None:
            self.poll_in(delay)
        self._wake()

    async def _collect(
        self, owner: Owner[Any], call: _Call
    ) -> tuple[dict[Slot, bytes] | None, int | None]:
        """The encoded answer, or None if it is the last one again, and its fingerprint."""
        items = await self._fetch(owner)
        mark = await fingerprint(items)
        if mark is not None and mark == self._fingerprint:
            return None, mark
        result = {}
        async for batch in batches(items):
            result.update(self._wants.encode(batch, call))
        self._check_drop(owner, result)
        return result, mark if len(result) == len(items) else None

    async def _fetch(self, owner: Owner[Any]) -> list[Item]:
        try:
            async with asyncio.timeout(self._source.timeout) as limit:
                answer = self._source.fetch(owner)
                if isinstance(answer, AsyncIterable):
                    return [item async for item in answer]
                if not isinstance(answer, Awaitable):
                    raise TypeError("a polled source must be defined with `async def`")
                items = await answer
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(f"no answer in {self._source.timeout:g} s") from None
            raise
        return list(items)

    def _check_drop(self, owner: Owner[Any], result: dict[Slot, bytes]) -> None:
        limit = self._source.max_drop
        if limit is None or owner.annotations.get(ALLOW_DROP_ANNOTATION) == "true":
            return
        published = {key for piece in self._wants.planner.slices.values() for key in piece.stored}
        dropped = len(published - {key for _, key in result})
        if dropped > limit * len(published):
            raise NotReady(
                "TooManyDropped",
                f"the source drops {dropped} of {len(published)} items, more than {limit:.0%}; "
                f"if that is right, annotate the owner with {ALLOW_DROP_ANNOTATION}=true",
            )

    async def _listen(
        self, owner: Owner[Any], trigger: Callable[[Owner[Any]], AsyncIterable[object]]
    ) -> None:
        """Runs the trigger, again whenever it ends, for a push connection can always drop."""
        backoff = Backoff(first=1, longest=60)
        call = _Call(self.poll_now, self._wants.problems)
        try:
            while True:
                with call:
                    try:
                        with _stray_cancellation_as_error():
                            async for _ in trigger(owner):
                                backoff.reset()
                                self.poll_now()
                    except Exception as error:
                        call.warn("TriggerFailed", failure(self._wants.controller, error).message)
                self._wake()
                await asyncio.sleep(backoff.next())
                self.poll_now()  # Pushes may have been missed.
        finally:
            call.forget()

    def _interrupt(self) -> None:
        for task in (self._polling, self._listening):
            if task:
                task.cancel()
        self._polling = self._listening = self._result = self._fingerprint = None
        self._is_due, self._has_answered = True, False
        self._call.forget()
        self._cancel_timer()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due_at = None, math.inf
