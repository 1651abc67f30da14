"""Sharing a bounded number of sockets among backends, so that none can starve another.

A backend has two queues of probes, so that its silent addresses do not delay the others, and one of
lookups. Each queue has one reserved socket, and waits for it only when too many reserved ones are
in use: for probes 128 in a namespace or 320 in all, and for lookups 64 or 160. One queue uses up to
32 sockets for probes or 20 for lookups, and a process 512 and 256.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

Job = TypeVar("Job")


class Limit(NamedTuple):
    per_namespace: int
    in_all: int


class _Slots:
    def __init__(self, limit: Limit) -> None:
        self.in_all = asyncio.Semaphore(limit.in_all)
        self._per_namespace = limit.per_namespace
        self._namespaces: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, namespace: str) -> asyncio.Semaphore:
        return self._namespaces.setdefault(namespace, asyncio.Semaphore(self._per_namespace))


class FairPool:
    """Runs queues of jobs, each of which may hold a socket until it times out.

    Turns alone would not be fair: every slot can be held for seconds. So each queue has one worker
    whose slots are set aside for such first workers. Its other workers share the rest. A queue of
    silent addresses then holds only one of the slots that another queue needs to make progress.
    """

    def __init__(self, *, per_queue: int, first: Limit, others: Limit) -> None:
        self.per_queue = per_queue
        self.first, self.others = _Slots(first), _Slots(others)

    @asynccontextmanager
    async def queue(
        self, namespace: str, do: Callable[[Job], Awaitable[None]]
    ) -> AsyncIterator["Queue[Job]"]:
        """The jobs that have not ended when the block does are cancelled."""
        async with asyncio.TaskGroup() as tasks:
            queue = Queue(self, namespace, do, tasks)
            yield queue
            for worker in queue.workers:
                worker.cancel()

    async def run(
        self, namespace: str, jobs: Iterable[Job], do: Callable[[Job], Awaitable[None]]
    ) -> None:
        """Returns when all have ended."""
        jobs, ended = list(jobs), asyncio.Semaphore(0)

        async def do_and_count(job: Job) -> None:
            await do(job)
            ended.release()

        async with self.queue(namespace, do_and_count) as queue:
            queue.add(jobs)
            for _ in jobs:
                await ended.acquire()


class Queue(Generic[Job]):
    def __init__(
        self,
        pool: FairPool,
        namespace: str,
        do: Callable[[Job], Awaitable[None]],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.workers: set[asyncio.Task[None]] = set()
        self._pool = pool
        self._namespace = namespace
        self._do = do
        self._tasks = tasks
        self._waiting: deque[Job] = deque()
        self._has_first = False
        self._has_new = False  # Whether a worker has yet to get its first slot.

    def add(self, jobs: Iterable[Job]) -> None:
        self._waiting.extend(jobs)
        self._add_worker()

    def _add_worker(self) -> None:
        """Workers are added one by one, so that tasks are bounded as slots are."""
        may_add = not self._has_new and len(self.workers) < self._pool.per_queue
        if self._waiting and (may_add or not self._has_first):
            self._has_new |= self._has_first
            self.workers.add(self._tasks.create_task(self._work(is_first=not self._has_first)))
            self._has_first = True

    async def _work(self, *, is_first: bool) -> None:
        slots, is_new = self._pool.first if is_first else self._pool.others, not is_first
        share = slots.of(self._namespace)
        try:
            while self._waiting:
                # The job is taken last, so that it never waits behind this worker's slot.
                async with share, slots.in_all:
                    if is_new:
                        self._has_new = is_new = False
                    if self._waiting:
                        job = self._waiting.popleft()
                        self._add_worker()
                        await self._do(job)
        finally:
            self._has_new &= not is_new
            self._has_first &= not is_first
            self.workers.discard(asyncio.current_task())
