"""A simulated scheduler and kubelet, for the Pods that real ReplicaSets make."""

import asyncio
import itertools
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perf import objects
from perf.objects import NAMESPACE
from perf.race.cluster import Cluster
from perf.race.stages import Stage, Timeline
from perf.race.watching import watching
from slicekit.controller import POD, Object

_SECONDS_TO_ADDRESS = (1, 3)
_SECONDS_TO_READY = (2, 10)
_SECONDS_TO_END = (2, 8)


class Kubelet:
    def __init__(self, cluster: Cluster) -> None:
        self.pods: dict[str, Stage | None] = {}
        self.timeline: Timeline = {}
        """Of the changes since `take_real_time`, as the Pods' watch reported them."""
        self._cluster = cluster
        self._is_hurried = True
        self._numbers = itertools.count()
        self._chance = random.Random(1)
        self._tasks: asyncio.TaskGroup

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with watching(self._cluster.client, POD, self._see) as self._tasks:
            yield

    def take_real_time(self) -> None:
        """Until this is called, Pods are ready at once, which only shortens the set-up."""
        self._is_hurried = False
        self.timeline.clear()

    def ready_pods(self) -> set[str]:
        return {name for name, stage in self.pods.items() if stage is Stage.READY}

    def _see(self, event: Object, _: bytes, now: float) -> None:
        name = event["object"]["metadata"]["name"]
        stage = _stage_of(event)
        if event["type"] == "ADDED":
            self._tasks.create_task(self._start(name, next(self._numbers)))
        if stage and stage is not self.pods.get(name):
            self.timeline[name, stage] = now
            if stage is Stage.TERMINATING:
                self._tasks.create_task(self._end(name))
        self.pods[name] = stage
        if stage is Stage.GONE:
            del self.pods[name]

    async def _start(self, name: str, number: int) -> None:
        path, send = POD.path(NAMESPACE, name), self._cluster.send
        node = {"name": f"node-{self._chance.randrange(self._cluster.nodes)}"}
        await send("POST", f"{path}/binding", {"metadata": {"name": name}, "target": node})
        if self._is_hurried:
            await send("PATCH", f"{path}/status", objects.running(number, ready=True))
            return
        await asyncio.sleep(self._chance.uniform(*_SECONDS_TO_ADDRESS))
        await send("PATCH", f"{path}/status", objects.running(number, ready=False))
        await asyncio.sleep(self._chance.uniform(*_SECONDS_TO_READY))
        await send("PATCH", f"{path}/status", objects.readiness(True))

    async def _end(self, name: str) -> None:
        await asyncio.sleep(self._chance.uniform(*_SECONDS_TO_END))
        await self._cluster.send("DELETE", POD.path(NAMESPACE, name), {"gracePeriodSeconds": 0})


def _stage_of(event: Object) -> Stage | None:
    pod = event["object"]
    if event["type"] == "DELETED":
        return Stage.GONE
    if "deletionTimestamp" in pod["metadata"]:
        return Stage.TERMINATING
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    if conditions.get("Ready") == "True":
        return Stage.READY
    return Stage.ADDRESSED if "podIP" in pod["status"] else None
