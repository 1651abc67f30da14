"""Sharing the event loop among a controller's functions that need never await."""

import asyncio
import time
from weakref import WeakValueDictionary

_FREE_SECONDS = 0.001
_TURN_SECONDS = 0.01


class Turns:
    """Gives out one turn in each pass of the event loop, to each namespace in rotation.

    If every busy function took one in every pass, hundreds of them would make a pass last seconds.
    """

    def __init__(self) -> None:
        self._line = asyncio.Lock()
        self._namespaces: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def wait(self, namespace: str) -> None:
        async with self._namespaces.setdefault(namespace, asyncio.Lock()), self._line:
            await asyncio.sleep(0)


class Share:
    """One task's use of the loop. After each wait of its own, it may run briefly without a turn."""

    def __init__(self, turns: Turns, namespace: str) -> None:
        self._turns = turns
        self._namespace = namespace
        self._until: float | None = None  # None once the task has let the loop go on.

    async def pause_if_due(self) -> None:
        if self._until is None:
            self._run_for(_FREE_SECONDS)
        elif time.monotonic() > self._until:
            await self._turns.wait(self._namespace)
            self._run_for(_TURN_SECONDS)

    def _run_for(self, seconds: float) -> None:
        self._until = time.monotonic() + seconds
        asyncio.get_running_loop().call_soon(self._record_wait)

    def _record_wait(self) -> None:
        self._until = None
