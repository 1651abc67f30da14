"""Making the objects of a benchmark cluster, and changing its Pods."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import attrs

from perf import objects
from perf.objects import NAMESPACE
from slicekit.controller import NODE, POD, SERVICE, Kind
from slicekit.controller.kinds import ENDPOINT_SLICE
from slicekit.controller.kube.client import MERGE_PATCH, Client

Job = TypeVar("Job")

_PATIENCE = 120


async def for_each(jobs: Iterable[Job], do: Callable[[Job], Awaitable[object]], width: int) -> None:
    """Does the jobs in order, `width` at a time."""
    waiting = iter(jobs)

    async def work() -> None:
        for job in waiting:
            await do(job)

    await asyncio.gather(*(work() for _ in range(width)))


@attrs.frozen
class Cluster:
    """Pods have numbers, and are dealt out to Services and Nodes in turn."""

    client: Client
    services: int
    pods: range
    nodes: int
    namespace: str = NAMESPACE
    # Without a bound, a server that lags gets ever more TLS handshakes, and lags more.
    _connections: asyncio.Semaphore = attrs.field(init=False, factory=lambda: asyncio.Semaphore(32))

    async def prepare(self) -> None:
        """Makes everything but the Pods."""
        for number in range(self.nodes):
            await self.send("POST", NODE.path(), objects.node(number))
        await self.prepare_namespace()

    async def prepare_namespace(self) -> None:
        namespace = {"metadata": {"name": self.namespace}}
        await self.send("POST", Kind("v1", "Namespace").path(), namespace)
        for number in range(self.services):
            await self.send("POST", SERVICE.path(self.namespace), objects.service(self.app(number)))

    async def start_pods(self) -> None:
        await for_each(self.pods, self._start_pod, width=16)

    def app(self, number: int) -> str:
        return f"web-{number % self.services}"

    def name(self, number: int) -> str:
        return objects.pod_name(self.app(number), number)

    async def _start_pod(self, number: int) -> None:
        pod = objects.pod(self.app(number), number, f"node-{number % self.nodes}")
        await self.send("POST", POD.path(self.namespace), pod)
        await self.send(
            "PATCH", f"{self._path(number)}/status", objects.running(number, ready=True)
        )

    async def set_ready(self, number: int, ready: bool) -> None:
        await self.send("PATCH", f"{self._path(number)}/status", objects.readiness(ready))

    async def delete_slices(self) -> None:
        await self.send("DELETE", ENDPOINT_SLICE.path(self.namespace), None)

    def _path(self, number: int) -> str:
        return POD.path(self.namespace, self.name(number))

    async def send(self, method: str, path: str, body: object) -> None:
        options = {"content_type": MERGE_PATCH} if method == "PATCH" else {}
        async with self._connections:
            await self.client.request(method, path, body, timeout=_PATIENCE, **options)
