"""As much of an etcd client as catalog.py needs, on etcd's HTTP gateway. It knows no slicekit."""

import json
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

TIMEOUT = aiohttp.ClientTimeout(connect=10)
# Without this, a member that is cut off from its peers keeps a watch open, and shows no change.
REQUIRE_LEADER = {"Grpc-Metadata-hasleader": "true"}
LONGEST_LINE = 64 * 2**20


@asynccontextmanager
async def connect(url: str, user: str, password: str, prefix: str) -> AsyncIterator["Keys"]:
    async with aiohttp.ClientSession(
        url, timeout=TIMEOUT, headers=REQUIRE_LEADER, raise_for_status=True
    ) as session:
        reply = await session.post(
            "/v3/auth/authenticate", json={"name": user, "password": password}
        )
        session.headers["Authorization"] = (await reply.json())["token"]
        yield Keys(session, prefix.encode())


class Keys:
    """The keys that start with a prefix. Keys are text, and values are bytes."""

    def __init__(self, session: aiohttp.ClientSession, prefix: bytes) -> None:
        self._session = session
        bounds = {"key": prefix or b"\0", "range_end": prefix + b"\xff"}
        self._range = {name: b64encode(bound).decode() for name, bound in bounds.items()}
        self._revision = 0

    async def all(self) -> list[tuple[str, bytes]]:
        reply = await self._session.post("/v3/kv/range", json=self._range)
        found = await reply.json()
        self._revision = int(found["header"]["revision"])
        return [_pair(each) for each in found.get("kvs", ())]

    async def watch(self) -> AsyncIterator[tuple[str, bytes | None]]:
        """Each change since `all`. A key that was deleted has the value None."""
        start = {"start_revision": self._revision + 1}
        request = {"create_request": self._range | start}
        reply = await self._session.post("/v3/watch", json=request, read_bufsize=LONGEST_LINE)
        async for line in reply.content:
            message = json.loads(line)
            if "error" in message or message["result"].get("canceled"):  # As after a compaction.
                raise ConnectionError(f"etcd has ended the watch: {message}")
            for event in message["result"].get("events", ()):
                key, value = _pair(event["kv"])
                yield key, None if event.get("type") == "DELETE" else value


def _pair(stored: dict[str, Any]) -> tuple[str, bytes]:
    return b64decode(stored["key"]).decode(errors="backslashreplace"), b64decode(
        stored.get("value", "")
    )
