"""Sharing the event loop: long work must not hold up watches, probes or the Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

Thing = TypeVar("Thing")

_TURN_SECONDS = 0.01
_BATCH = 500


class Pacer:
    """In a long loop: `if pacer.is_due(): await pacer.pause()`."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._since > _TURN_SECONDS

    async def pause(self) -> None:
        await asyncio.sleep(0)
        self._since = time.monotonic()


async def batches(things: Sequence[Thing]) -> AsyncIterator[Sequence[Thing]]:
    """For a loop whose steps are too small to read the clock in each."""
    pacer = Pacer()
    for start in range(0, len(things), _BATCH):
        yield things[start : start + _BATCH]
        if pacer.is_due():
            await pacer.pause()
