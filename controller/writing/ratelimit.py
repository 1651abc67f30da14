"""The process's limit on writes."""

import asyncio
import time
from collections.abc import Callable

from asyncio_throttle import Throttler

_SHORTEST_PERIOD = 0.02
_ALMOST_ONE = 0.99


class RateLimit:
    """A bucket of `burst` tokens, which is refilled at the even pace of a Throttler.

    A Throttler by itself is a sliding window. After a burst it would stop all writes for as long
    as the window lasts, and its waiters poll and can starve. Here it has only one.
    """

    def __init__(self, qps: float, burst: int) -> None:
        """A `qps` of 0 lifts the limit."""
        self._qps = qps
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()
        self._has_room = asyncio.Event()

    @property
    def has_token(self) -> bool:
        return self._tokens >= 1

    def take(self, cost: float = 1) -> None:
        """`cost` is at most 1."""
        if self._qps:
            self._add_tokens()
            self._tokens -= cost
            self._has_room.set()

    async def refill(self, on_token: Callable[[], None]) -> None:
        """Runs until cancelled."""
        await self._has_room.wait()
        at_once = min(max(self._qps * _SHORTEST_PERIOD, 1), self._burst)
        # Twice for each token, or a late timer would find two at once. The window is a little
        # shorter, so that a timer which fires early does not cost another wait.
        interval = at_once / self._qps / 2
        throttler = Throttler(1, 0.9 * interval, retry_interval=interval)
        while True:
            await self._has_room.wait()
            while self._tokens < self._burst:
                await throttler.acquire()
                self._add_tokens()
                on_token()
            self._has_room.clear()

    def _add_tokens(self) -> None:
        """By the time that has passed, since timers fire late on a busy event loop.

        A full bucket keeps the fraction of its next token, or a small burst would lower the rate.
        """
        now = time.monotonic()
        earned = (now - self._counted_at) * self._qps
        self._tokens = min(self._tokens + earned, self._burst + _ALMOST_ONE)
        self._counted_at = now
