"""A process that serves one Node, beside a like one for each other Node."""

from collections.abc import Iterable

import attrs

from slicekit.controller.cache.views import Lag, View
from slicekit.controller.kinds import Object
from slicekit.labels import Selector


@attrs.frozen
class NodeView:
    """A `View` of that Node alone, although its store may hold others that are looked up."""

    _view: View
    _node: str

    def acquire(self, namespace: str, name: str = "") -> None:
        self._view.acquire("", self._node)

    def release(self, namespace: str, name: str = "") -> None:
        self._view.release("", self._node)

    def lag(self, namespace: str, name: str = "") -> Lag | None:
        return self._view.lag("", self._node)

    def lags(self) -> Iterable[Lag]:
        return self._view.lags()

    def close(self) -> None:
        self._view.close()

    def get(self, key: str) -> Object | None:
        return self._view.get(key) if key == self._node else None

    def keys(self, namespace: str) -> Iterable[str]:
        return [self._node] if self.get(self._node) else []

    def candidates(self, namespace: str, selector: Selector) -> Iterable[str]:
        return self.keys(namespace)
