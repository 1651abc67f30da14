"""The clusters to race on, and what happens in them."""

import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import attrs

from perf.race import heats, rollout, sharing, takeover
from perf.race.cluster import Cluster
from perf.race.contenders import GO, SLICEKIT, Contender
from perf.race.heats import Figures
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.testing import ControlPlane

Runs = dict[str, list[Figures]]
"""For each contender, the figures of each run."""


@attrs.frozen(kw_only=True)
class Steady:
    """A cold start and single changes. The cluster is populated once, and serves all runs."""

    services: int
    pods: int
    contenders: Sequence[Contender]
    changes: int = 400
    ramp: bool = False

    @property
    def title(self) -> str:
        return _size(self.services, self.pods)

    async def race(self, runs: int) -> Runs:
        results: Runs = defaultdict(list)
        async with _cluster(self.services, self.pods, nodes=100) as (cluster, plane):
            _say(self.title, "populating")
            await cluster.start_pods()
            for run in range(runs):
                # Each takes a turn at going first, when the server's caches are coldest.
                first = run % len(self.contenders)
                for each in [*self.contenders[first:], *self.contenders[:first]]:
                    figures = await heats.steady(
                        each, cluster, plane, changes=self.changes, ramp=self.ramp
                    )
                    results[each.name].append(figures)
                    _say(self.title, f"{each.name}: {_brief(figures)}")
        return dict(results)


@attrs.frozen(kw_only=True)
class Rollout:
    """Each Service has a Deployment, and all are restarted at once."""

    services: int
    pods: int
    contenders: Sequence[Contender] = (GO, SLICEKIT)
    remark: str = ""

    @property
    def title(self) -> str:
        return f"Rolling update of {_size(self.services, self.pods)}{self.remark}"

    async def race(self, runs: int) -> Runs:
        results: Runs = defaultdict(list)
        for _ in range(runs):
            async with _cluster(self.services, self.pods, nodes=200) as (cluster, plane):
                _say(self.title, "starting")
                found = await rollout.roll_out(self.contenders, cluster, plane)
            for name, figures in found.items():
                results[name].append(figures)
                _say(self.title, f"{name}: {_brief(figures)}")
        return dict(results)


@attrs.frozen(kw_only=True)
class TakeOver:
    """One Service, whose controllers crash."""

    pods: int
    title: str = "A leader's crash"

    async def race(self, runs: int) -> Runs:
        results: Runs = defaultdict(list)
        for _ in range(runs):
            async with _cluster(1, self.pods, nodes=100) as (cluster, plane):
                _say(self.title, "populating")
                await cluster.start_pods()
                found = await takeover.crash_leaders((GO, SLICEKIT), cluster, plane)
            for name, figures in found.items():
                results[name].append(figures)
                _say(self.title, f"{name}: {_brief(figures)}")
        return dict(results)


@attrs.frozen(kw_only=True)
class Sharing:
    """slicekit against itself: one small PodBackend, and many Pods in another namespace."""

    pods: int
    title: str = "Watches"

    async def race(self, runs: int) -> list[dict[str, float]]:
        found: list[dict[str, float]] = [{} for _ in range(runs)]
        async with _cluster(self.pods // 10, self.pods, nodes=100) as (large, plane):
            _say(self.title, "starting")
            await sharing.install_crds(large)
            small = Cluster(large.client, 1, range(10), large.nodes, "small")
            await small.prepare_namespace()
            await small.start_pods()
            await sharing.add_backend(small)
            for run in found:
                run["alone_mb"], run["alone_cpu"] = await sharing.beside(small, None, plane)
            await large.start_pods()
            for run in found:
                run["beside_mb"], run["beside_cpu"] = await sharing.beside(small, large, plane)
            await sharing.add_backend(large)
            for run in found:
                run["one_mb"] = await sharing.memory_of("services", large, plane)
                run["both_mb"] = await sharing.memory_of("services,pod-backends", large, plane)
                _say(self.title, _brief({**run}))
        return found


@asynccontextmanager
async def _cluster(
    services: int, pods: int, *, nodes: int
) -> AsyncIterator[tuple[Cluster, ControlPlane]]:
    with ControlPlane() as plane:
        async with connect(Target(str(plane.kubeconfig))) as client:
            cluster = Cluster(client, services, range(pods), nodes)
            await cluster.prepare()
            yield cluster, plane


def _size(services: int, pods: int) -> str:
    return f"{services:,} {'Service' if services == 1 else 'Services'} of {pods // services:,} Pods"


def _brief(figures: Figures) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in figures.items()
    )


def _say(title: str, news: str) -> None:
    print(f"{title}: {news}", file=sys.stderr, flush=True)
