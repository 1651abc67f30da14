"""An event loop that can skip its waits."""

import asyncio
import selectors
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

_real_monotonic = time.monotonic
_SOCKET_SECONDS = 0.001


class Clock(selectors.DefaultSelector):
    """Real time, plus the waits that its loop has skipped. It is that loop's selector."""

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.SelectorEventLoop(self)
        self._skipped = 0.0
        self._thread = threading.get_ident()
        self._may_skip: Callable[[], bool] = lambda: False

    def run(self, work: Coroutine[Any, Any, Result], may_skip: Callable[[], bool]) -> Result:
        """Runs the loop until `work` ends. Meanwhile, in this thread, it is `time.monotonic`."""
        self._may_skip, self._thread = may_skip, threading.get_ident()
        before, time.monotonic = time.monotonic, self._monotonic
        try:
            return self.loop.run_until_complete(work)
        finally:
            time.monotonic = before

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not timeout or not self._may_skip():
            return super().select(timeout)
        # A reply that is on its way gets a moment. The loop has one socket of its own.
        moment = _SOCKET_SECONDS if len(self.get_map()) > 1 else 0
        events = super().select(moment)
        self._skipped += 0 if events else max(timeout - moment, 0)
        return events

    def _monotonic(self) -> float:
        return _real_monotonic() + (self._skipped if threading.get_ident() == self._thread else 0)
