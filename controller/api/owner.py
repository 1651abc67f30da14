"""An owner, as a controller's own functions see it."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from slicekit.controller.api.reading import current_reader
from slicekit.controller.kinds import Kind, Object, object_key
from slicekit.controller.planning.items import Item

Spec = TypeVar("Spec")


class NotReady(Exception):
    """Raised by a controller's function to give the owner a condition and leave its children be.

    With `withdraw`, the owner's items are taken down instead.
    """

    def __init__(self, reason: str, message: str, *, withdraw: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.withdraw = withdraw


@attrs.frozen(kw_only=True)
class Template:
    """What all the children of one owner have in common."""

    name: str | None = None
    """The name that items are published under, such as a Service's. Default: the owner's."""
    namespace: str | None = None
    """Where a cluster-scoped owner's children go."""
    labels: Mapping[str, str] = attrs.Factory(dict)
    annotations: Mapping[str, str] = attrs.Factory(dict)
    placeholders: Sequence[Mapping[str, Any]] | None = None
    """The groups of the empty slices to keep when there are no items."""


class Surroundings(Protocol):
    """The engine's side of an Owner."""

    def read(self, kind: Kind, key: str) -> Object | None: ...
    def read_all(self, kind: Kind, namespace: str) -> list[Object]: ...
    def published(self) -> list[Item]: ...
    def note(self, reason: str, message: str) -> None: ...
    def poll_in(self, seconds: float) -> None: ...


@attrs.frozen(eq=False)
class Owner(Generic[Spec]):
    """Passed to every function of a controller."""

    object: Object
    """The owner's JSON."""
    spec: Spec
    """An instance of the owner's class, or for an existing kind its `spec` as a dict."""
    state: dict[str, Any] = attrs.field(repr=False)
    """The controller's to use, while the owner lasts and, for a polled source, the lead."""
    _engine: Surroundings = attrs.field(repr=False)

    @property
    def name(self) -> str:
        return str(self.object["metadata"]["name"])

    @property
    def namespace(self) -> str:
        """Empty for a cluster-scoped owner."""
        return str(self.object["metadata"].get("namespace", ""))

    @property
    def labels(self) -> Mapping[str, str]:
        return self.object["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.object["metadata"].get("annotations") or {}

    def get(self, kind: Kind, name: str, *, namespace: str | None = None) -> Object | None:
        """An object of a kind in the controller's `reads`, by default from the owner's namespace.

        It comes from a cache. The calling function runs again when it changes, comes or goes.
        """
        return self._engine.read(kind, object_key(self._scope(kind, namespace), name))

    def list(self, kind: Kind, *, namespace: str | None = None) -> list[Object]:
        """Like `get`, for all the objects of a kind in one namespace, or with "" in all."""
        return self._engine.read_all(kind, self._scope(kind, namespace))

    def published(self) -> Sequence[Item]:
        """The items that the owner's children hold now."""
        return self._engine.published()

    def warn(self, reason: str, message: str) -> None:
        """Publishes on, with a Warning event, and Ready False until the caller runs without it."""
        current_reader.get().warn(reason, message)

    def note(self, reason: str, message: str) -> None:
        """Records a Normal event on the owner."""
        self._engine.note(reason, message)

    def poll_in(self, seconds: float) -> None:
        """Asks for the next poll to come no later than this, as when a DNS answer expires."""
        self._engine.poll_in(seconds)

    def _scope(self, kind: Kind, namespace: str | None) -> str:
        if not kind.namespaced:
            return ""
        return self.namespace if namespace is None else namespace
