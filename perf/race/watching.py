"""The benchmark's own watches, which note when each event arrives."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import orjson

from perf.objects import NAMESPACE
from slicekit.controller import Kind, Object
from slicekit.controller.kube.client import Client

Listener = Callable[[Object, bytes, float], None]
"""Takes an event, the line that it came in, and the time."""


@asynccontextmanager
async def watching(
    client: Client, kind: Kind, listener: Listener, selector: str = "", namespace: str = NAMESPACE
) -> AsyncIterator[asyncio.TaskGroup]:
    """Reports the changes from now on. Gives the task group, for work that follows from them."""
    path = kind.path(namespace)
    listed = await client.get(f"{path}?limit=1")

    async def watch(version: str) -> None:
        while True:  # The server hangs up on a watcher that falls behind.
            params = {"watch": "true", "resourceVersion": version, "labelSelector": selector}
            async for lines in client.lines(path, params, silence=3600):
                now = time.monotonic()
                for line in lines:
                    event = orjson.loads(line)
                    if event["type"] == "ERROR":
                        raise RuntimeError(f"cannot watch {path}: {event['object']['message']}")
                    version = event["object"]["metadata"]["resourceVersion"]
                    listener(event, line, now)

    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(watch(listed["metadata"]["resourceVersion"]))
        yield tasks
        task.cancel()
