"""A rolling update by the real Deployment and ReplicaSet controllers."""

import asyncio
import statistics
from collections.abc import Sequence
from contextlib import AsyncExitStack

import orjson

from perf import objects
from perf.objects import NAMESPACE
from perf.race.cluster import Cluster
from perf.race.contenders import Contender, Entrant, entered
from perf.race.heats import Figures, p99
from perf.race.kubelet import Kubelet
from perf.race.stages import Stage, Timeline, delays, published_stages
from slicekit.controller import Kind
from slicekit.controller.errors import SlicekitError
from slicekit.controller.testing import ControlPlane

_DEPLOYMENT = Kind("apps/v1", "Deployment")
_CONTROLLERS = ("deployment-controller", "replicaset-controller")
_PATIENCE = 900


async def roll_out(
    contenders: Sequence[Contender], cluster: Cluster, plane: ControlPlane
) -> dict[str, Figures]:
    """Replaces every Pod. All contenders run at once, so that they see the same changes."""
    kubelet, apps = Kubelet(cluster), [cluster.app(n) for n in range(cluster.services)]
    async with kubelet.running(), AsyncExitStack() as stack:
        # The rate limit is lifted only while the first Pods are made.
        plane.start_controller_manager(_CONTROLLERS, ["--kube-api-qps=200"])
        for app in apps:
            deployment = objects.deployment(app, replicas=len(cluster.pods) // len(apps))
            await cluster.send("POST", _DEPLOYMENT.path(NAMESPACE), deployment)
        await _until_replaced(kubelet, set(), len(cluster.pods))
        plane.start_controller_manager(_CONTROLLERS)
        entrants = [
            await stack.enter_async_context(entered(each, cluster, plane, is_limited=True))
            for each in contenders
        ]
        await asyncio.gather(*(each.until_quiet(2) for each in entrants))
        earlier = [each.observer.writes for each in entrants]
        kubelet.take_real_time()
        old = kubelet.ready_pods()
        for app in apps:
            await cluster.send("PATCH", _DEPLOYMENT.path(NAMESPACE, app), objects.RESTART)
        await _until_replaced(kubelet, old, len(old))
        wanted = dict.fromkeys(kubelet.pods, True)
        for each in entrants:
            await each.until(lambda seen=each.observer: seen.readiness() == wanted, "catch up")
            await each.until_quiet(2)
    return {
        each.name: _figures(each, writes, kubelet.timeline)
        for each, writes in zip(entrants, earlier, strict=True)
    }


async def _until_replaced(kubelet: Kubelet, old: set[str], count: int) -> None:
    for _ in range(4 * _PATIENCE):
        if len(kubelet.ready_pods() - old) == len(kubelet.pods) == count:
            return
        await asyncio.sleep(0.25)
    raise SlicekitError(f"the Deployments did not have {count} new Pods after {_PATIENCE} s")


def _figures(entrant: Entrant, earlier_writes: int, happened: Timeline) -> Figures:
    events = [(time, orjson.loads(line)) for time, line in entrant.observer.events]
    for _, event in events:
        event["object"]["metadata"].pop("managedFields", None)
    published = published_stages(events)
    readiness = delays(happened, published, Stage.READY, Stage.TERMINATING)
    removal = delays(happened, published, Stage.GONE)
    return {
        "megabytes": sum(len(orjson.dumps(event)) for _, event in events[earlier_writes:]) / 1e6,
        "all_writes": len(events) - earlier_writes,
        "readiness_mean_ms": 1000 * statistics.mean(readiness),
        "removal_mean_ms": 1000 * statistics.mean(removal),
        "urgent_p99_ms": 1000 * p99(readiness + removal),
        "appearing_p99_ms": 1000 * p99(delays(happened, published, Stage.ADDRESSED)),
        "slices": entrant.observer.slices,
        "seconds": max(happened.values()) - min(happened.values()),
        "published": entrant.observer.digest(),
    }
