"""What stands in for the wire: recorded lists and watch events, and an echo of every write.

It checks and stores nothing. Everything above the HTTP library is the real thing.
"""

import asyncio
import sys
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from itertools import islice
from types import SimpleNamespace
from typing import Any

import orjson

from slicekit.controller import Controller, Kind, Object
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Client
from slicekit.controller.runtime.manager import Manager

NAMESPACE = "shop"
_EXPIRED = b'{"code":410,"message":"too old resource version"}'


class Recording(Client):
    def __init__(self, child: Kind, lists: Mapping[Kind, Callable[[], Iterable[bytes]]]) -> None:
        self.credentials = SimpleNamespace(shown_server="a recording", context="none")
        self.writes = 0
        self._child = child
        self._kinds = [child, *lists]
        # All objects are in one namespace, so a kind's plural says enough about a path.
        self._lists = {child.plural: tuple} | {kind.plural: lists[kind] for kind in lists}
        self._listing: dict[str, Iterator[bytes]] = {}
        self._watches: dict[str, asyncio.Queue[bytes | None]] = defaultdict(asyncio.Queue)
        self._has_written = asyncio.Event()
        self._manager: Manager

    @asynccontextmanager
    async def playing(self, controller: Controller) -> AsyncIterator[None]:
        """Runs the controller, and enters once it has published what the lists hold."""
        # Changes follow each other at once, so any limit or batching would be timed as well.
        self._manager = Manager(self, [controller], Settings(qps=0, is_batching=False))
        self._manager.lead()
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(self._manager.run())
            await self.settled(pause=0.01)
            yield
            running.cancel()

    def emit(self, kind: Kind, event_type: bytes, obj: bytes) -> None:
        self._watches[kind.plural].put_nowait(b'{"type":"%b","object":%b}' % (event_type, obj))

    async def change(self, kind: Kind, obj: bytes) -> None:
        """Plays one change, and waits for its write. `settled` would look at every owner."""
        self._has_written.clear()
        self.emit(kind, b"MODIFIED", obj)
        await self._has_written.wait()

    async def relist(self, kind: Kind) -> None:
        """Lets the watch expire, and waits until the new list has been dealt with."""
        self.emit(kind, b"ERROR", _EXPIRED)
        while kind.plural not in self._listing:
            await asyncio.sleep(0.001)
        await self.settled(pause=0.01)

    async def settled(self, pause: float = 0) -> None:
        while True:
            await asyncio.sleep(pause)
            is_played = not self._listing and all(each.empty() for each in self._watches.values())
            if is_played and self._manager.is_idle():
                return

    async def request(self, method: str, path: str, body: Any = None, **options: Any) -> bytes:
        await asyncio.sleep(0)
        if method != "GET":
            return self._echo(method, body)
        if "fieldSelector" in (options.get("params") or {}):  # The check of the server.
            return b'{"metadata":{"resourceVersion":"%d"}}' % sys.maxsize
        if (plural := _plural(path)) in self._lists:
            return self._page(plural, int(options["params"]["limit"]))
        resources = [
            {"kind": kind.name, "name": kind.plural, "namespaced": kind.namespaced, "verbs": []}
            for kind in self._kinds
            if kind.root == path
        ]
        return orjson.dumps({"resources": resources})

    async def lines(
        self, path: str, params: Mapping[str, str], **_: Any
    ) -> AsyncGenerator[list[bytes]]:
        """Ends when it is asked to, since a watch that does not is taken for dead."""
        self._listing.pop(_plural(path), None)
        events, seconds = self._watches[_plural(path)], int(params["timeoutSeconds"])
        end = asyncio.get_running_loop().call_later(seconds, events.put_nowait, None)
        try:
            while line := await events.get():
                yield [line]
        finally:
            end.cancel()

    def _page(self, plural: str, size: int) -> bytes:
        if plural not in self._listing:
            self._listing[plural] = iter(self._lists[plural]())
        items = list(islice(self._listing[plural], size))
        metadata = {"resourceVersion": "1", "continue": "more" if len(items) == size else ""}
        return b'{"metadata":%b,"items":[%b]}' % (orjson.dumps(metadata), b",".join(items))

    def _echo(self, method: str, body: Object) -> bytes:
        self.writes += 1
        self._has_written.set()
        if method == "DELETE":
            return b"{}"
        assigned = {"namespace": NAMESPACE, "uid": "0", "resourceVersion": str(self.writes)}
        stored = orjson.dumps({**body, "metadata": body["metadata"] | assigned})
        self.emit(self._child, b"MODIFIED", stored)
        return stored


def _plural(path: str) -> str:
    return path.rpartition("/")[2]
