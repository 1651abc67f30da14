"""A cluster in memory, behind the interface of a `Client`."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import attrs
import orjson

from slicekit.controller.engine.events import EVENT, timestamp
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object, key_of
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.credentials import NO_CREDENTIALS, Credentials
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.testing.store import (
    Address,
    Request,
    Store,
    document,
    failure,
    matcher,
    merged,
)


class MemoryCluster(Client):
    def __init__(self, kinds: list[Kind]) -> None:
        self.credentials = attrs.evolve(NO_CREDENTIALS, server="memory", context="offline")
        self._kinds = [*kinds, EVENT]
        self._store = Store()
        self._is_reachable = True
        self._watches: set[asyncio.Event] = set()  # One is set while its watch has work to do.

    # For the test.

    @property
    def is_delivered(self) -> bool:
        """Whether every open watch has passed on all changes so far."""
        return not any(each.is_set() for each in self._watches)

    def apply(self, manifest: Object) -> None:
        plural, obj = self._locate(manifest)
        old = self._store.objects[plural].get(key_of(obj), {"metadata": {}})
        kept = ("creationTimestamp", "deletionTimestamp", "finalizers")
        metadata = {field: old["metadata"][field] for field in kept if field in old["metadata"]}
        metadata = {"creationTimestamp": timestamp(), **metadata, **obj["metadata"]}
        self._store.put(
            plural, merged({}, {"status": old.get("status"), **obj, "metadata": metadata})
        )

    def delete(self, manifest: Object) -> None:
        plural, obj = self._locate(manifest)
        if key_of(obj) not in self._store.objects[plural]:
            raise SlicekitError(f"there is no {obj['kind']} {key_of(obj)}")
        self._store.request_deletion(plural, key_of(obj))

    def stored(self, kind: str) -> list[Object]:
        found = self._store.objects[self._kind(kind).path()]
        copies: list[Object] = orjson.loads(orjson.dumps([found[key] for key in sorted(found)]))
        return copies

    def set_reachable(self, is_reachable: bool) -> None:
        self._is_reachable = is_reachable
        for watch in self._watches:
            watch.set()

    def _locate(self, manifest: Object) -> tuple[str, Object]:
        """Its collection in the store, and a copy with the namespace that it would get."""
        is_whole = isinstance(manifest, dict) and {"apiVersion", "kind"} <= manifest.keys()
        if not (is_whole and "name" in manifest.get("metadata", ())):
            raise SlicekitError("a manifest is one dict, with apiVersion, kind and metadata.name")
        kind, obj = (
            self._kind(manifest["kind"], manifest["apiVersion"]),
            orjson.loads(orjson.dumps(manifest)),
        )
        namespace = obj["metadata"].pop("namespace", None) or "default"
        obj["metadata"] |= {"namespace": namespace} if kind.namespaced else {}
        return kind.path(), obj

    def _kind(self, name: str, api_version: str | None = None) -> Kind:
        for kind in self._kinds:
            if kind.name == name and api_version in (None, kind.api_version):
                return kind
        raise SlicekitError(f"no controller here uses the kind {name} {api_version or ''}".strip())

    # For the controllers. Two groups may share a plural, so the store knows a kind by its path.

    async def current_credentials(self) -> Credentials:
        raise SlicekitError("`owner.client()` needs a server; test this with `running`")

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        **_: Any,
    ) -> bytes:
        await asyncio.sleep(0)
        self._check_reachable()
        to, params = Address.of(path), params or {}
        if not to.plural:
            return orjson.dumps(document(path, self._kinds))
        to = to._replace(plural=f"{to.root}/{to.plural}")
        if method == "GET" and not to.name:
            found = filter(matcher(to.namespace, params), self._store.objects[to.plural].values())
            metadata = {"resourceVersion": str(self._store.version)}
            return orjson.dumps({"metadata": metadata, "items": list(found)})
        outcome = self._store.execute(Request.of(method, to, params, body))
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome

    async def lines(
        self, path: str, params: Mapping[str, str], *, silence: float
    ) -> AsyncGenerator[list[bytes]]:
        to, loop, has_work = Address.of(path), asyncio.get_running_loop(), asyncio.Event()
        plural, matches = f"{to.root}/{to.plural}", matcher(to.namespace, params)
        log, version = self._store.logs[plural], int(params["resourceVersion"])
        position = bisect_right(log, version, key=lambda change: change.version)
        ended = loop.create_future()

        def wake(_: object) -> None:
            has_work.set()

        ended.add_done_callback(wake)
        timer = loop.call_later(int(params["timeoutSeconds"]), ended.set_result, None)
        self._watches.add(has_work)
        self._store.listeners[plural].append(wake)
        has_work.set()
        try:
            while True:
                self._check_reachable()
                changes, position = log[position:], len(log)
                if lines := [line for each in changes if (line := each.event(matches))]:
                    yield lines
                elif ended.done():
                    yield [self._store.bookmark()]
                    return
                else:
                    has_work.clear()
                    await has_work.wait()
        finally:
            timer.cancel()
            self._watches.remove(has_work)
            self._store.listeners[plural].remove(wake)

    def _check_reachable(self) -> None:
        if not self._is_reachable:
            raise failure(0, "the test has made the cluster unreachable")
