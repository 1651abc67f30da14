"""Settings of the interpreter for a process that keeps large caches for a long time."""

import asyncio
import gc
import sys


def tune_process() -> None:
    """Call once, after the imports. It affects the whole process, so only a command may."""
    # The collector need never look at modules and classes again.
    gc.freeze()
    # Nearly all garbage goes by reference count. With the default of 700, filling a cache
    # is mostly collections that find nothing.
    gc.set_threshold(50_000, 5, 10)
    # A server stores objects up to 10,000 levels deep, and msgspec recurses even to skip them.
    sys.setrecursionlimit(11_000)


async def collect_young_garbage() -> None:
    """With that threshold, a few reference cycles could hold large buffers for hours.

    Libraries and a controller's own functions do make some. The young generations are small, so
    collecting them takes only milliseconds.
    """
    while True:
        await asyncio.sleep(5)
        gc.collect(1)
