"""What lies between a process and a store: a stand-in for `Client`, delays and faults."""

import asyncio
import math
from bisect import bisect_right
from collections import defaultdict
from contextlib import asynccontextmanager

import attrs
import orjson

from slicekit.controller.kube.client import Client
from slicekit.controller.kube.credentials import NO_CREDENTIALS
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.testing.store import Address, Request, document, failure, matcher

LATENCY = 0.001
"""Seconds, each way."""
HANG = "hang"

_EXPIRED = orjson.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old"}})


@attrs.define(eq=False)
class Flight:
    """A request that its sender is waiting for."""

    client: "SimulatedClient"
    request: Request
    sent_at: float
    reply: asyncio.Future
    outcome: bytes | ApiError | None = None
    """None until the store has executed it."""


class Link:
    """How one process's lists and watches of one kind fare."""

    def __init__(self):
        self.error = None
        self.delay = 0
        """Seconds by which events are late."""
        self.events = self.pages = math.inf
        """How many more get through."""
        self.expiries = 0
        self.watches = {}
        """The namespace and the field selector of each open watch, by the event that wakes it."""
        self.changed = asyncio.Event()

    def silence(self):
        """Watches show nothing, but end on time, as those of a server whose cache lags."""
        self.events = 0

    def deliver(self, count=1):
        """Lets that many events through a silence."""
        self.events += count
        self._wake()

    def hold_lists(self, after_pages=0):
        """A list is taken, and its reply stays on the way."""
        self.pages = after_pages

    def fail(self, status=500):
        self.error = status
        self._wake()

    def expire(self):
        """The open watches end with 410."""
        self.expiries += 1
        self._wake()

    def restore(self):
        self.error, self.delay, self.events, self.pages = None, 0, math.inf, math.inf
        self._wake()

    def check(self):
        if self.error is not None:
            raise failure(self.error, "the kind cannot be read")

    def _wake(self):
        for each in (self.changed, *self.watches):
            each.set()
        self.changed.clear()


class SimulatedClient(Client):
    def __init__(self, name, store, kinds, on_flight):
        """`on_flight` takes each request for one object, and sees that it gets a reply."""
        self.credentials = attrs.evolve(NO_CREDENTIALS, server=f"https://{name}.test", context=name)
        self.links = defaultdict(Link)
        """By plural."""
        self.is_cut_off = False
        self._store, self._kinds, self._on_flight = store, kinds, on_flight
        self._lists = {}

    def cut_off(self):
        """Every new request fails, and so does every watch."""
        self.is_cut_off = True
        for link in self.links.values():
            link.deliver(0)

    async def request(self, method, path, body=None, *, params=None, timeout=65, **_):
        params = dict(params or {})
        self._check_connected()
        to = Address.of(path)
        if to.name or method != "GET":
            return await self._send(Request.of(method, to, params, body), timeout)
        await asyncio.sleep(LATENCY)
        if not to.plural:
            return orjson.dumps(self._discovery(path))
        async with _no_answer_after(timeout):
            return await self._page(to.plural, to.namespace, params)

    async def lines(self, path, params, **_):
        _, namespace, plural, *_ = Address.of(path)
        loop, link, log = asyncio.get_running_loop(), self.links[plural], self._store.logs[plural]
        matches, version = matcher(namespace, params), int(params["resourceVersion"])
        position, expiries = bisect_right(log, version, key=lambda c: c.version), link.expiries
        wake, end = asyncio.Event(), loop.time() + int(params["timeoutSeconds"])

        def on_change(_):
            wake.set()

        link.watches[wake] = namespace, params.get("fieldSelector", "")
        self._store.listeners[plural].append(on_change)
        timer = loop.call_at(end, wake.set)
        try:
            while True:
                wake.clear()
                length = len(log)
                await asyncio.sleep(LATENCY + link.delay)
                self._check_connected()
                link.check()
                if link.expiries != expiries:
                    yield [_EXPIRED]
                    return
                count = min(length - position, link.events)
                changes, position = log[position : position + count], position + count
                link.events -= count
                if lines := [line for each in changes if (line := each.event(matches))]:
                    yield lines
                if loop.time() >= end:
                    break
                await wake.wait()
            if position == len(log) and link.events and self._store.version > version:
                yield [self._store.bookmark()]
        finally:
            timer.cancel()
            del link.watches[wake]
            self._store.listeners[plural].remove(on_change)

    async def _send(self, request, timeout):
        loop = asyncio.get_running_loop()
        flight = Flight(self, request, loop.time(), loop.create_future())
        self._on_flight(flight)
        async with _no_answer_after(timeout):
            outcome = await flight.reply
        if isinstance(outcome, ApiError):
            # A test may give one error for many requests, and its traceback would keep them all.
            raise ApiError("write", outcome.status, outcome.body, retry_after=outcome.retry_after)
        return outcome

    async def _page(self, plural, namespace, params):
        link, store = self.links[plural], self._store
        link.check()
        if token := params.get("continue"):
            version, items = self._lists.pop(token)
        else:
            matches = matcher(namespace, params)
            version, items = store.version, list(filter(matches, store.objects[plural].values()))
        metadata, size = {"resourceVersion": str(version)}, int(params.get("limit", len(items)))
        if items[size:]:
            metadata["continue"] = token = str(asyncio.get_running_loop().time())
            self._lists[token] = version, items[size:]
        if "version-probe" not in params.get("fieldSelector", ""):
            while not link.pages:
                await link.changed.wait()
            link.pages -= 1
        await asyncio.sleep(LATENCY)
        return orjson.dumps({"metadata": metadata, "items": items[:size]})

    def _discovery(self, path):
        return document(path, self._kinds)

    def _check_connected(self):
        if self.is_cut_off:
            raise failure(0, "no connection")


@asynccontextmanager
async def _no_answer_after(seconds):
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise failure(0, "no answer") from None
