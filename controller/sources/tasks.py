"""Running a controller's async and blocking functions. Nothing that they raise gets past this.

Once 200 polls are running, each namespace can still start 4, up to 300 in all. Retries of failed
polls have limits of their own: 60, 2 and 100.
"""

import asyncio
import contextvars
import inspect
import math
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import islice, takewhile
from typing import Any
from weakref import WeakValueDictionary

import attrs

from slicekit.controller.api.functions import as_iterable, wrong_result
from slicekit.controller.api.owner import Owner
from slicekit.controller.api.sources import MAX_ITEMS, Polled
from slicekit.controller.cache.dependencies import Call, current_call
from slicekit.controller.fairqueue import FairQueue
from slicekit.controller.planning.items import Item
from slicekit.controller.sources.desired import check_count
from slicekit.controller.sources.failures import NoAnswer
from slicekit.controller.sources.feed import Batches, Cancel, items_of
from slicekit.controller.sources.threads import OwnerThreads, current_owner

# A `fetch` that hangs for ever keeps its thread. A second lets the owner recover all the same.
_THREADS_PER_FETCH = 2
_GRACE_SECONDS = 2
_ITEMS_PER_BATCH = 25  # Few, since the function may take long over each.
_FREE_SECONDS = 0.001
_TURN_SECONDS = 0.01
_TRUSTED = ("slicekit.", "aiohttp.")  # aiohttp starts a task for the body of each request.


class _Turns:
    """Gives out one turn in each pass of the event loop, to each namespace in rotation.

    With a Pacer each, every busy function would take a turn in every pass, and hundreds of them
    would make a pass last seconds.
    """

    def __init__(self) -> None:
        self._line = asyncio.Lock()
        self._namespaces: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def wait(self, namespace: str) -> None:
        async with self._namespaces.setdefault(namespace, asyncio.Lock()), self._line:
            await asyncio.sleep(0)


class _Share:
    """One task's use of the loop. After each wait of its own, it may run briefly without a turn."""

    def __init__(self, turns: _Turns, namespace: str) -> None:
        self._turns = turns
        self._namespace = namespace
        self._until: float | None = None  # None once the task has let the loop go on.

    async def pause_if_due(self) -> None:
        if self._until is None:
            self._run_for(_FREE_SECONDS)
        elif time.monotonic() > self._until:
            await self._turns.wait(self._namespace)
            self._run_for(_TURN_SECONDS)

    def _run_for(self, seconds: float) -> None:
        self._until = time.monotonic() + seconds
        asyncio.get_running_loop().call_soon(self._record_wait)

    def _record_wait(self) -> None:
        self._until = None


@attrs.define(eq=False)
class _Job:
    """One poll, or one run of a generator."""

    owner: Owner[Any]
    call: Call
    work: Callable[["_Job"], Coroutine[Any, Any, None]] | None
    """None once it has ended or been cancelled. Whatever its task does after that is ignored."""
    on_end: Callable[[BaseException | None], None]
    share: _Share
    queue: "FairQueue[_Job] | None" = None
    task: asyncio.Task[None] | None = None
    holds_place: bool = False

    @property
    def owner_id(self) -> object:
        return _id_of(self.owner)

    async def complete(self, batches: Batches) -> None:
        for _ in batches:
            await self.share_loop()

    async def share_loop(self) -> None:
        await self.share.pause_if_due()
        if self.work is None:  # The function may have swallowed its cancellation.
            raise asyncio.CancelledError


def _id_of(owner: Owner[Any]) -> object:
    return type(owner.spec), owner.namespace, owner.name


