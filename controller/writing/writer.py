"""The one way out for a process's writes: who may write, in what order, and how fast.

Urgent writes go first, and every fifth turn is left to the others. Namespaces take turns, and so do
the owners within one. A namespace's retries wait in a line of their own, and so do its statuses. A
429 pauses its namespace for 1 s.

An owner may use 8 connections. Once 32 are in use, each line can still open 2, up to 256 in all. A
set whose last request failed waits with the retries, even if its items have changed. Until writes
that hang have failed once, they can delay others of their namespace.
"""

import asyncio
import logging
import time

from slicekit.controller.fairqueue import FairQueue
from slicekit.controller.kube.client import TIMEOUT, Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.writing.activity import Activity
from slicekit.controller.writing.batching import BUSY_PROCESS
from slicekit.controller.writing.marks import FIELD_MANAGER
from slicekit.controller.writing.ratelimit import RateLimit
from slicekit.controller.writing.requests import Outcome, Request, Requester, Urgency

log = logging.getLogger("slicekit")

WRITE_TIMEOUT = 40
"""The server allows a write 34 s, all admission webhooks included."""
# The 429 may be about one owner, whose own backoff honours Retry-After in full.
_NAMESPACE_PAUSE = 1
_RETRIES = "/retries"
"""A namespace's retries have a line of their own, so that no quiet change waits behind them."""


async def send(client: Client, request: Request) -> bytes:
    """Raises ApiError."""
    params = dict(request.params)
    if request.method not in ("GET", "DELETE"):
        params = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict", **params}
    return await client.request(
        request.method,
        request.path,
        request.body,
        params=params,
        content_type=request.content_type,
        timeout=TIMEOUT if request.method == "GET" else WRITE_TIMEOUT,
        warnings=[] if request.is_secret else None,
    )


class Writer:
    """Implements `Outbox`. A request is a task of its own, so one that hangs holds no worker.

    Whatever is raised while a request is made, sent or recorded is charged to its requester.
    """

    name = FIELD_MANAGER

    def __init__(self, client: Client, qps: float, burst: int) -> None:
        self._client = client
        self._limit = RateLimit(qps, burst)
        self._queue: FairQueue[Requester] = FairQueue(shared=32, reserved=2, total=256)
        self._paused: set[str] = set()
        self._activity = Activity(*BUSY_PROCESS)
        # A deadline rather than a flag, so that a leader which was frozen wakes up silenced.
        self._allowed_until = 0.0
        self._may_proceed = asyncio.Event()
        self._has_finished = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._queue.running or (len(self._queue) and self.is_allowed()))

    def is_allowed(self) -> bool:
        return time.monotonic() < self._allowed_until

    def allow(self, until: float) -> None:
        """`until` is on the monotonic clock."""
        self._allowed_until = until
        self._may_proceed.set()

    async def drain(self) -> None:
        """Waits for the requests in flight."""
        while self._queue.running:
            self._has_finished.clear()
            await self._has_finished.wait()

    def submit(self, requester: Requester, namespace: str, urgency: Urgency) -> None:
        line = namespace + _RETRIES if urgency is Urgency.RETRY else namespace
        self._queue.add(requester, line, is_urgent=urgency is Urgency.URGENT)
        self._may_proceed.set()

    def withdraw(self, requester: Requester) -> None:
        self._queue.discard(requester)

    def is_waiting(self, requester: Requester) -> bool:
        return requester in self._queue

    def is_busy(self, now: float) -> bool:
        return self._activity.is_busy(now)

    def record_child_write(self, now: float) -> None:
        self._activity.record(now)

    async def run(self) -> None:
        """Runs until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._limit.refill(self._may_proceed.set))
            while True:
                await self._may_proceed.wait()
                self._may_proceed.clear()
                while self._limit.has_token and self.is_allowed() and self._start_next(tasks):
                    if self._queue:
                        await asyncio.sleep(0)

    def _start_next(self, tasks: asyncio.TaskGroup) -> bool:
        turn = self._queue.start_next(self._paused)
        if turn is None:
            return False
        requester, line = turn
        try:
            request = requester.next_request(time.monotonic())
        except Exception as error:
            request = None
            requester.record_crash(error)
        if request is None:
            self._queue.finish(line)
        else:
            if request.method != "GET":
                self._limit.take(request.cost)
            tasks.create_task(self._exchange(requester, request, line))
        return True

    async def _exchange(self, requester: Requester, request: Request, line: str) -> None:
        outcome: Outcome
        try:
            outcome = await send(self._client, request)
        except ApiError as error:
            # Its frames hold the request's body, and would form a reference cycle with this one.
            error.__traceback__ = error.__cause__ = error.__context__ = None
            outcome = error
            if error.status == 429:
                self._pause(line.removesuffix(_RETRIES))
        except Exception as error:
            log.exception("cannot send %s %s", request.method, request.path)
            words = f"sending it raised {type(error).__name__}, whose traceback is in the log"
            outcome = ApiError(f"{request.method} {request.path}", 0, {"message": words})
        finally:
            self._queue.finish(line)
            self._has_finished.set()
            if self._queue:
                self._may_proceed.set()
        try:
            requester.finish(request, outcome, time.monotonic())
        except Exception as error:
            requester.record_crash(error)

    def _pause(self, namespace: str) -> None:
        if namespace not in self._paused:
            self._paused.update((namespace, namespace + _RETRIES))
            asyncio.get_running_loop().call_later(_NAMESPACE_PAUSE, self._resume, namespace)

    def _resume(self, namespace: str) -> None:
        self._paused.difference_update((namespace, namespace + _RETRIES))
        self._may_proceed.set()
