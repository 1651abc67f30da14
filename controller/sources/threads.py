"""Threads for a controller's blocking calls. One owner's hanging calls take up only its own.

An owner has 2 for `fetch` and 8 for `asyncio.to_thread`. Past 256 in all, it gets one.
"""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import attrs

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

THREADS_PER_OWNER = 8
_SHARED_THREADS = 256

current_owner: contextvars.ContextVar[Hashable] = contextvars.ContextVar("owner", default=None)
_thread = threading.local()
_Key = tuple[Hashable, Hashable]
"""An owner, and which of its pools is meant."""


@attrs.define
class _Pool:
    waiting: deque[tuple[Future[Any], Callable[[], Any]]] = attrs.Factory(deque)
    threads: int = 0


class OwnerThreads(ThreadPoolExecutor):
    """The event loop's default executor, and so what `asyncio.to_thread` uses.

    Its threads are daemons. A thread cannot be cancelled, and must not keep the process alive.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop
        self._lock = threading.Lock()
        self._pools: dict[_Key, _Pool] = {}
        self._running = 0

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        key = current_owner.get(), None
        return self.submit_to(key, THREADS_PER_OWNER, partial(fn, *args, **kwargs))

    def works_for(self, owner: object) -> bool:
        with self._lock:
            return any(key[0] == owner for key in self._pools)

    def submit_to(self, key: _Key, threads: int, call: Callable[[], Result]) -> Future[Result]:
        """Runs `call` in the pool of that key, which has from one to `threads` threads."""
        future: Future[Result] = Future()
        with self._lock:
            pool = self._pools.setdefault(key, _Pool())
            while pool.waiting and pool.waiting[0][0].cancelled():
                pool.waiting.popleft()
            pool.waiting.append((future, call))
            if not pool.threads or (pool.threads < threads and self._running < _SHARED_THREADS):
                threading.Thread(target=self._work, args=(key, pool), daemon=True).start()
                pool.threads += 1
                self._running += 1
        return future

    def _work(self, key: _Key, pool: _Pool) -> None:
        _thread.loop = self._loop
        while True:
            with self._lock:
                if not pool.waiting:
                    pool.threads -= 1
                    self._running -= 1
                    if not pool.threads:
                        del self._pools[key]
                    return
                future, call = pool.waiting.popleft()
            _complete(future, call)


def on_event_loop(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets a function that touches the engine's state be called from one of these threads."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        loop = getattr(_thread, "loop", None)
        if loop is None:
            return function(*args, **kwargs)
        future: Future[Result] = Future()
        loop.call_soon_threadsafe(_complete, future, partial(function, *args, **kwargs))
        return future.result()

    return call


def _complete(future: Future[Result], call: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except StopIteration as error:  # An asyncio future refuses it, and then never ends.
            failure = RuntimeError("a function raised StopIteration")
            future.set_exception(failure.with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)
