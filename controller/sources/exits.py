"""Keeping a task that a controller has started from ending the process.

asyncio lets SystemExit and KeyboardInterrupt out of any task, and they stop the event loop.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any

_TRUSTED = ("slicekit.", "aiohttp.")  # aiohttp starts a task for the body of each request.


def create_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    """A task factory. In a controller's tasks, SystemExit and KeyboardInterrupt become errors."""
    frame = getattr(work, "cr_frame", None)
    if frame is None or frame.f_globals.get("__name__", "").startswith(_TRUSTED):
        return asyncio.Task(work, loop=loop, **options)
    task = asyncio.Task(_without_exits(work), loop=loop, **options)
    # A task that is cancelled before its first step never gets as far as awaiting `work`.
    task.add_done_callback(lambda _: work.close())
    return task


async def _without_exits(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"a task raised {error!r}") from error
