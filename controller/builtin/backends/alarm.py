"""Waking a task, now or at a time."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

Loop = Callable[[], Coroutine[Any, Any, None]]


class Alarm:
    """Any number of rings before a `wait` count as one."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._event.set()

    def ring_at(self, deadline: float) -> None:
        """On the monotonic clock, in place of the last deadline. Infinity sets none."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if deadline < math.inf:
            delay = max(0, deadline - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay, self._event.set)

    async def wait(self) -> None:
        await self._event.wait()
        self._event.clear()

    def _ring_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self.ring()

    async def rings(self, *loops: Loop) -> AsyncGenerator[None, None]:
        """Yields at each ring, and runs `loops` meanwhile. An error in one of them ends it."""
        # Not a TaskGroup, which would cancel whoever iterates while this is suspended at a yield.
        tasks = [asyncio.create_task(each()) for each in loops]
        for task in tasks:
            task.add_done_callback(self._ring_if_failed)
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
