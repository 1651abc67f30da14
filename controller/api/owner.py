"""An owner, as a controller's own functions see it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, Protocol

import attrs
from typing_extensions import TypeVar

from slicekit.controller.crd.resources import kind_of
from slicekit.controller.errors import Misuse
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.planning.items import Item
from slicekit.labels import Selector

if TYPE_CHECKING:
    from kubernetes.aio.client import ApiClient

Spec = TypeVar("Spec", default=Any)
Resource = TypeVar("Resource")
Result = TypeVar("Result")
Opener = Callable[[], AbstractAsyncContextManager[Resource]]


class NotReady(Exception):
    """Raised by a controller's function to give the owner a condition and leave its children be.

    With `withdraw`, the owner's items are taken down instead. From `template` or `select`,
    `despite_pause` takes them down even while the owner is paused, as when consent is revoked.
    """

    def __init__(
        self, reason: str, message: str, *, withdraw: bool = False, despite_pause: bool = False
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.withdraw = withdraw
        self.despite_pause = despite_pause


_TEMPLATE_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("name", "namespace"), (str | None, "text")),
    **dict.fromkeys(("labels", "annotations", "header"), (Mapping, "a dict")),
    "placeholders": (Sequence | None, "a list of dicts"),
}


@attrs.frozen(kw_only=True)
class Template:
    """What all the children of one owner have in common."""

    name: str | None = None
    """The name that items are published under, such as a Service's. Default: the owner's."""
    namespace: str | None = None
    """Where a cluster-scoped owner's items go, unless they name a namespace."""
    labels: Mapping[str, str] = attrs.Factory(dict)
    annotations: Mapping[str, str] = attrs.Factory(dict)
    header: Mapping[Any, Any] = attrs.Factory(dict)
    """By path, the fields of a slice that an item's `group` does not set."""
    placeholders: Sequence[Mapping[Any, Any]] | None = None
    """The groups of the empty slices to keep when there are no items."""
    urgent: bool = attrs.field(default=False, kw_only=True)
    """Whether every change is urgent, whatever the shape says."""

    def __attrs_post_init__(self) -> None:
        for field, expected in _TEMPLATE_TYPES.items():
            if not isinstance(value := getattr(self, field), expected[0]):
                raise Misuse(
                    f"a Template's `{field}` takes {expected[1]}, not {type(value).__name__}"
                )


class OwnerEngine(Protocol):
    """What the engine does for an Owner."""

    @property
    def is_planning(self) -> bool: ...
    def get(self, kind: Kind, namespace: str, name: str, cluster: str) -> Object | None: ...
    def list(
        self,
        kind: Kind,
        namespace: str,
        selector: Selector,
        cluster: str,
        where: tuple[str, str] | None,
    ) -> Sequence[Object]: ...
    def observe(
        self, function: Callable[[], Result], on_change: Callable[[], None]
    ) -> Result | None: ...
    def refresh(self) -> None: ...
    def stored_status(self) -> Object: ...
    def set_pending(self, is_pending: bool) -> None: ...
    def record_metadata_read(self) -> None: ...
    def published(self) -> Sequence[Item]: ...
    def until_published(self) -> Awaitable[None]: ...
    def shared(self, opener: Opener[Resource]) -> Awaitable[Resource]: ...
    def client(self) -> Awaitable[Any]: ...
    def warn(self, reason: str, message: str) -> None: ...
    def note(self, reason: str, message: str) -> None: ...
    def poll_in(self, seconds: float) -> None: ...
    def set_status(self, status: object) -> None: ...
    def set_condition(self, type: str, status: bool | None, reason: str, message: str) -> None: ...


