"""Reading what an explanation needs. What may not be read is noted, and the rest goes on."""

from collections.abc import Iterable, Sequence

import attrs
import orjson

from slicekit.controller.admin.health import managers
from slicekit.controller.admin.inventory import Inventory, OwnerName, OwnerState
from slicekit.controller.admin.survey import Holding
from slicekit.controller.builtin.backends.spec import BACKENDS
from slicekit.controller.engine.events import EVENT
from slicekit.controller.explaining.causes import cause, event_cause
from slicekit.controller.explaining.explanation import Cause
from slicekit.controller.explaining.service import Scene
from slicekit.controller.kinds import ENDPOINT_SLICE, POD, SERVICE, Kind, Object, key_of
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.discovery import is_served
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.writing.marks import OWNER_ANNOTATION
from slicekit.labels.identity import ENDPOINTSLICE_PREFIX, SERVICE_NAME, manager_label

_MANAGED_BY = manager_label(ENDPOINTSLICE_PREFIX)
_MOST_EVENTS = 5


@attrs.define
class Reader:
    client: Client
    namespace: str
    lease_namespace: str | None
    unread: list[str] = attrs.Factory(list)

    async def get(self, kind: Kind, name: str) -> Object | None:
        try:
            return await self.client.get(kind.path(self.namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def objects(self, kind: Kind, selector: str = "", namespace: str = "") -> list[Object]:
        inventory = Inventory(self.client, [namespace or self.namespace])
        found = [each async for each in inventory.objects(kind, selector)]
        self.unread += inventory.denied
        return found

    async def warnings(self, owner: Object) -> list[Cause]:
        """The newest Warning events about it."""
        metadata = owner["metadata"]
        params = {"fieldSelector": f"involvedObject.uid={metadata['uid']},type=Warning"}
        path = EVENT.path(metadata.get("namespace", "default"))
        try:
            events = orjson.loads(await self.client.request("GET", path, params=params))["items"]
        except ApiError as error:
            if error.status != 403:
                raise
            self.unread.append(error.message)
            return []
        events.sort(key=lambda each: each["metadata"]["creationTimestamp"], reverse=True)
        return [
            event_cause(
                it.get("reason", ""), it.get("message"), it["metadata"]["creationTimestamp"]
            )
            for it in events[:_MOST_EVENTS]
        ]

    async def troubles(self, owners: Sequence[tuple[Kind, Object, str]]) -> list[Cause | None]:
        """For each owner and its manager: why it is not Ready, or why that cannot be trusted."""
        holdings = [
            Holding(
                manager,
                OwnerName(kind, key_of(owner)),
                OwnerState.of(owner),
                has_our_marks=True,
                expects_status=kind in BACKENDS,
            )
            for kind, owner, manager in owners
        ]
        found = await managers(self.client, holdings, [self.namespace], self.lease_namespace)
        by_name = {each.name: each for each in found}
        if any(each.leases is None for each in found):
            self.unread.append("the Leases, which show whether a controller runs")
        causes: list[Cause | None] = []
        for holding in holdings:
            manager = by_name[holding.manager]
            state = manager.readiness(holding)
            # An owner without a status cannot show that a controller has answered it.
            if not state or state.status == "True" or (manager.is_absent and not holding.ready):
                is_gone = manager.leases == [] and bool(manager.name)
                words = f"nothing shows that {manager.name} runs"
                causes.append(cause("NoLease", words) if is_gone else None)
                continue
            since = (holding.ready or {}).get("lastTransitionTime")
            message = state.message
            if state.reason == "NoLeader":
                since = max(each.renewed or "" for each in manager.leases or ()) or None
                message = f"no replica of {manager.name} serves it"
            elif state.reason in ("NoController", "Waiting", "Outdated"):
                since = None
            causes.append(cause(state.reason, message, since))
        return causes

    async def scene(self, name: str) -> Scene:
        service = await self.get(SERVICE, name)
        listed = self.client.objects(ENDPOINT_SLICE, self.namespace, f"{SERVICE_NAME}={name}")
        slices = [each async for each in listed]
        owners = [
            (kind, each, each["spec"]["controllerName"])
            for kind in BACKENDS
            if await is_served(self.client, kind)
            for each in await self.objects(kind)
            if each["spec"]["serviceName"] == name
        ]
        backends = {f"{kind.name}/{each['metadata']['name']}": each for kind, each, _ in owners}
        owners += await self._other_owners(slices, backends)
        troubles = {
            f"{kind.name}/{each['metadata']['name']}": trouble
            for (kind, each, _), trouble in zip(owners, await self.troubles(owners), strict=True)
            if trouble
        }
        places = {self.namespace} | {
            each["spec"].get("namespace", self.namespace)
            for each in backends.values()
            if "cluster" not in each["spec"]
        }
        return Scene(
            namespace=self.namespace,
            name=name,
            service=service,
            slices=slices,
            backends=backends,
            troubles=troubles,
            pods=[pod for each in sorted(places) for pod in await self.objects(POD, "", each)],
            events=await self.warnings(service) if service else [],
            unread=self.unread,
        )

    async def _other_owners(
        self, slices: Iterable[Object], backends: dict[str, Object]
    ) -> list[tuple[Kind, Object, str]]:
        """Those of the slices that slicekit's other controllers have written."""
        inventory = Inventory(self.client, [self.namespace])
        names = {
            (named, metadata["labels"].get(_MANAGED_BY, ""))
            for metadata in (each["metadata"] for each in slices)
            if OWNER_ANNOTATION in metadata.get("annotations", {})
            and (named := await inventory.owner_name(metadata))
        }
        owners = []
        for (kind, key), manager in sorted(names, key=str):
            name = key.rpartition("/")[2]
            try:
                if f"{kind.name}/{name}" not in backends and (owner := await self.get(kind, name)):
                    owners.append((kind, owner, manager))
            except ApiError as error:
                if error.status != 403:
                    raise
                self.unread.append(error.message)
        return owners
