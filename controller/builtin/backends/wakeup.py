"""Waking a task, now or at a time."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

Loop = Callable[[], Coroutine[Any, Any, None]]


class Wakeup:
    """Any number of calls of `set` before a `wait` count as one."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, deadline: float = math.inf) -> None:
        """Returns at the latest at `deadline`, on the monotonic clock."""
        timer = None
        if deadline < math.inf:
            delay = max(0, deadline - time.monotonic())
            timer = asyncio.get_running_loop().call_later(delay, self._event.set)
        try:
            await self._event.wait()
        finally:
            if timer:
                timer.cancel()
        self._event.clear()

    async def each(self, *loops: Loop) -> AsyncGenerator[None, None]:
        """Yields after each `wait`, and runs `loops` meanwhile. An error in one of them ends it."""
        # Not a TaskGroup, which would cancel whoever iterates while this is suspended at a yield.
        tasks = [asyncio.create_task(each()) for each in loops]
        for task in tasks:
            task.add_done_callback(self._set_if_failed)
        try:
            while True:
                await self.wait()
                for task in filter(asyncio.Task.done, tasks):
                    task.result()
                yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _set_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self.set()
