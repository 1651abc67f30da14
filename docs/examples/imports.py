"""Pods of another cluster, behind the Service that has the owner's name in this one."""

from collections.abc import Iterator

import attrs

import slicekit.controller as sk


@sk.custom_resource("example.com/v1")
class PodImport:
    cluster: str
    pods: sk.Selector
    port: int = 80
    unready_after: int = 300
    """Seconds for which that cluster may be unreachable before its Pods count as unready."""


def select(owner: sk.Owner[PodImport]) -> sk.Selection:
    spec = owner.spec
    return sk.Selection(
        spec.pods, cluster=spec.cluster, stale_after=spec.unready_after, when_stale=unready
    )


def items(owner: sk.Owner[PodImport], pod: sk.Object) -> Iterator[sk.Item]:
    status = pod.get("status", {})
    if "podIP" in status and "deletionTimestamp" not in pod["metadata"]:
        is_ready = {"type": "Ready", "status": "True"} in status.get("conditions", ())
        # It gets no target_ref or node_name, as that Pod and its Node do not exist here.
        yield sk.endpoint(status["podIP"], ports={"http": owner.spec.port}, ready=is_ready)


def unready(item: sk.Item) -> sk.Item:
    conditions = {"ready": False, "serving": False}
    return attrs.evolve(item, value=item.value | {"conditions": conditions})


POD = sk.POD.only("status.podIP", "status.conditions.type", "status.conditions.status")
controller = sk.Controller(
    "imports.example.com",
    owner=PodImport,
    children=sk.EndpointSlices(),
    source=sk.Members(POD, select=select, items=items),
)
