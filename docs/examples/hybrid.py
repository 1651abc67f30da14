"""Pods and the machines of an inventory, behind the Service that has the owner's name."""

import os
from collections.abc import Iterator

import aiohttp

import slicekit.controller as sk


@sk.custom_resource("example.com/v1")
class HybridPool:
    pods: sk.Selector
    port: int = 80


def pods(pool: sk.Owner[HybridPool], pod: sk.Object) -> Iterator[sk.Item]:
    status = pod.get("status", {})
    if "podIP" in status and "deletionTimestamp" not in pod["metadata"]:
        is_ready = {"type": "Ready", "status": "True"} in status.get("conditions", ())
        yield sk.endpoint(status["podIP"], ports={"http": pool.spec.port}, ready=is_ready)


async def machines(pool: sk.Owner[HybridPool]) -> list[sk.Item]:
    url = f"{os.environ['INVENTORY_URL'].rstrip('/')}/{pool.namespace}/{pool.name}"
    async with aiohttp.request("GET", url, raise_for_status=True) as response:
        return [sk.endpoint(each, ports={"http": pool.spec.port}) for each in await response.json()]


POD = sk.POD.only("status.podIP", "status.conditions.type", "status.conditions.status")
controller = sk.Controller(
    "hybrid.example.com",
    owner=HybridPool,
    children=sk.EndpointSlices(),
    source=[sk.Members(POD, select=lambda pool: pool.spec.pods, items=pods), sk.Polled(machines)],
)
