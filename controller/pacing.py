"""Sharing the event loop: long work must not hold up watches, probes or the Lease."""

import asyncio
import time

_TURN_SECONDS = 0.01


class Pacer:
    """In a long loop: `if pacer.is_due(): await pacer.pause()`."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._since > _TURN_SECONDS

    async def pause(self) -> None:
        await asyncio.sleep(0)
        self._since = time.monotonic()
