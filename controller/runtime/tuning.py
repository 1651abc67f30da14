"""Settings of the interpreter for a process that keeps large caches for a long time."""

import asyncio
import gc
import sys
import time

_CYCLES_BEFORE_FULL_COLLECTION = 2000


def tune_process() -> None:
    """Call once, after the imports. It affects the whole process, so only a command may."""
    # The collector need never look at modules and classes again.
    gc.freeze()
    # Nearly all garbage goes by reference count. With the default of 700, filling a cache
    # is mostly collections that find nothing.
    gc.set_threshold(50_000, 5, 10)
    # A server stores objects up to 10,000 levels deep, and msgspec recurses even to skip them.
    sys.setrecursionlimit(11_000)


async def collect_garbage() -> None:
    """With that threshold, a few reference cycles could hold large buffers for hours.

    Libraries and a controller's own functions do make some. The young generations are small, so
    collecting them takes only milliseconds.

    A cycle that was in use for longer, such as a failed watch with its old TLS context, needs a
    full collection. That stops the process to visit every cache, so it is made only while young
    cycles show that some are being made, and for at most a thousandth of the time.
    """
    found, not_before = 0, time.monotonic() + 60
    while True:
        await asyncio.sleep(5)
        found += gc.collect(1)
        if found >= _CYCLES_BEFORE_FULL_COLLECTION and (started := time.monotonic()) >= not_before:
            gc.collect()
            found, not_before = 0, started + max(60, 1000 * (time.monotonic() - started))
