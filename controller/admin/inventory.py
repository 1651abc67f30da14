"""Reading children, whoever manages them, and finding their owners."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.finalizers import finalizers_on
from slicekit.controller.kinds import SECRET, SERVICE, Kind, Object, field_at, key_of, object_key
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.discovery import Discovery
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.configmaps import ConfigMaps
from slicekit.controller.planning.endpointslices import EndpointSlices
from slicekit.controller.planning.objects import Objects
from slicekit.controller.planning.shapes import Shape
from slicekit.controller.writing.marks import named_owner
from slicekit.labels.identity import SERVICE_NAME


class OwnerName(NamedTuple):
    kind: Kind
    key: str


@attrs.frozen
class OwnerState:
    """The little of an owner that is kept, since a cluster may have very many."""

    uid: str
    controller_name: str | None
    ready: Object | None
    """Its Ready condition."""
    generation: int | None
    finalizers: list[str]
    is_being_deleted: bool
    service_name: str | None = None
    """That which a backend fills."""

    @property
    def is_status_outdated(self) -> bool:
        return field_at(self.ready, "observedGeneration") not in (None, self.generation)

    @classmethod
    def of(cls, owner: Object) -> "OwnerState":
        conditions = field_at(owner, "status.conditions")
        conditions = conditions if isinstance(conditions, list) else ()
        ready = next((each for each in conditions if field_at(each, "type") == "Ready"), None)
        name = field_at(owner, "spec.controllerName")
        return cls(
            uid=owner["metadata"]["uid"],
            controller_name=name if isinstance(name, str) else None,
            ready=ready,
            generation=owner["metadata"].get("generation"),
            service_name=field_at(owner, "spec.serviceName"),
            finalizers=finalizers_on(owner["metadata"]),
            is_being_deleted="deletionTimestamp" in owner["metadata"],
        )


def child_shapes(controllers: Iterable[Controller]) -> list[Shape]:
    """One for each kind and label of children: the usual three, and the controllers' own."""
    shapes = [Objects(SERVICE), EndpointSlices(), ConfigMaps()]
    shapes += [shape for controller in controllers for shape in controller.shapes]
    distinct: dict[tuple[Kind, str], Shape] = {}
    for shape in shapes:
        distinct.setdefault((shape.kind, shape.label_domain), shape)
    return list(distinct.values())


class Inventory:
    """What it may not read goes into `denied`, and is never taken to be absent."""

    def __init__(self, client: Client, namespaces: Iterable[str]) -> None:
        self.denied: list[str] = []
        self._client = client
        self._namespaces = tuple(dict.fromkeys(namespaces))
        self._discovery = Discovery(client)
        self._owners: dict[Kind, dict[str, OwnerState] | None] = {}

    async def objects(self, kind: Kind, selector: str = "") -> AsyncIterator[Object]:
        """Of Secrets, it asks for the metadata alone."""
        for namespace in (kind.namespaced and self._namespaces) or [""]:
            try:
                found = self._client.objects(
                    kind, namespace, selector, metadata_only=kind == SECRET
                )
                async for obj in found:
                    yield obj
            except ApiError as error:
                if error.status == 403:
                    self.denied.append(error.message)
                elif error.status != 404:
                    raise

    async def owners(self, kind: Kind) -> dict[str, OwnerState] | None:
        """By key, or None if they may not be listed."""
        if kind not in self._owners:
            denials = len(self.denied)
            found = {}
            # Asked first, because a list is denied even before its CRD exists. What cannot be
            # watched, such as a Binding, is not stored and owns nothing.
            resource = await self._discovery.find(kind.api_version, kind.plural)
            if resource and "watch" in resource.verbs:
                found = {key_of(obj): OwnerState.of(obj) async for obj in self.objects(kind)}
            self._owners[kind] = found if len(self.denied) == denials else None
        return self._owners[kind]

    async def owner_name(self, metadata: Object) -> OwnerName | None:
        owner = named_owner(metadata, SERVICE_NAME)
        if owner is None:
            return None
        kind = SERVICE if owner.group is None else await self._kind(owner.group, owner.kind)
        namespace = metadata.get("namespace", "") if kind.namespaced else ""
        return OwnerName(kind, object_key(namespace, owner.name))

    async def _kind(self, group: str, name: str) -> Kind:
        """`name` is a kind's or its plural. One that is not served comes back as it was given."""
        for version in await self._discovery.api_versions(group):
            if resource := await self._discovery.find(version, name):
                return resource.kind
        return Kind(f"{group}/unserved", name)
