"""Running an engine on the event loop and the real clock."""

import asyncio
import math
import time

from slicekit.controller.engine.engine import Engine
from slicekit.controller.pacing import Pacer


class Driver:
    def __init__(self) -> None:
        self._has_work = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._moved_at = time.monotonic()

    def wake(self) -> None:
        if not self._has_work.is_set():
            self._moved_at = time.monotonic()
            self._has_work.set()

    def stalled_for(self) -> float:
        """The seconds for which there has been work, and no step has ended."""
        return time.monotonic() - self._moved_at if self._has_work.is_set() else 0

    async def run(self, engine: Engine) -> None:
        """Runs until cancelled."""
        try:
            while True:
                pacer = Pacer()
                while engine.work(time.monotonic()):
                    if pacer.is_due():
                        self._moved_at = time.monotonic()
                        await pacer.pause()
                self._has_work.clear()
                self._set_timer(engine.wake_at)
                await self._has_work.wait()
        finally:
            if self._timer:
                self._timer.cancel()

    def _set_timer(self, wake_at: float) -> None:
        if wake_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            # The loop's timers count whole milliseconds, and would otherwise fire a little early.
            delay = wake_at - time.monotonic() + 0.001
            self._timer = asyncio.get_running_loop().call_later(delay, self._ring)
            self._timer_at = wake_at

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self.wake()
