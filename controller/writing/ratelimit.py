"""The process's limit on writes."""

import asyncio
from collections.abc import Callable

from asyncio_throttle import Throttler

_SHORTEST_PERIOD = 0.02


class RateLimit:
    """A bucket of `burst` tokens, which a Throttler refills evenly.

    A Throttler by itself is a sliding window. After a burst it would stop all writes for as long
    as the window lasts, and its waiters poll and can starve. Here it has only one.
    """

    def __init__(self, qps: float, burst: int) -> None:
        """A `qps` of 0 lifts the limit."""
        self._qps = qps
        self._burst = burst
        self._tokens = float(burst)
        self._has_room = asyncio.Event()

    @property
    def has_token(self) -> bool:
        return self._tokens >= 1

    def take(self) -> None:
        if self._qps:
            self._tokens -= 1
            self._has_room.set()

    async def refill(self, on_token: Callable[[], None]) -> None:
        """Runs until cancelled."""
        await self._has_room.wait()
        at_once = min(max(self._qps * _SHORTEST_PERIOD, 1), self._burst)
        period = at_once / self._qps
        # It looks twice in a period. The window is a little shorter, so that a timer which fires
        # early does not cost a third look.
        throttler = Throttler(1, 0.9 * period, retry_interval=period / 2)
        while True:
            await self._has_room.wait()
            await throttler.acquire()  # This starts the first period.
            while self._tokens < self._burst:
                await throttler.acquire()
                self._tokens = min(self._tokens + at_once, self._burst)
                on_token()
            self._has_room.clear()
