"""What all the owners of one running controller share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import NotReady
from slicekit.controller.cache.store import Store
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine.children import Children
from slicekit.controller.engine.events import Events
from slicekit.controller.engine.members import Membership
from slicekit.controller.engine.ownership import Marks
from slicekit.controller.engine.settings import Settings
from slicekit.controller.engine.writer import Writer
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.client import Client


@attrs.frozen(eq=False, kw_only=True)
class Context:
    controller: Controller
    settings: Settings
    client: Client
    writer: Writer
    marks: Marks
    owners: Store
    children: Children
    membership: Membership | None
    reads: dict[Kind, Store]
    events: Events
    spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    lagging: set[object] = attrs.Factory(set)
    """The informers that may know less than the last leader did."""

    @property
    def has_status(self) -> bool:
        return not isinstance(self.controller.owner, Kind)

    def may_write(self) -> bool:
        return self.writer.is_allowed() and self.children.may_request() and not self.lagging

    def essence(self, owner: Object | None) -> Object | None:
        """An owner without the parts that change when nothing is asked of us."""
        if owner is None:
            return None
        metadata = {k: v for k, v in owner["metadata"].items() if k != "resourceVersion"}
        rest = {k: v for k, v in owner.items() if k != "status" or not self.has_status}
        return {**rest, "metadata": metadata}

    def check_watched(self, kind: Kind, namespace: str) -> None:
        """Not knowing what a namespace holds must not pass for its being empty."""
        watched = self.settings.namespaces
        if kind.namespaced and watched and namespace not in watched:
            raise NotReady(
                "NamespaceNotWatched",
                f"namespace {namespace} is not watched; run with --namespace {namespace}"
                if namespace
                else f"it needs the {kind.plural} of all namespaces; run without --namespace",
            )


def watched_owner_kind(controller: Controller) -> Kind:
    """The owner's kind, with the fields that the engine itself needs."""
    kind = kind_of(controller.owner)
    if kind.fields is None:
        return kind
    return kind.only(*kind.fields, "metadata.annotations", "metadata.creationTimestamp")
