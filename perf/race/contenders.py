"""The programs that race, and what the operating system says about them."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

import attrs
import psutil

from perf.race.cluster import Cluster
from perf.race.observer import Observer
from slicekit.controller.errors import SlicekitError
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import server_folder

_BIN = Path(sys.executable).parent
_PATIENCE = 300


@attrs.frozen
class Contender:
    name: str
    manager: str
    """The value of the `managed-by` label on its slices."""
    command: Callable[[Path, bool], list[str]]
    """Takes a kubeconfig, and whether to keep the default limit of 20 requests a second."""


def _go(kubeconfig: Path, is_limited: bool) -> list[str]:
    return [
        str(server_folder(None) / "kube-controller-manager"),
        f"--kubeconfig={kubeconfig}",
        "--controllers=endpointslice-controller",
        "--leader-elect=false",
        "--secure-port=0",
        *([] if is_limited else ["--kube-api-qps=100000", "--kube-api-burst=100000"]),
    ]


def _slicekit(_: Path, is_limited: bool) -> list[str]:
    command = [str(_BIN / "slicekit"), "run", "--enable=services", "--no-leader-elect"]
    return command if is_limited else [*command, "--qps=0"]


def _kopf(*_: object) -> list[str]:
    operator = Path(__file__).with_name("kopf_operator.py")
    return [str(_BIN / "kopf"), "run", "--standalone", "--all-namespaces", str(operator)]


GO = Contender("go", "endpointslice-controller.k8s.io", _go)
SLICEKIT = Contender("slicekit", "default.slicekit.dev", _slicekit)
KOPF = Contender("kopf", "kopf.example.com", _kopf)


@attrs.frozen
class Entrant:
    """A contender that is running."""

    name: str
    started_at: float
    observer: Observer
    _process: psutil.Process
    _last_words: Callable[[], str]

    def cpu_seconds(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system

    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6

    async def until(self, is_done: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not is_done():
            if self._process.status() == psutil.STATUS_ZOMBIE or time.monotonic() > deadline:
                raise SlicekitError(f"{self.name} did not {what}: {self._last_words()}")
            await asyncio.sleep(0.02)

    async def until_quiet(self, seconds: float) -> None:
        await self.until(lambda: time.monotonic() - self.observer.last_write_at > seconds, "settle")


@asynccontextmanager
async def entered(
    contender: Contender, cluster: Cluster, kubeconfig: Path, *, is_limited: bool = False
) -> AsyncIterator[Entrant]:
    """Starts a contender, and enters as soon as it has published every Pod."""
    observer = Observer(cluster.client, contender.manager)
    command = contender.command(kubeconfig, is_limited)
    with closing(Nursery()) as nursery:
        async with observer.watching():
            started_at = time.monotonic()
            child = nursery.spawn(contender.name, command, env={"KUBECONFIG": str(kubeconfig)})
            entrant = Entrant(
                contender.name,
                started_at,
                observer,
                psutil.Process(child.pid),
                lambda: nursery.last_words(contender.name),
            )
            await entrant.until(lambda: observer.endpoints >= len(cluster.pods), "publish all Pods")
            yield entrant
