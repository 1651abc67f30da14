"""Moving children to another manager. Only their marks change, so no item is ever absent."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

import attrs
from asyncio_throttle import Throttler

from slicekit.controller.admin.inventory import Inventory, OwnerName
from slicekit.controller.api.finalizers import finalizer_of, finalizers_on, removal_command
from slicekit.controller.builtin.backends.spec import BACKENDS
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import (
    ENDPOINT_SLICE,
    Kind,
    Object,
    key_of,
    split_key,
)
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.client import MERGE_PATCH, Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.objects import APPLIED_ANNOTATION
from slicekit.controller.planning.shapes import Shape
from slicekit.controller.writing.marks import (
    COPIED_ANNOTATION,
    OWNER_ANNOTATION,
    controller_reference,
)
from slicekit.controller.writing.requests import Request
from slicekit.controller.writing.writer import send
from slicekit.labels.identity import BUILT_IN_MANAGERS, Identity, is_owner_key, manager_label

_OWNER_KINDS = dict(zip(BUILT_IN_MANAGERS, ("Service", "Endpoints"), strict=True))
"""Kubernetes' controllers delete a slice of theirs that any other kind of object owns."""
_TRIES = 5


@attrs.frozen
class Step:
    kind: str
    key: str
    stays_because: str | None = None


@attrs.frozen(kw_only=True)
class Handover:
    client: Client
    throttler: Throttler | None
    inventory: Inventory
    giver: str
    taker: str
    key_prefix: str | None
    dry_run: bool

    async def steps(
        self, shapes: Sequence[Shape], owner_kinds: Sequence[Kind]
    ) -> AsyncIterator[Step]:
        """Moves one object at a time. What an interruption leaves is still the giver's.

        Finalizers are sought on the children's kinds of owner, and on `owner_kinds`.
        """
        if {self.giver, self.taker} & _OWNER_KINDS.keys():
            shapes = [shape for shape in shapes if shape.kind == ENDPOINT_SLICE]
        children = [
            (shape, child["metadata"], await self.inventory.owner_name(child["metadata"]))
            for shape in shapes
            async for child in self.inventory.objects(
                shape.kind, f"{manager_label(shape.label_domain)}={self.giver}"
            )
            if "deletionTimestamp" not in child["metadata"]
        ]
        # A Service goes before its slices, since the taker publishes none for one that is not its.
        children.sort(key=lambda child: APPLIED_ANNOTATION not in child[1].get("annotations", {}))
        # Finalizers go before the children, by which a second run would find the kinds of owner.
        kinds = [*owner_kinds, *(owner.kind for *_, owner in children if owner)]
        for kind in {kind.resource: kind for kind in kinds}.values():
            async for step in self._move_finalizers(kind):
                yield step
        # Owners go first: a running taker deletes its children of an owner that it does not serve.
        for kind, key in await self._asking_owners([owner for *_, owner in children if owner]):
            await self._patch(kind, key, self._owner_patch)
            yield Step(kind.name, key)
        for shape, metadata, owner in children:
            key = key_of({"metadata": metadata})
            if reason := await self._obstacle(metadata, owner):
                yield Step(shape.kind.name, key, reason)
            else:
                await self._patch(shape.kind, key, partial(self._child_patch, shape, owner))
                yield Step(shape.kind.name, key)

    async def _move_finalizers(self, kind: Kind) -> AsyncIterator[Step]:
        finalizer = finalizer_of(self.giver)
        for key, state in (await self.inventory.owners(kind) or {}).items():
            if finalizer not in state.finalizers:
                continue
            if state.is_being_deleted or self.taker in _OWNER_KINDS:
                why = (
                    "it is being deleted"
                    if state.is_being_deleted
                    else "the taker runs no `finalize`"
                )
                command = removal_command(kind, key, state.finalizers, finalizer)
                words = f"{why}, so only {self.giver} can clean up; to skip that: {command}"
                yield Step(f"the finalizer of {kind.name}", key, words)
            else:
                await self._patch(kind, key, self._finalizer_patch)
                yield Step(f"the finalizer of {kind.name}", key)

    def _finalizer_patch(self, owner: Object) -> Object | None:
        old, new = finalizer_of(self.giver), finalizer_of(self.taker)
        found = finalizers_on(owner["metadata"])
        renamed = dict.fromkeys(new if each == old else each for each in found)
        return {"metadata": {"finalizers": list(renamed)}} if old in found else None

    async def _asking_owners(self, named: Sequence[OwnerName]) -> list[OwnerName]:
        """Those whose `spec.controllerName` is the giver."""
        if {self.giver, self.taker} & _OWNER_KINDS.keys():
            return []
        kinds = {kind.resource: kind for kind in (*BACKENDS, *(each.kind for each in named))}
        return [
            OwnerName(kind, key)
            for kind in kinds.values()
            if kind.group
            for key, state in (await self.inventory.owners(kind) or {}).items()
            if state.controller_name == self.giver
        ]

    async def _obstacle(self, metadata: Object, owner: OwnerName | None) -> str | None:
        if wanted := _OWNER_KINDS.get(self.taker):
            reference = controller_reference(metadata) or {}
            if (reference.get("apiVersion"), reference.get("kind")) != ("v1", wanted):
                return f"{self.taker} would delete it, as no {wanted} object owns it"
        elif owner and owner.kind.group:
            owners = await self.inventory.owners(owner.kind)
            if owners is None:
                return f"its owner, {owner.kind.name} {owner.key}, may not be read"
            asked = owners[owner.key].controller_name if owner.key in owners else None
            if asked not in (None, self.giver, self.taker):
                return f"{self.taker} would delete it, as its owner asks for {asked}"
        return None

    def _owner_patch(self, owner: Object) -> Object | None:
        if owner["spec"].get("controllerName") != self.giver:
            return None
        return {"metadata": {}, "spec": {"controllerName": self.taker}}

    def _child_patch(self, shape: Shape, owner: OwnerName | None, child: Object) -> Object | None:
        found, label = child["metadata"].get("labels") or {}, manager_label(shape.label_domain)
        if found.get(label) != self.giver:
            return None
        labels: Object = dict.fromkeys(filter(is_owner_key, found))
        annotations: Object = {}
        if self.taker in _OWNER_KINDS:
            labels[label] = self.taker
            annotations = dict.fromkeys((OWNER_ANNOTATION, COPIED_ANNOTATION))
        else:
            labels |= Identity(self.taker).labels(shape.label_domain, key_prefix=self.key_prefix)
            if owner and controller_reference(child["metadata"]):  # It saves the taker a write.
                annotations[OWNER_ANNOTATION] = f"{owner.kind.resource}/{split_key(owner.key)[1]}"
        return {"metadata": {"labels": labels, "annotations": annotations}}

    async def _patch(self, kind: Kind, key: str, make: Callable[[Object], Object | None]) -> None:
        """Patches the very version that it has read, if that is still the giver's."""
        path, backoff = kind.path(*split_key(key)), Backoff()
        while not self.dry_run:
            if self.throttler:
                await self.throttler.acquire()
            try:
                found = await self.client.get(path)
                if patch := make(found):
                    patch["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"]
                    await send(self.client, Request("PATCH", path, patch, MERGE_PATCH))
                return
            except ApiError as error:
                if error.status == 404:
                    return
                may_pass = error.status in (0, 409, 429) or error.status >= 500
                if not may_pass or backoff.failures == _TRIES:
                    raise SlicekitError(f"{error}; the same command moves what is left") from error
                await asyncio.sleep(backoff.next(error.retry_after))
