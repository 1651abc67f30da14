"""Sharing a bounded number of sockets among backends, so that none can starve another."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar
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
    """Runs batches of jobs, each of which may hold a socket until it times out.

    Turns alone would not be fair: every slot can be held for seconds. So each batch has one worker
    whose slots are set aside for such first workers. Its other workers share the rest. A batch of
    silent addresses then holds only one of the slots that another batch needs to make progress.
    """

    def __init__(self, *, per_batch: int, first: Limit, others: Limit) -> None:
        self._per_batch = per_batch
        self._first, self._others = _Slots(first), _Slots(others)

    async def run(
        self, namespace: str, jobs: Iterable[Job], do: Callable[[Job], Awaitable[None]]
    ) -> None:
        waiting = deque(jobs)
        unfinished = len(waiting)
        workers: list[asyncio.Task[None]] = []

        async def work(slots: _Slots) -> None:
            nonlocal unfinished
            share = slots.of(namespace)
            while waiting:
                # The job is taken last, so that it never waits behind this worker's slot.
                async with share, slots.in_all:
                    if not waiting:
                        break
                    job = waiting.popleft()
                    # Workers are added one by one, so that tasks are bounded as slots are.
                    is_newest = workers[-1] is asyncio.current_task()
                    if waiting and is_newest and len(workers) < self._per_batch:
                        workers.append(tasks.create_task(work(self._others)))
                    await do(job)
                    unfinished -= 1
            if not unfinished:
                for worker in workers:  # Some may still be waiting for a slot.
                    if worker is not asyncio.current_task():
                        worker.cancel()

        try:
            async with asyncio.TaskGroup() as tasks:
                workers.append(tasks.create_task(work(self._first)))
        finally:
            workers.clear()  # A cancelled task refers back to this list through its frames.
