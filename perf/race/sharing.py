"""What a process pays for Pods that it does not need, and for a second controller of Pods."""

import asyncio
import random
import time

from perf.race.cluster import Cluster
from perf.race.contenders import entered, slicekit_with
from slicekit.controller import Kind
from slicekit.controller.cli.selection import Choice
from slicekit.controller.install.crds import crds
from slicekit.controller.kinds import CRD, SERVICE
from slicekit.controller.kube.discovery import is_served
from slicekit.controller.testing import ControlPlane
from slicekit.labels.identity import DEFAULT_IDENTITY

_POD_BACKEND = Kind("slicekit.dev/v1alpha1", "PodBackend")
_CHANGES, _RATE = 400, 20
_SETTLE_SECONDS = 4  # Long enough for the work that a process puts off at its start.


async def install_crds(cluster: Cluster) -> None:
    choice = Choice(sources=(), enable=("pod-backends",), identity=DEFAULT_IDENTITY)
    for crd in crds(choice.controllers()):
        await cluster.send("POST", CRD.path(), crd)
    while not await is_served(cluster.client, _POD_BACKEND):
        await asyncio.sleep(0.1)


async def add_backend(cluster: Cluster) -> None:
    """A PodBackend that selects the Pods of the first Service."""
    head = {"metadata": {"name": "backend"}}
    ports = [{"name": "http", "port": 80, "targetPort": "http"}]
    await cluster.send("POST", SERVICE.path(cluster.namespace), head | {"spec": {"ports": ports}})
    spec = {"serviceName": "backend", "selector": {"matchLabels": {"app": cluster.app(0)}}}
    backend = {"apiVersion": _POD_BACKEND.api_version, "kind": _POD_BACKEND.name, "spec": spec}
    await cluster.send("POST", _POD_BACKEND.path(cluster.namespace), head | backend)


async def beside(small: Cluster, other: Cluster | None, plane: ControlPlane) -> tuple[float, float]:
    """The MB and the CPU seconds of `pod-backends`, while the `other` Pods, if any, change."""
    async with entered(slicekit_with("pod-backends"), small, plane) as entrant:
        await entrant.until_quiet(_SETTLE_SECONDS)
        cpu, start = entrant.cpu_seconds(), time.monotonic()
        numbers = random.Random(1).sample(other.pods, _CHANGES // 2) if other else []
        for turn in range(_CHANGES):
            if other:
                await other.set_ready(numbers[turn // 2], ready=turn % 2 == 1)
            await asyncio.sleep(start + (turn + 1) / _RATE - time.monotonic())
        figures = entrant.megabytes(), entrant.cpu_seconds() - cpu
    await small.delete_slices()
    return figures


async def memory_of(controllers: str, cluster: Cluster, plane: ControlPlane) -> float:
    async with entered(slicekit_with(controllers), cluster, plane) as entrant:
        await entrant.until_quiet(_SETTLE_SECONDS)
        megabytes = entrant.megabytes()
    await cluster.delete_slices()
    return megabytes