class TaskRunner:
    """Runs polls and generators as tasks, for all controllers. Implements `Runner`.

    It replaces the running loop's default executor and task factory.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._threads = OwnerThreads(self._loop)
        self._loop.set_default_executor(self._threads)
        self._loop.set_task_factory(_create_task)
        self._turns = _Turns()
        self._polls: FairQueue[_Job] = FairQueue(shared=200, reserved=4, total=300)
        # Owners that are known to fail, and may hang, take no place from their healthy neighbours.
        self._retries: FairQueue[_Job] = FairQueue(shared=60, reserved=2, total=100)
        self._tasks: set[asyncio.Task[None]] = set()
        # The tasks whose jobs are over, each with its owner.
        self._stopping: dict[asyncio.Task[None], object] = {}
        self._allowed_until = math.inf
        self._is_extended = asyncio.Event()

    def allow(self, until: float) -> None:
        """After that time on the monotonic clock, no function is started until the next `allow`.

        Another process may lead by then, and have cleaned up what the function would make again.
        """
        self._allowed_until = until
        self._is_extended.set()

    def poll(
        self,
        source: Polled,
        owner: Owner[Any],
        call: Call,
        on_items: Callable[[list[Item]], Batches],
        on_end: Callable[[BaseException | None], None],
        *,
        is_retry: bool,
    ) -> Cancel:
        work = partial(self._poll, source, on_items)
        queue = self._retries if is_retry else self._polls
        job = _Job(owner, call, work, on_end, _Share(self._turns, owner.namespace), queue)
        queue.add(job, owner.namespace, is_urgent=True)
        self._start_polls(queue)
        return partial(self._cancel, job)

    def iterate(
        self,
        generator: Callable[[Owner[Any]], AsyncIterable[Any]],
        owner: Owner[Any],
        call: Call,
        on_value: Callable[[Any], Batches],
        on_end: Callable[[BaseException | None], None],
    ) -> Cancel:
        work = partial(_iterate, generator, on_value)
        job = _Job(owner, call, work, on_end, _Share(self._turns, owner.namespace))
        self._start(job)
        return partial(self._cancel, job)

    async def until_stopped(self, owner: Owner[Any], seconds: float) -> None:
        deadline, owner_id = time.monotonic() + seconds, _id_of(owner)
        while owner_id in self._stopping.values() or self._threads.works_for(owner_id):
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        """Gives the cancelled functions a moment to clean up."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_GRACE_SECONDS)

    def _start_polls(self, queue: FairQueue[_Job]) -> None:
        while turn := queue.start_next():
            turn[0].holds_place = True
            self._start(turn[0])

    def _start(self, job: _Job) -> None:
        job.task = self._loop.create_task(self._run(job), context=contextvars.Context())
        self._tasks.add(job.task)
        job.task.add_done_callback(self._tasks.discard)

    async def _run(self, job: _Job) -> None:
        current_call.set(job.call)
        current_owner.set(job.owner_id)
        try:
            while time.monotonic() >= self._allowed_until:
                self._is_extended.clear()
                await self._is_extended.wait()
            if job.work:
                await job.work(job)
        except asyncio.CancelledError as error:
            # A function that awaits a shared task gets its cancellation, though we cancelled none.
            stray = RuntimeError("something that it awaited was cancelled")
            self._end(job, stray.with_traceback(error.__traceback__))
            del stray
        except BaseException as error:
            self._end(job, error)
        else:
            self._end(job, None)

    def _end(self, job: _Job, error: BaseException | None) -> None:
        if job.work:
            self._release(job)
            job.on_end(error)

    def _cancel(self, job: _Job) -> None:
        if job.task:
            job.task.cancel()
        self._release(job)

    def _release(self, job: _Job) -> None:
        if job.task and job.task is not asyncio.current_task(self._loop):
            self._stopping[job.task] = job.owner_id
            job.task.add_done_callback(self._stopping.pop)
        job.work = job.task = None
        if job.queue is None:
            return
        job.queue.discard(job)
        if job.holds_place:
            job.holds_place = False
            job.queue.finish(job.owner.namespace)
            self._start_polls(job.queue)

    async def _poll(
        self, source: Polled, on_items: Callable[[list[Item]], Batches], job: _Job
    ) -> None:
        message = f"no answer in {source.timeout:g} s"
        # This ends the poll even if the function swallows the timeout's cancellation.
        backstop = self._loop.call_later(
            source.timeout + _GRACE_SECONDS, lambda: self._end(job, NoAnswer(message))
        )
        try:
            async with asyncio.timeout(source.timeout) as limit:
                items = items_of(source.fetch, await self._fetch(source, job), job.call)
        except TimeoutError as error:
            raise (NoAnswer(message) if limit.expired() else error) from error.__cause__
        finally:
            backstop.cancel()
        check_count(len(items))
        await job.share_loop()
        await job.complete(on_items(items))

    async def _fetch(self, source: Polled, job: _Job) -> list[Item]:
        answer = await self._call_fetch(source, job)
        if isinstance(answer, Awaitable):
            answer = await answer
        if isinstance(answer, list):
            return answer
        items: list[Item] = []
        if isinstance(answer, AsyncIterable):
            async with _closing(answer):
                async for item in answer:
                    items.append(item)
                    if len(items) % _ITEMS_PER_BATCH == 0:  # A generator need never await.
                        check_count(len(items))
                        await job.share_loop()
            return items
        rest = iter(as_iterable(source.fetch, answer))
        while batch := list(islice(rest, _ITEMS_PER_BATCH)):
            items += batch
            check_count(len(items))
            await job.share_loop()
        return items

    async def _call_fetch(self, source: Polled, job: _Job) -> Any:
        """Calls `fetch`. A plain function runs in a thread, even if it only wraps an async one."""
        fetch = source.fetch
        if inspect.iscoroutinefunction(fetch) or inspect.isasyncgenfunction(fetch):
            return fetch(job.owner)

        def call() -> Any:
            answer = fetch(job.owner)
            if isinstance(answer, Awaitable | AsyncIterable):
                return answer
            items = islice(as_iterable(fetch, answer), MAX_ITEMS + 1)
            return list(takewhile(lambda _: job.work, items))

        in_context = partial(contextvars.copy_context().run, call)
        future = self._threads.submit_to((job.owner_id, id(source)), _THREADS_PER_FETCH, in_context)
        try:
            return await asyncio.wrap_future(future)
        except RuntimeError as error:
            if "no running event loop" in str(error) or "no current event loop" in str(error):
                raise RuntimeError(
                    "a plain `fetch` runs in a thread, which has no event loop; "
                    "make it an `async def`"
                ) from error
            raise


async def _iterate(
    generator: Callable[[Owner[Any]], AsyncIterable[Any]],
    on_value: Callable[[Any], Batches],
    job: _Job,
) -> None:
    values = generator(job.owner)
    if not isinstance(values, AsyncIterable):
        raise wrong_result(generator, values, "be an `async def` that yields")
    async with _closing(values):
        async for value in values:
            await job.share_loop()
            await job.complete(on_value(value))


def _closing(values: AsyncIterable[Any]) -> "aclosing[Any] | AsyncExitStack":
    return aclosing(values) if inspect.isasyncgen(values) else AsyncExitStack()


def _create_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    """A task factory. In a controller's tasks, SystemExit and KeyboardInterrupt become errors.

    asyncio lets those two out of any task, and they would stop the event loop.
    """
    frame = getattr(work, "cr_frame", None)
    if frame is None or frame.f_globals.get("__name__", "").startswith(_TRUSTED):
        return asyncio.Task(work, loop=loop, **options)
    task = asyncio.Task(_without_exits(work), loop=loop, **options)
    # A task that is cancelled before its first step never gets as far as awaiting `work`.
    task.add_done_callback(lambda _: work.close())
    return task


async def _without_exits(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"a task raised {error!r}") from error
