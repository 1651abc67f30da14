"""Events on owners, each recorded and logged once."""

import logging
import time
from collections import OrderedDict
from datetime import UTC, datetime

from slicekit.controller.api.reading import Problem
from slicekit.controller.engine.writer import Writer
from slicekit.controller.kinds import Kind, Object, key_of
from slicekit.controller.kube.errors import ApiError
from slicekit.labels.identity import digest

log = logging.getLogger("slicekit")

EVENT = Kind("v1", "Event")
_REMEMBER_SECONDS = 3600  # How long a server keeps an Event by default.
_REMEMBERED = 10_000
_MOST_WAITING = 1000
_MAX_MESSAGE = 1000


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Events:
    def __init__(self, writer: Writer, identity: str, owner_kind: Kind) -> None:
        self._writer = writer
        self._identity = identity
        self._kind = owner_kind
        self._seen: OrderedDict[str, float] = OrderedDict()
        self._waiting: list[Object] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, owner: Object, event_type: str, news: Problem) -> None:
        if not self._writer.is_allowed():
            return
        metadata = owner["metadata"]
        # The name follows from the content, so a restart or a new leader cannot repeat an Event.
        suffix = digest(self._identity, metadata["uid"], *news)
        name = f"{metadata['name'][:200].rstrip('.-')}.{suffix}"
        if not self._is_new(name):
            return
        level = logging.WARNING if event_type == "Warning" else logging.INFO
        log.log(level, "%s %s: %s: %s", self._kind.name, key_of(owner), *news)
        if len(self._waiting) >= _MOST_WAITING:
            return
        involved = {field: metadata.get(field) for field in ("namespace", "name", "uid")}
        self._waiting.append(
            {
                "metadata": {"name": name, "namespace": metadata.get("namespace", "default")},
                "involvedObject": {
                    "apiVersion": self._kind.api_version,
                    "kind": self._kind.name,
                    **involved,
                },
                "type": event_type,
                "reason": news.reason,
                "message": news.message[:_MAX_MESSAGE],
                "source": {"component": self._identity},
                "firstTimestamp": timestamp(),
                "lastTimestamp": timestamp(),
                "count": 1,
            }
        )

    async def flush(self, most: int) -> None:
        """Events are a courtesy: one that cannot be sent is in the log, and is not tried again."""
        for event in self._waiting[:most]:
            await self._writer.turn()
            try:
                if self._writer.is_allowed():
                    await self._writer.send(
                        "POST", EVENT.path(event["metadata"]["namespace"]), event
                    )
            except ApiError as error:
                if error.status != 409 and self._is_new(f"failure {error.status}"):
                    log.warning("%s", error)
            del self._waiting[0]

    def _is_new(self, name: str) -> bool:
        now = time.monotonic()
        if name in self._seen and now - self._seen[name] < _REMEMBER_SECONDS:
            return False
        self._seen[name] = now
        self._seen.move_to_end(name)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return True
