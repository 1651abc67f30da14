"""The objects of one kind, as compressed JSON."""

from collections.abc import Iterable
from itertools import chain, islice

from slicekit.controller.cache.matching import LabelIndex, Labels
from slicekit.controller.encoding import Compressor
from slicekit.controller.kinds import Object
from slicekit.controller.kube.fields import decoder_of
from slicekit.labels import Selector

_decode_labels = decoder_of(frozenset([("metadata", "labels")]))


class Store:
    """A Pod takes some 150 bytes here, where its dicts take 5 kB."""

    def __init__(self) -> None:
        self._namespaces: dict[str, dict[str, bytes]] = {}
        self._indexes: dict[str, LabelIndex] = {}
        self._is_indexed = False
        self._compressor = Compressor(b"")

    def namespaces(self) -> list[str]:
        return list(self._namespaces)

    def get(self, key: str) -> bytes | None:
        objects = self._namespaces.get(key.rpartition("/")[0])
        compressed = objects.get(key) if objects else None
        return self._compressor.expand(compressed) if compressed else None

    def keys(self, namespace: str) -> list[str]:
        return [key for each in self._within(namespace) for key in self._namespaces[each]]

    def sample(self, size: int) -> list[str]:
        """The first keys."""
        return list(islice(chain.from_iterable(self._namespaces.values()), size))

    def candidates(self, namespace: str, selector: Selector) -> set[str]:
        """From the first call on, new namespaces are indexed as they fill. Others are on demand."""
        self._is_indexed = True
        found: set[str] = set()
        for each in self._within(namespace):
            keys = self._index(each).candidates(selector)
            found.update(self._namespaces[each] if keys is None else keys)
        return found

    def put(self, key: str, data: bytes, obj: Object) -> bytes | None:
        """`data` is `obj` encoded. Returns what was there before."""
        namespace = key.rpartition("/")[0]
        if namespace not in self._namespaces:
            if not self._namespaces:
                self._compressor = Compressor(model=data)
            self._namespaces[namespace] = {}
            if self._is_indexed:
                self._indexes[namespace] = LabelIndex()
        old = self.get(key)
        if old != data:
            self._namespaces[namespace][key] = self._compressor.compress(data)
            if index := self._indexes.get(namespace):
                before = _labels(_decode_labels(old)) if old else {}
                if before != _labels(obj):
                    index.remove(key, before)
                    index.add(key, _labels(obj))
        return old

    def remove(self, key: str) -> bytes | None:
        """Returns what was there."""
        namespace = key.rpartition("/")[0]
        if old := self.get(key):
            del self._namespaces[namespace][key]
            if not self._namespaces[namespace]:
                self.drop(namespace)
            elif index := self._indexes.get(namespace):
                index.remove(key, _labels(_decode_labels(old)))
        return old

    def drop(self, namespace: str) -> None:
        del self._namespaces[namespace]
        self._indexes.pop(namespace, None)

    def _within(self, namespace: str) -> Iterable[str]:
        return self._namespaces.keys() & {namespace} if namespace else self._namespaces

    def _index(self, namespace: str) -> LabelIndex:
        if namespace not in self._indexes:
            index = self._indexes[namespace] = LabelIndex()
            for key, compressed in self._namespaces[namespace].items():
                index.add(key, _labels(_decode_labels(self._compressor.expand(compressed))))
        return self._indexes[namespace]


def _labels(obj: Object) -> Labels:
    return obj["metadata"].get("labels") or {}
