"""Pods, and the machines that join a pool in an inventory, behind the Service of the same name."""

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


async def inventory(method: str, pool: sk.Owner[HybridPool]) -> list[str]:
    """GET lists the pool's machines, PUT also opens it, and DELETE closes it. All may repeat."""
    url = f"{os.environ['INVENTORY_URL'].rstrip('/')}/{pool.namespace}/{pool.name}"
    async with aiohttp.request(method, url, raise_for_status=True) as response:
        return list(await response.json())


async def machines(pool: sk.Owner[HybridPool]) -> list[sk.Item]:
    found = await inventory("GET" if pool.is_planning else "PUT", pool)
    return [sk.endpoint(ip, ports={"http": pool.spec.port}) for ip in found]


POD = sk.POD.only("status.podIP", "status.conditions.type", "status.conditions.status")
controller = sk.Controller(
    "hybrid.example.com",
    owner=HybridPool,
    children=sk.EndpointSlices(),
    source=[sk.Members(POD, select=lambda pool: pool.spec.pods, items=pods), sk.Polled(machines)],
    finalize=lambda pool: inventory("DELETE", pool),
)