@attrs.frozen(eq=False)
class Owner(Generic[Spec]):
    """Passed to every function of a controller."""

    _object: Object
    spec: Spec
    """An instance of the owner's class, or for an existing kind its `spec` as a dict."""
    state: dict[str, Any] = attrs.field(repr=False)
    """The controller's to use, while the owner lasts and, unless it has Members, the lead."""
    _engine: OwnerEngine = attrs.field(repr=False)

    @property
    def object(self) -> Object:
        """The owner's JSON."""
        self._engine.record_metadata_read()
        return self._object

    @property
    def name(self) -> str:
        return str(self._object["metadata"]["name"])

    @property
    def namespace(self) -> str:
        """Empty for a cluster-scoped owner."""
        return str(self._object["metadata"].get("namespace", ""))

    @property
    def uid(self) -> str:
        return str(self._object["metadata"]["uid"])

    @property
    def status(self) -> Object:
        """The status that is stored now. A change to it has no function called again."""
        return self._engine.stored_status()

    @property
    def labels(self) -> Mapping[str, str]:
        return self.object["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.object["metadata"].get("annotations") or {}

    @property
    def is_planning(self) -> bool:
        """True under `slicekit plan`, where a function should have no side effects."""
        return self._engine.is_planning

    def get(
        self, kind: Kind | type, name: str, *, namespace: str | None = None, cluster: str = ""
    ) -> Object | None:
        """An object of a kind in the controller's `reads`, by default from the owner's namespace.

        It comes from a cache. The calling function runs again when it changes, comes or goes.
        """
        kind = kind_of(kind)
        return self._engine.get(kind, self._scope(kind, namespace), name, cluster)

    def list(
        self,
        kind: Kind | type,
        *,
        namespace: str | None = None,
        selector: Selector | None = None,
        where: tuple[str, str] | None = None,
        cluster: str = "",
    ) -> list[Object]:
        """Like `get`, for all the objects of a kind in one namespace, or with "" in all.

        With `selector`, the caller runs again only when an object that matches it changes. So it
        does with `where`: a dotted path, and the text that must stand there.
        """
        if not isinstance(selector, Selector | None):
            raise TypeError("selector takes a Selector, such as Selector.from_labels({'a': 'b'})")
        kind = kind_of(kind)
        namespace = self._scope(kind, namespace)
        return [*self._engine.list(kind, namespace, selector or Selector(), cluster, where)]

    def observe(
        self, function: Callable[[], Result], on_change: Callable[[], None]
    ) -> Result | None:
        """Calls `function`, and then `on_change` whenever something that it has read changes.

        That includes `published()`. The result is None if a lookup cannot be answered yet, and the
        owner's writes do not wait for it. The observation lasts until the caller is called again,
        or observes again with the same `on_change`.

        An owner may have 100 observations.
        """
        return self._engine.observe(function, on_change)

    def refresh(self) -> None:
        """Has `when`, `template` and `select` called again, and then `fetch` or `items`."""
        self._engine.refresh()

    def published(self) -> Sequence[Item]:
        """The items that the owner's children hold now."""
        return self._engine.published()

    async def until_published(self) -> None:
        """Returns once the children store everything that the source has given so far."""
        await self._engine.until_published()

    async def shared(self, opener: Opener[Resource]) -> Resource:
        """What `async with opener()` gives. It is opened once for all owners, and closed last.

        Pass the same function each time. If it has not opened in 60 s, the callers get a
        TimeoutError, and the next call opens it anew.
        """
        return await self._engine.shared(opener)

    async def client(self) -> "ApiClient":
        """The `kubernetes` package's client, with the process's server and current credentials.

        A write raises, and is not sent, under `slicekit plan` or while the process does not lead.

        All owners share it, so leave its settings alone.
        """
        return await self._engine.client()

    def warn(self, reason: str, message: str) -> None:
        """Publishes on, with a Warning event, and Ready False until the caller runs without it.

        Of a poll's, a feed's or a trigger's warnings, the last 100 are kept.
        """
        self._engine.warn(reason, message)

    def note(self, reason: str, message: str) -> None:
        """Records a Normal event on the owner."""
        self._engine.note(reason, message)

    def poll_in(self, seconds: float) -> None:
        """Asks for the next poll to come no later than this, as when a DNS answer expires.

        Within a poll it applies to that source, and elsewhere to all.
        """
        self._engine.poll_in(seconds)

    def set_status(self, status: Any) -> None:
        """Sets the status fields of `custom_resource(status=...)`, from an instance of that.

        They keep their values when the source fails. If `template` or `select` withdraws the items,
        they are cleared, unless that same call has set them.
        """
        self._engine.set_status(status)

    def set_pending(self, is_pending: bool) -> None:
        """While True, the items are provisional: they are written, but the status waits.

        A failure of the source, a cache or a write is still reported.
        """
        self._engine.set_pending(is_pending)

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Sets a condition of your own. None stands for Unknown.

        It stays until you set it again.
        """
        if isinstance(status, str):  # A manifest says "False", which Python takes for true.
            raise TypeError(f"a condition's status is True, False or None, not the text {status!r}")
        self._engine.set_condition(type, status, reason, message)

    def _scope(self, kind: Kind, namespace: str | None) -> str:
        if not kind.namespaced:
            return ""
        return self.namespace if namespace is None else namespace
