"""The cache of one watched kind."""

from collections.abc import Callable, Iterator

import orjson

from slicekit.controller.api.reading import Readership
from slicekit.controller.cache.pacing import Pacer
from slicekit.controller.encoding import Compressor, canonical
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.fields import Encoded

Listener = Callable[[str, Object | None, Object | None], None]
"""Takes a key, the object before and the object after."""


class Store:
    """Keeps objects compressed. A Pod then takes some 150 bytes, where its dicts take 5 kB."""

    def __init__(self, listener: Listener | None = None) -> None:
        self._namespaces: dict[str, dict[str, bytes]] = {}
        self._compressor = Compressor(b"")
        self._listener = listener
        self._readership = Readership()

    def get(self, key: str) -> Object | None:
        data = self._namespaces.get(split_key(key)[0], {}).get(key)
        return self._decode(data) if data else None

    def read(self, key: str) -> Object | None:
        """Like `get`, and the current reader hears of the next change."""
        self._readership.record(key)
        return self.get(key)

    def read_all(self, namespace: str) -> list[Object]:
        self._readership.record(f"{namespace}/")
        found = sorted(pair for objects in self._within(namespace) for pair in objects.items())
        return [self._decode(data) for _, data in found]

    async def listing(self, namespace: str) -> set[str]:
        return set().union(*self._within(namespace))

    def put(self, key: str, obj: Object, encoded: Encoded) -> None:
        del obj["metadata"]["resourceVersion"]
        data = canonical(obj)
        if not self._namespaces:
            self._compressor = Compressor(model=data)
        objects = self._namespaces.setdefault(split_key(key)[0], {})
        old = objects.get(key)
        if old is None or self._compressor.expand(old) != data:
            objects[key] = self._compressor.compress(data)
            self._changed(key, old, obj)

    def remove(self, key: str, obj: Object | None = None) -> None:
        namespace = split_key(key)[0]
        objects = self._namespaces.get(namespace, {})
        if old := objects.pop(key, None):
            if not objects:
                del self._namespaces[namespace]
            self._changed(key, old, None)

    async def listed(self, namespace: str, gone: set[str]) -> None:
        pacer = Pacer()
        for key in gone:
            self.remove(key)
            if pacer.is_due():
                await pacer.pause()

    def _decode(self, data: bytes) -> Object:
        obj: Object = orjson.loads(self._compressor.expand(data))
        return obj

    def _within(self, namespace: str) -> Iterator[dict[str, bytes]]:
        if not namespace:
            yield from self._namespaces.values()
        elif namespace in self._namespaces:
            yield self._namespaces[namespace]

    def _changed(self, key: str, old: bytes | None, new: Object | None) -> None:
        self._readership.changed(key, f"{split_key(key)[0]}/", "/")
        if self._listener:
            self._listener(key, self._decode(old) if old else None, new)
