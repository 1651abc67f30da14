"""Watching one contender's EndpointSlices, as kube-proxy would."""

import hashlib
import time
from contextlib import AbstractAsyncContextManager

import orjson

from perf.race.watching import watching
from slicekit.controller import Object
from slicekit.controller.kinds import ENDPOINT_SLICE
from slicekit.controller.kube.client import Client

_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"


class Observer:
    def __init__(self, client: Client, manager: str, namespace: str) -> None:
        self.endpoints = 0
        self.events: list[tuple[float, bytes]] = []
        """When each arrived, and its JSON: what every watcher of the slices has to read."""
        self.last_write_at = time.monotonic()
        self.delays: list[float] = []
        self._client = client
        self._namespace = namespace
        self._selector = f"{_MANAGED_BY}={manager}"
        self._slices: dict[str, bytes] = {}
        self._ready: dict[str, dict[str, bool]] = {}  # By slice, then by Pod.
        self._expected: dict[str, tuple[bool, float]] = {}

    @property
    def writes(self) -> int:
        return len(self.events)

    @property
    def slices(self) -> int:
        return len(self._slices)

    @property
    def is_expecting(self) -> bool:
        return bool(self._expected)

    def expect(self, pod: str, ready: bool) -> None:
        """Starts the clock for a change that is about to be made."""
        self._expected[pod] = ready, time.monotonic()

    def readiness(self) -> dict[str, bool]:
        return {pod: ready for each in self._ready.values() for pod, ready in each.items()}

    def digest(self) -> str:
        """Of every endpoint with its Service, address type and ports, however they are packed."""
        found = []
        for line in self._slices.values():
            piece = orjson.loads(line)["object"]
            service = piece["metadata"]["labels"]["kubernetes.io/service-name"]
            header = service, piece["addressType"], piece["ports"]
            for each in piece["endpoints"] or ():
                found.append(orjson.dumps([header, each], option=orjson.OPT_SORT_KEYS))
        return hashlib.sha256(b"\n".join(sorted(found))).hexdigest()[:16]

    def watching(self) -> AbstractAsyncContextManager[object]:
        return watching(self._client, ENDPOINT_SLICE, self._see, self._selector, self._namespace)

    def _see(self, event: Object, line: bytes, now: float) -> None:
        piece = event["object"]
        name = piece["metadata"]["name"]
        self.events.append((now, line))
        self.last_write_at = now
        self.endpoints -= len(self._ready.pop(name, ()))
        if event["type"] == "DELETED":
            del self._slices[name]
            return
        self._slices[name] = line
        ready = self._ready[name] = {
            each["targetRef"]["name"]: each["conditions"]["ready"]
            for each in piece["endpoints"] or ()
        }
        self.endpoints += len(ready)
        for pod in self._expected.keys() & ready.keys():
            if ready[pod] == self._expected[pod][0]:
                self.delays.append(now - self._expected.pop(pod)[1])
